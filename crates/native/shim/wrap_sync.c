/* fsync and its relatives: the moment at which buffered writes reach storage. */
#include "tally.h"

#define WAITS (SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER)

/* The body of a wrapper that waits for at most `most` bytes of the file. */
#define SYNCING(most, real_call)                                                                   \
    struct wait wait = wait_begin_sync(fd, most);                                                  \
    const uint64_t started = stopwatch_start();                                                    \
    const int result = real_call;                                                                  \
    if (started) {                                                                                 \
        const struct timing timing = stopwatch_stop(started);                                      \
        tally_wait(home_of_descriptor(fd), CALL_SYNC, timing, fd, &wait);                          \
    }                                                                                              \
    return wait_result(wait, result)

EXPORT int fsync(int fd) {
    SYNCING(UINT64_MAX, REAL(fsync)(fd));
}

EXPORT int fdatasync(int fd) {
    SYNCING(UINT64_MAX, REAL(fdatasync)(fd));
}

EXPORT int sync_file_range(int fd, off_t at, off_t size, unsigned how) {
    if (!(how & WAITS))
        return REAL(sync_file_range)(fd, at, size, how);
    SYNCING(size > 0 ? (uint64_t)size : INT64_MAX, REAL(sync_file_range)(fd, at, size, how));
}

EXPORT int syncfs(int fd) {
    if (fd < 0)
        return REAL(syncfs)(fd);
    const struct wait wait = wait_begin_sync_all(fd);
    const int result = TALLIED_ON(fd, CALL_BULK_SYNC, REAL(syncfs)(fd));
    wait_end(wait);
    return result;
}

EXPORT void sync(void) {
    const struct wait wait = wait_begin_sync_all(NO_DESCRIPTOR);
    REAL(sync)();
    wait_end(wait);
}
