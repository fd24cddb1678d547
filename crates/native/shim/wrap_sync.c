/* fsync and its relatives: the moment at which buffered writes reach storage. */
#include "shim.h"

/* Syncing less than this is small I/O, such as a log's. */
#define BACKLOG (4 * MIB)

struct sync {
    struct lane *lane;
    uint64_t began;
};

static struct sync sync_begin(int fd, bool whole_file) {
    const unsigned channel = job ? channel_of(fd, WRITE) : 2 * ELSEWHERE;
    if (!is_scheduled(channel))
        return (struct sync){0};
    KEEP_ERRNO;
    struct lane *lane = lane_of(channel);
    const size_t dirty = whole_file ? flush_take_dirty(fd) : 0;
    if (dirty >= BACKLOG) {
        gate_pass(channel, fd, dirty);
        STORE(lane->state, LANE_SYNCING);
        ring_bell();
    }
    STORE(lane->pending, dirty >= BACKLOG ? 0 : dirty + 1);
    return (struct sync){lane, now_ns()};
}

static int sync_end(struct sync sync, int result) {
    if (sync.lane) {
        ADD(sync.lane->stalled_ns, now_ns() - sync.began);
        STORE(sync.lane->pending, 0);
        STORE(sync.lane->state, LANE_MOVING);
    }
    return result;
}

EXPORT int fsync(int fd) {
    struct sync sync = sync_begin(fd, true);
    return flush_result(fd, sync_end(sync, REAL(fsync)(fd)));
}

EXPORT int fdatasync(int fd) {
    struct sync sync = sync_begin(fd, true);
    return flush_result(fd, sync_end(sync, REAL(fdatasync)(fd)));
}

EXPORT int sync_file_range(int fd, off_t at, off_t size, unsigned how) {
    struct sync sync = sync_begin(fd, false);
    int result = sync_end(sync, REAL(sync_file_range)(fd, at, size, how));
    return how & (SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER) ? flush_result(fd, result) : result;
}
