/* Calls on a file that is on local storage. Each keeps to the room that there is, and first follows the file if
 * that has been demoted to shared storage. */
#include "behind.h"

/* Lustre's requests have this type, and numbers above those that any file system takes. */
#define IS_LUSTRES(request) (((request) >> 8 & 0xff) == 'f' && ((request) & 0xff) >= 150)
#define ALL_ROOM (UINT64_MAX / 2)

static _Atomic bool is_exiting;
static stream_function *next_stream[2];

struct slot *slot_of_inode(uint64_t device, uint64_t inode) {
    if (!behind || device != LOAD(behind->device))
        return NULL;
    for (uint32_t i = 0, end = (uint32_t)smaller(atomic_load(&behind->slots_used), SLOTS); i < end; i++)
        if (atomic_load(&behind->slots[i].inode) == inode)
            return &behind->slots[i];
    return NULL;
}

uint16_t behind_slot(struct file_facts facts) {
    const struct slot *slot = slot_of_inode(facts.device, facts.inode);
    return slot ? (uint16_t)(slot - behind->slots + 1) : 0;
}

static struct slot *slot_by_asking(int fd) {
    KEEP_ERRNO;
    const struct file_facts facts = file_facts(fd);
    return facts.regular ? slot_of_inode(facts.device, facts.inode) : NULL;
}

struct slot *slot_of(int fd) {
    if (LIKELY(!is_behind() || !LOAD(behind->slots_used)) || fd < 0)
        return NULL;
    const struct file *file = file_entry(fd);
    if (!file || !(LOAD(file->kind) >> FILE_EPOCH_SHIFT))
        return slot_by_asking(fd);
    struct slot *slot = (LOAD(file->kind) & FILE_REGULAR) && LOAD(file->slot) ? &behind->slots[LOAD(file->slot) - 1] : NULL;
    const struct file_facts facts = {.device = LOAD(behind->device), .inode = slot ? LOAD(slot->inode) : 0};
    return slot && file_identity(facts) == LOAD(file->identity) ? slot : NULL;
}

static struct answer ask_about(struct slot *slot, uint32_t kind, uint64_t size, int fd) {
    return ask((struct question){.kind = kind, .inode = LOAD(slot->inode), .size = size}, (struct place){fd, ""}, NOWHERE);
}

