/* Makes a long call in pieces, so that a pause takes hold quickly, where nobody can tell. */
#include "tally.h"

#include <linux/magic.h>
#include <sys/resource.h>

#define DIRECT_ALIGNMENT 4096
/* A longer write could outgrow the page cache before the agent has seen it. */
#define LONGEST_CACHED (256 * MIB)

size_t split_piece_size(unsigned channel) {
    size_t piece = is_scheduled(channel) ? LOAD(job->gates[channel].piece) : 0;
    piece -= piece % SMALLEST_PIECE;
    const size_t limited = has_limit(channel / 2, LIMIT_BYTES) ? LOAD(job->limits[channel / 2][LIMIT_BYTES].piece) : 0;
    return smaller(piece ? piece : SIZE_MAX, limited >= SMALL_CALL ? limited - limited % SMALL_CALL : SIZE_MAX);
}

static int status_flags(int fd) {
    return (int)syscall(SYS_fcntl, fd, F_GETFL);
}

/* A write across the limit is short, but a piece that starts at it is a fatal signal. */
bool has_size_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

/* Such a write is never held, so there is nothing to gain. Until a file's first write has shown where
 * its bytes go, the type of its file system is the only clue. */
static bool only_fills_the_page_cache(int fd, int flags, size_t size) {
    const unsigned channel = channel_of(fd, WRITE);
    const uint64_t window = LOAD(job->caches[channel].page_window);
    if (!(LOAD(job->caches[channel].flags) & CACHE_SPARED) || (flags & (O_DIRECT | O_DSYNC)) ||
        size > (window ? window : LONGEST_CACHED) || has_limit(channel / 2, LIMIT_BYTES))
        return false;
    if (file_entry(fd) && LOAD(files[fd].cache) != CACHE_UNKNOWN)
        return LOAD(files[fd].cache) == CACHE_PAGES;
    const uint32_t type = file_system_type(channel, fd);
    return type == NFS_SUPER_MAGIC || type == OVERLAYFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
}

bool split_is_safe(int fd, enum direction direction, size_t size, bool uses_cursor) {
    if (!is_in_job() || size <= split_piece_size(channel_of(fd, direction)))
        return false;
    KEEP_ERRNO;
    /* Pieces at a shared cursor, or appended, would let another writer's bytes in between. */
    if (uses_cursor && !(file_kind(fd) & FILE_OWN))
        return false;
    int flags = status_flags(fd);
    if (flags < 0 || (direction == WRITE && (flags & O_APPEND)))
        return false;
    /* A misaligned call must fail whole, not after its aligned pieces. */
    if ((flags & O_DIRECT) && size % DIRECT_ALIGNMENT)
        return false;
    if (direction == WRITE && (only_fills_the_page_cache(fd, flags, size) || has_size_limit()))
        return false;
    return file_facts(fd).regular;
}

ssize_t split_run(unsigned channel, size_t size, piece_mover *move, void *context) {
    const int before = errno;
    size = smaller(size, LONGEST_CALL);
    size_t done = 0;
    while (done < size) {
        size_t piece = smaller(size - done, split_piece_size(channel));
        range_renew();
        /* Even a small piece takes the slow way, where it is known for one. */
        ways[channel].credit_kib = -1;
        is_in_piece = true;
        ssize_t result = move(context, done, &piece);
        is_in_piece = false;
        if (result < 0 && done == 0) {
            tally_size(channel, 0);
            return result;
        }
        if (result < 0) {
            errno = before; /* as the kernel does, report the progress and not the error */
            break;
        }
        done += (size_t)result;
        if ((size_t)result < piece)
            break;
    }
    tally_size(channel, (ssize_t)done);
    return (ssize_t)done;
}

struct buffers {
    int fd;
    enum direction direction;
    off_t offset;
    const struct iovec *next;
    size_t into_next, left;
    bool unseen;
};

static ssize_t move_unseen(const struct buffers *b, void *data, size_t size, off_t at) {
    return COUNTED(b->fd, b->direction, size, at,
                   syscall(b->direction == READ ? SYS_pread64 : SYS_pwrite64, b->fd, data, size, at));
}

