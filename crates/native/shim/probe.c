/* Measures whether a mount's client keeps a cache of its own, and which call waits for it.
 *
 * Early in a burst, a duplicate of the descriptor is closed and the file is synced. Both are then done
 * again with nothing to send, and the agent compares the times. */
#include "cache.h"

#define LONGEST_PROBE_MS 10000

/* Closing any descriptor of a file drops the process's POSIX locks on it. So no duplicate is closed
 * once the process has asked for such a lock, and a request waits for a close that has begun. */
_Atomic bool takes_locks;
static _Atomic pid_t closing_thread;

void probe_before_lock(void) {
    atomic_store(&takes_locks, true);
    KEEP_ERRNO;
    for (int waited = 0; is_in_job() && waited < LONGEST_PROBE_MS; waited++) {
        const pid_t closer = atomic_load(&closing_thread);
        if (!closer || syscall(SYS_tgkill, getpid(), closer, 0) != 0) /* it is the parent's */
            return;
        syscall(SYS_nanosleep, (&(struct timespec){0, MILLISECOND}), NULL);
    }
}

/* A lock can also outlast an exec. Asked on behalf of the open file, Linux shows the process's own. */
static bool may_be_locked(int fd) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return atomic_load(&takes_locks) || syscall(SYS_fcntl, fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* Returns how long it took, or zero if it could not be done. */
static uint64_t close_duplicate(int fd) {
    const uint64_t began = now_ns();
    pid_t nobody = 0;
    if (!atomic_compare_exchange_strong(&closing_thread, &nobody, (pid_t)syscall(SYS_gettid)))
        return 0;
    const long duplicate = may_be_locked(fd) ? -1 : syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (duplicate >= 0 && syscall(SYS_close, duplicate) != 0 && errno != EINTR)
        fault_keep(LOAD(files[fd].identity), errno);
    atomic_store(&closing_thread, 0);
    return duplicate >= 0 ? now_ns() - began : 0;
}

void probe_mount(int fd, unsigned channel, struct extent *extent) {
    struct probe *probe = &job->caches[channel].probe;
    /* A handler that asked for a lock in the middle of this would wait for its own thread. */
    const struct deferral deferral = defer_begin();
    STORE(probe->bytes, LOAD(extent->to) - LOAD(extent->from));
    for (int round = 0; round < 2; round++) {
        const uint64_t began = now_ns();
        STORE(thread_counter_of(channel)->pending, LOAD(probe->bytes));
        STORE(probe->close_ns[round], close_duplicate(fd));
        thread_counter_stored(thread_counter_of(channel), 0, began);
        const uint64_t closed = now_ns();
        write_back_drain(fd, channel);
        STORE(probe->sync_ns[round], now_ns() - closed);
    }
    atomic_fetch_add(&probe->count, 1);
    defer_end(deferral);
    wake_agent_now();
}