static bool follow(int fd, struct slot *slot) {
    ANSWER = ask_about(slot, ASK_FOLLOW, 0, fd);
    if (answer.verdict == VERDICT_FAILED)
        return failing(answer.error), false;
    KEEP_ERRNO;
    if (answer.verdict == VERDICT_OPENED && slot_by_asking(fd) == slot)
        syscall(SYS_dup3, answer.fd, fd, syscall(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    file_forget((unsigned)fd, (unsigned)fd);
    return true;
}

/* One call on a descriptor. */
struct use {
    struct slot *slot; /* null unless the file is on local storage */
    uint64_t began;    /* on the stopwatch; zero unless the call writes */
};

static __attribute__((noinline)) bool use_local(struct use *use, int fd, uint64_t size) {
    const int64_t wanted = (int64_t)smaller(size, ALL_ROOM / SLOTS);
    if (size && !LOAD(use->slot->is_demoted) && ADD(behind->room, -wanted) < wanted) {
        ANSWER = ask_about(use->slot, ASK_ROOM, size, NO_DESCRIPTOR);
    }
    for (; use->slot; use->slot = slot_of(fd)) {
        atomic_fetch_add(&use->slot->calls, 1);
        if (!atomic_load(&use->slot->is_demoted))
            break;
        atomic_fetch_sub(&use->slot->calls, 1);
        if (!follow(fd, use->slot))
            return false;
    }
    if (use->slot && size) {
        use->began = stopwatch_start();
        if (LOAD(use->slot->is_left) && !LOAD(is_exiting))
            STORE(use->slot->is_left, false);
    }
    return true;
}

/* For a call that may write `size` bytes. False, with errno set, if it is to fail. */
static inline bool use_begin(struct use *use, int fd, uint64_t size) {
    *use = (struct use){slot_of(fd), 0};
    return LIKELY(!use->slot) || use_local(use, fd, size);
}

/* Returns whether local storage was full, and the call can now be made again on shared storage. */
static __attribute__((noinline)) bool use_end(struct use *use, uint64_t written, bool has_failed) {
    atomic_fetch_sub(&use->slot->calls, 1);
    if (use->began && written) {
        ADD(behind->written, written);
        /* A thread that has only lost its processor would have been no quicker on shared storage. */
        const struct timing timing = stopwatch_stop(use->began);
        if (timing.is_server)
            count_once(&behind->writing_ns, &behind->writing_until, now_ns() - timing.ns, now_ns());
    }
    if (!has_failed || (errno != ENOSPC && errno != EDQUOT))
        return false;
    ANSWER = ask_about(use->slot, ASK_ROOM, ALL_ROOM, NO_DESCRIPTOR);
    return atomic_load(&use->slot->is_demoted);
}

#define USING(fd, size, real_call)                                                                 \
    ({                                                                                             \
        struct use use_;                                                                           \
        __typeof__(real_call) result_;                                                             \
        do {                                                                                       \
            result_ = -1;                                                                          \
        } while (use_begin(&use_, fd, size) && (result_ = real_call, use_.slot) &&                 \
                 use_end(&use_, result_ > 0 ? (uint64_t)result_ : 0, result_ < 0));                \
        result_;                                                                                   \
    })

bool follow_if_demoted(int fd) {
    return USING(fd, 0, 0) == 0;
}

/* False, with errno set, if the descriptor could not follow. */
static bool fix(int fd, uint64_t size) {
    struct use use;
    if (!use_begin(&use, fd, size))
        return false;
    if (use.slot) {
        atomic_store(&use.slot->is_fixed, true);
        use_end(&use, 0, false);
    }
    return true;
}

static uint64_t size_of(int fd, const struct iovec *buffers, int count) {
    return slot_of(fd) ? total_size(buffers, count) : 0;
}

#define TRANSFER(name, size, parameters, arguments)                                                \
    static ssize_t behind_##name parameters {                                                      \
        return USING(fd, size, NEXT(name) arguments);                                              \
    }

#define VECTOR const struct iovec *buffers, int count

TRANSFER(read, 0, (int fd, void *data, size_t size), (fd, data, size))
TRANSFER(pread, 0, (int fd, void *data, size_t size, off_t at), (fd, data, size, at))
TRANSFER(readv, 0, (int fd, VECTOR), (fd, buffers, count))
TRANSFER(preadv, 0, (int fd, VECTOR, off_t at), (fd, buffers, count, at))
TRANSFER(preadv2, 0, (int fd, VECTOR, off_t at, int flags), (fd, buffers, count, at, flags))
TRANSFER(write, size, (int fd, const void *data, size_t size), (fd, data, size))
TRANSFER(pwrite, size, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at))
TRANSFER(writev, size_of(fd, buffers, count), (int fd, VECTOR), (fd, buffers, count))
TRANSFER(pwritev, size_of(fd, buffers, count), (int fd, VECTOR, off_t at), (fd, buffers, count, at))
TRANSFER(pwritev2, size_of(fd, buffers, count), (int fd, VECTOR, off_t at, int flags), (fd, buffers, count, at, flags))

/* cp asks for far more than there is. */
static uint64_t to_copy(int from, int to, size_t size) {
    KEEP_ERRNO;
    const struct file_facts facts = slot_of(to) ? file_facts(from) : (struct file_facts){0};
    return facts.regular ? smaller(size, facts.size) : smaller(size, SMALLEST_PIECE);
}

#define COPYING(real_call) (follow_if_demoted(from) ? USING(to, to_copy(from, to, size), real_call) : -1)

static ssize_t behind_sendfile(int to, int from, off_t *from_at, size_t size) {
    return COPYING(NEXT(sendfile)(to, from, from_at, size));
}

