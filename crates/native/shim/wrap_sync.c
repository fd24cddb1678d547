/* fsync and its relatives: the moment at which buffered writes reach storage. */
#include "tally.h"

#define WAITS (SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER)
#define SYNCING(real_call) TALLIED_ON(fd, is_bulk(&wait) ? CALL_BULK_SYNC : CALL_SYNC, real_call)

EXPORT int fsync(int fd) {
    const struct wait wait = wait_begin_sync(fd, UINT64_MAX);
    return wait_result(wait, SYNCING(REAL(fsync)(fd)));
}

EXPORT int fdatasync(int fd) {
    const struct wait wait = wait_begin_sync(fd, UINT64_MAX);
    return wait_result(wait, SYNCING(REAL(fdatasync)(fd)));
}

EXPORT int sync_file_range(int fd, off_t at, off_t size, unsigned how) {
    if (!(how & WAITS))
        return REAL(sync_file_range)(fd, at, size, how);
    const struct wait wait = wait_begin_sync(fd, size > 0 ? (uint64_t)size : INT64_MAX);
    return wait_result(wait, SYNCING(REAL(sync_file_range)(fd, at, size, how)));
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
