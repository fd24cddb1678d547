/* copy_file_range, sendfile and splice: calls that read one descriptor and write another. */
#include "tally.h"

struct copy {
    enum { COPY_FILE_RANGE, SENDFILE, SPLICE } function;
    int from, to;
    off_t *from_at, *to_at;
    unsigned flags;
    bool on_files; /* both ends are regular files */
    bool to_leads; /* the call is scheduled as a write; else as a read */
    size_t most;   /* that the source can supply */
};

static ssize_t real_copy(const struct copy *c, size_t size) {
    switch (c->function) {
    case COPY_FILE_RANGE:
        return REAL(copy_file_range)(c->from, c->from_at, c->to, c->to_at, size, c->flags);
    case SENDFILE:
        return REAL(sendfile)(c->to, c->from, c->from_at, size);
    default:
        return REAL(splice)(c->from, c->from_at, c->to, c->to_at, size, c->flags);
    }
}

static void count(unsigned channel, ssize_t result) {
    if (result > 0)
        ADD(thread_counter_of(channel)->moved, (uint64_t)result);
}

static ssize_t copy_piece(void *context, size_t done, size_t *size) {
    (void)done;
    const struct copy *c = context;
    const int fd = c->to_leads ? c->to : c->from;
    const enum direction direction = c->to_leads ? WRITE : READ;
    const size_t expected = smaller(*size, c->most);
    ssize_t result;
    if (c->on_files) {
        const off_t offset = c->to_at && is_readable(c->to_at, sizeof *c->to_at) ? *c->to_at : AT_CURSOR;
        result = COUNTED(fd, direction, expected, offset, real_copy(c, *size));
    } else {
        /* Time spent on a pipe or a socket says nothing about storage, so this goes untimed. */
        const unsigned channel = channel_of(fd, direction);
        size_t taken = 0;
        if (is_scheduled(channel)) {
            KEEP_ERRNO;
            taken = gate_pass(channel, fd, smaller(expected, SMALLEST_PIECE));
        }
        result = real_copy(c, *size);
        gate_refund(channel, taken, result);
        count(channel, result);
        tally_size(channel, result);
        limit_if_any(channel / 2, LIMIT_BYTES, result, 0);
    }
    const unsigned other = c->to_leads ? channel_of(c->from, READ) : channel_of(c->to, WRITE);
    count(other, result);
    limit_if_any(other / 2, LIMIT_BYTES, result, 0);
    return result;
}

/* Linux takes no lock on the cursor in these calls, so pieces are as safe there as the whole. */
static ssize_t copy(struct copy c, size_t size) {
    if (!is_in_job())
        return real_copy(&c, size);
    c.on_files = file_kind(c.from) & file_kind(c.to) & FILE_REGULAR;
    c.to_leads = is_scheduled(channel_of(c.to, WRITE));
    c.most = size;
    bool may_split = c.on_files && size <= (size_t)INT64_MAX;
    if (may_split) {
        KEEP_ERRNO;
        const struct file_facts from = file_facts(c.from), to = file_facts(c.to);
        /* cp asks for far more than there is. */
        c.most = size > larger(from.size, SMALLEST_PIECE) ? smaller(size, file_size(c.from)) : smaller(size, from.size);
        /* Ranges in one file may overlap as a whole, which is an error, and not as pieces. */
        may_split = from.inode != to.inode || from.device != to.device;
    }
    const int fd = c.to_leads ? c.to : c.from;
    const enum direction direction = c.to_leads ? WRITE : READ;
    /* The limit on file size matters even when only the source is scheduled. */
    may_split = may_split && split_is_safe(fd, direction, c.most, false) && (c.to_leads || !has_size_limit());
    const ssize_t result = may_split ? split_run(channel_of(fd, direction), size, copy_piece, &c) : copy_piece(&c, 0, &size);
    tally_size(c.to_leads ? channel_of(c.from, READ) : channel_of(c.to, WRITE), result);
    return result;
}

EXPORT ssize_t copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t size,
                               unsigned flags) {
    return copy((struct copy){.function = COPY_FILE_RANGE, from, to, from_at, to_at, flags}, size);
}

EXPORT ssize_t sendfile(int to, int from, off_t *from_at, size_t size) {
    return copy((struct copy){.function = SENDFILE, from, to, from_at}, size);
}

EXPORT ssize_t splice(int from, off_t *from_at, int to, off_t *to_at, size_t size, unsigned flags) {
    return copy((struct copy){.function = SPLICE, from, to, from_at, to_at, flags}, size);
}

ALIAS(sendfile64, sendfile);