static ssize_t behind_splice(int from, off_t *from_at, int to, off_t *to_at, size_t size, unsigned flags) {
    return COPYING(NEXT(splice)(from, from_at, to, to_at, size, flags));
}

/* The program has every reason to take its two files to be on one file system. */
static ssize_t behind_copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t size, unsigned flags) {
    const int before = errno;
    const ssize_t result = COPYING(NEXT(copy_file_range)(from, from_at, to, to_at, size, flags));
    if (result >= 0 || errno != EXDEV || !(slot_of(from) || slot_of(to)))
        return result;
    const off_t cursor = to_at ? lseek(to, 0, SEEK_CUR) : 0;
    if (to_at && lseek(to, *to_at, SEEK_SET) < 0)
        return -1;
    errno = before;
    const ssize_t sent = behind_sendfile(to, from, from_at, smaller(size, LONGEST_CALL));
    if (to_at) {
        *to_at += sent > 0 ? sent : 0;
        lseek(to, cursor, SEEK_SET);
    }
    return sent;
}

static ssize_t behind_stream_read(FILE *stream, void *data, ssize_t size) {
    return USING(stream->_fileno, 0, next_stream[READ](stream, data, size));
}

/* glibc's write goes on until it fails, and then marks the stream. */
static ssize_t behind_stream_write(FILE *stream, void *data, ssize_t size) {
    const int had_failed = stream->_flags & _IO_ERR_SEEN;
    for (ssize_t done = 0;;) {
        struct use use;
        if (!use_begin(&use, stream->_fileno, (uint64_t)(size - done)))
            return stream->_flags |= _IO_ERR_SEEN, done;
        const ssize_t written = next_stream[WRITE](stream, (char *)data + done, size - done);
        done += written;
        if (!use.slot || !use_end(&use, (uint64_t)written, done < size))
            return done;
        stream->_flags = (stream->_flags & ~_IO_ERR_SEEN) | had_failed;
    }
}

static int behind_ftruncate(int fd, off_t size) {
    return USING(fd, 0, NEXT(ftruncate)(fd, size));
}

/* A directory's attributes change only once what is pending under it has landed. */
static bool may_change(int fd) {
    KEEP_ERRNO;
    if (!is_behind() || !atomic_load(&behind->pending) || !file_facts(fd).directory)
        return true;
    ANSWER = ask((struct question){.kind = ASK_CHANGE}, (struct place){fd, "."}, NOWHERE);
    kept_errno = answer.verdict == VERDICT_FAILED ? answer.error : kept_errno;
    return answer.verdict != VERDICT_FAILED;
}

static int behind_fchmod(int fd, mode_t mode) {
    return may_change(fd) ? USING(fd, 0, NEXT(fchmod)(fd, mode)) : -1;
}

static int behind_fchown(int fd, uid_t user, gid_t group) {
    return may_change(fd) ? USING(fd, 0, NEXT(fchown)(fd, user, group)) : -1;
}

static int behind_futimens(int fd, const struct timespec times[2]) {
    return may_change(fd) ? USING(fd, 0, NEXT(futimens)(fd, times)) : -1;
}

EXPORT off_t lseek(int fd, off_t by, int from) {
    return USING(fd, 0, MORE(lseek)(fd, by, from));
}

EXPORT int fallocate(int fd, int mode, off_t at, off_t size) {
    return USING(fd, size > 0 ? (uint64_t)size : 0, MORE(fallocate)(fd, mode, at, size));
}

EXPORT int posix_fallocate(int fd, off_t at, off_t size) {
    KEEP_ERRNO;
    return USING(fd, size > 0 ? (uint64_t)size : 0, (errno = MORE(posix_fallocate)(fd, at, size)) ? -1 : 0) ? errno : 0;
}

EXPORT void *mmap(void *start, size_t size, int protection, int flags, int fd, off_t at) {
    const bool writes = (flags & MAP_TYPE) != MAP_PRIVATE && (protection & PROT_WRITE);
    if (!(flags & MAP_ANONYMOUS) && !fix(fd, writes ? size : 0))
        return MAP_FAILED;
    return more.mmap(start, size, protection, flags, fd, at);
}