/* A piece is part of one buffer or several whole ones, so the caller's array needs no copy. */
static ssize_t move_buffers(void *context, size_t done, size_t *size) {
    struct buffers *b = context;
    const off_t at = b->offset + (off_t)done;
    const bool reads = b->direction == READ;
    while (b->into_next == b->next->iov_len) {
        b->next++;
        b->into_next = 0;
    }
    const struct iovec *first = b->next;
    size_t whole = 0;
    while (!b->into_next && whole < b->left && whole + b->next->iov_len <= *size)
        whole += b->next++->iov_len;
    if (whole) {
        const int count = (int)(b->next - first);
        b->left -= *size = whole;
        if (b->unseen)
            return move_unseen(b, first->iov_base, whole, at);
        return COUNTED(b->fd, b->direction, whole, at,
                       reads ? REAL(preadv)(b->fd, first, count, at) : REAL(pwritev)(b->fd, first, count, at));
    }
    char *data = (char *)first->iov_base + b->into_next;
    const size_t part = smaller(*size, first->iov_len - b->into_next);
    b->into_next += part;
    b->left -= *size = part;
    if (b->unseen)
        return move_unseen(b, data, part, at);
    return COUNTED(b->fd, b->direction, part, at,
                   reads ? REAL(pread)(b->fd, data, part, at) : REAL(pwrite)(b->fd, data, part, at));
}

static bool all_aligned(const struct iovec *buffer, size_t size) {
    for (size_t seen = 0; seen < size; seen += buffer++->iov_len)
        if (((uintptr_t)buffer->iov_base | buffer->iov_len) % DIRECT_ALIGNMENT)
            return false;
    return true;
}

static off_t move_cursor(int fd, off_t by) {
    KEEP_ERRNO;
    return syscall(SYS_lseek, fd, by, SEEK_CUR);
}

static bool move_in_pieces(struct buffers b, unsigned channel, ssize_t *result) {
    const bool uses_cursor = b.offset == AT_CURSOR;
    const off_t span = (off_t)smaller(b.left, LONGEST_CALL);
    if (uses_cursor) {
        /* One seek reserves the whole range, so the record stays in one piece even if another
         * thread or a spawned child uses the cursor meanwhile. */
        b.offset = move_cursor(b.fd, span) - span;
        if (b.offset < 0)
            return false;
    }
    const int before = errno;
    *result = split_run(channel, b.left, move_buffers, &b);
    if (uses_cursor && *result < span)
        move_cursor(b.fd, (*result > 0 ? *result : 0) - span);
    /* A sandbox may refuse the calls that stand for the program's own. */
    const bool is_refused = *result < 0 && (errno == EPERM || errno == ENOSYS);
    errno = is_refused ? before : errno;
    return !is_refused;
}

/* A call waits here, where nothing is half done and handlers can run. Otherwise a program with a
 * timer could never be held. */
static void await_turn(unsigned channel, int fd) {
    KEEP_ERRNO;
    if (!is_spared(channel))
        gate_refund(channel, gate_pass(channel, fd, SMALLEST_PIECE), 0);
}

static bool split(struct buffers b, ssize_t *result) {
    /* The kernel refuses absurd sizes and offsets outright. */
    if (b.left > (size_t)1 << 46 || b.offset > (off_t)1 << 62 || b.offset < AT_CURSOR)
        return false;
    if (!split_is_safe(b.fd, b.direction, b.left, b.offset == AT_CURSOR))
        return false;
    if ((status_flags(b.fd) & O_DIRECT) && !all_aligned(b.next, b.left))
        return false;
    const unsigned channel = channel_of(b.fd, b.direction);
    await_turn(channel, b.fd);
    if (real.pthread_testcancel) /* absent from a glibc before 2.34 that has no threads loaded */
        real.pthread_testcancel();
    const struct deferral deferral = defer_begin();
    const bool is_pinned = descriptor_pin(b.fd);
    const bool may_move = is_pinned && (b.direction == READ || range_claim(b.fd, b.offset, smaller(b.left, LONGEST_CALL), true));
    const bool moved = may_move && move_in_pieces(b, channel, result);
    if (may_move && b.direction == WRITE)
        range_release();
    if (is_pinned)
        descriptor_unpin(b.fd);
    const bool has_debt = has_limit(channel / 2, LIMIT_BYTES) && is_handler_due();
    defer_end(deferral);
    if (has_debt) /* it has hurried to its end for a handler, which has now run */
        limit_pay(channel / 2, LIMIT_BYTES, 0, 0);
    return moved;
}

bool split_buffers(int fd, enum direction direction, const struct iovec *buffers, size_t size,
                   off_t offset, ssize_t *result) {
    return split((struct buffers){fd, direction, offset, buffers, 0, size, false}, result);
}

bool split_unseen(int fd, enum direction direction, void *data, size_t size, ssize_t *result) {
    return split((struct buffers){fd, direction, AT_CURSOR, &(struct iovec){data, size}, 0, size, true}, result);
}