EXPORT int ioctl(int fd, unsigned long request, ...) {
    VARIADIC(request);
    const bool is_to_move = IS_LUSTRES(request) && slot_of(fd);
    return is_to_move && USING(fd, ALL_ROOM, 0) != 0 ? -1 : MORE(ioctl)(fd, request, argument);
}

/* glibc's helper threads write out of our sight. */
static int behind_aio_write(struct aiocb *control) {
    return fix(control->aio_fildes, control->aio_nbytes) ? NEXT(aio_write)(control) : -1;
}

static int behind_lio_listio(int mode, struct aiocb *const list[restrict], int count, struct sigevent *restrict event) {
    for (int i = 0; i < count; i++)
        if (list[i] && list[i]->aio_lio_opcode == LIO_WRITE && !fix(list[i]->aio_fildes, list[i]->aio_nbytes))
            return -1;
    return NEXT(lio_listio)(mode, list, count, event);
}

/* The drainer syncs the local file, and the program need not wait for that. */
static int syncing(int fd, int (*sync_directly)(int)) {
    struct slot *slot = slot_of(fd);
    if (slot) {
        ANSWER = ask_about(slot, ASK_SYNC, 0, NO_DESCRIPTOR);
        if (answer.verdict != VERDICT_DIRECT)
            return answer.verdict == VERDICT_DONE ? 0 : failing(answer.error);
    }
    return USING(fd, 0, sync_directly(fd));
}

static int behind_fsync(int fd) {
    return syncing(fd, NEXT(fsync));
}

static int behind_fdatasync(int fd) {
    return syncing(fd, NEXT(fdatasync));
}

/* Of a descriptor that is about to be closed: its local inode, if it may have been written through. */
static uint64_t closing(int fd) {
    KEEP_ERRNO;
    const struct slot *slot = slot_of(fd);
    return slot && (syscall(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) != O_RDONLY ? LOAD(slot->inode) : 0;
}

static int closed(uint64_t inode, int result) {
    if (!inode || result < 0)
        return result;
    ANSWER = ask((struct question){.kind = ASK_CLOSED, .inode = inode}, NOWHERE, NOWHERE);
    return answer.verdict == VERDICT_FAILED ? failing(answer.error) : result;
}

int behind_close(int fd) {
    const uint64_t inode = closing(fd);
    return closed(inode, next.close(fd));
}

static int behind_fclose(FILE *stream) {
    const uint64_t inode = stream ? closing(stream->_fileno) : 0;
    return closed(inode, NEXT(fclose)(stream));
}

/* It drops any error of closing. */
static int behind_dup2(int from, int to) {
    const uint64_t inode = from != to ? closing(to) : 0;
    const int result = NEXT(dup2)(from, to);
    KEEP_ERRNO;
    closed(inode, result);
    return result;
}

/* A file that is closed by a kill may be half written, and one that is closed by an exit is whole. */
__attribute__((destructor)) static void leave(void) {
    STORE(is_exiting, true);
    for (int fd = 0; is_behind() && fd < files_in_use(); fd++)
        if (LOAD(files[fd].kind) && slot_of(fd))
            STORE(slot_of(fd)->is_left, true);
}

void descriptors_start(void) {
#define X(name) real.name = behind_##name;
    X(read) X(pread) X(readv) X(preadv) X(preadv2) X(write) X(pwrite) X(writev) X(pwritev) X(pwritev2)
    X(sendfile) X(splice) X(copy_file_range) X(ftruncate) X(fchmod) X(fchown) X(futimens) X(aio_write)
    X(lio_listio) X(fsync) X(fdatasync) X(close) X(fclose) X(dup2)
#undef X
    memcpy(next_stream, real_stream, sizeof next_stream);
    real_stream[READ] = behind_stream_read;
    real_stream[WRITE] = behind_stream_write;
}

ALIAS(lseek64, lseek);
ALIAS(fallocate64, fallocate);
ALIAS(posix_fallocate64, posix_fallocate);
ALIAS(mmap64, mmap);
