/* Pushes buffered writes to storage inside the job's turn, lest they land in the next job's. */
#include "shim.h"

#define SMALLEST_FLUSH (2 * MIB)

static uint64_t file_identity(int fd) {
    struct file_facts facts = file_facts(fd);
    return (facts.inode * 0x9e3779b97f4a7c15ull ^ facts.device) | 1;
}

/* Linux reports a write-back error once per open file. Having taken it, we owe it to the program. */
static void keep_fault(int fd, int error) {
    const uint64_t identity = file_identity(fd);
    struct fault *fault = &job->faults[0];
    for (unsigned i = 0; i < FAULTS; i++) {
        uint64_t file = 0;
        fault = &job->faults[i];
        if (atomic_compare_exchange_strong(&fault->file, &file, identity) || file == identity)
            break;
    }
    STORE(fault->file, identity);
    STORE(fault->error, (uint64_t)error);
    /* Storage is failing: from here on, let the kernel keep the errors. */
    for (unsigned channel = 0; channel < CHANNELS; channel++)
        atomic_fetch_and(&job->gates[channel].flags, ~GATE_FLUSH);
}

int flush_result(int fd, int result) {
    const int error = errno;
    for (unsigned i = 0; job && i < FAULTS; i++) {
        struct fault *fault = &job->faults[i];
        uint64_t kept;
        if (LOAD(fault->error) && LOAD(fault->file) == file_identity(fd) &&
            (kept = atomic_exchange(&fault->error, 0))) {
            STORE(fault->file, 0);
            errno = result == 0 ? (int)kept : error;
            return -1;
        }
    }
    errno = error;
    return result;
}

static void push(int fd, unsigned how) {
    if (syscall(SYS_sync_file_range, fd, (off_t)0, (off_t)0, how) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT))
        keep_fault(fd, errno);
}

static bool is_flushing(unsigned channel) {
    return (LOAD(job->gates[channel].flags) & GATE_FLUSH) && !LOAD(terminating) &&
           now_ns() < LOAD(job->lease_until);
}

size_t flush_take_dirty(int fd) {
    return file_entry(fd) ? atomic_exchange(&files[fd].dirty_kib, 0) * KIB : 0;
}

size_t flush_wrote(int fd, unsigned channel, size_t size) {
    if (!file_entry(fd))
        return 0;
    const uint32_t kib = (uint32_t)((size + KIB / 2) / KIB);
    const size_t dirty = (ADD(files[fd].dirty_kib, kib) + kib) * KIB;
    if (dirty < SMALLEST_FLUSH || dirty < LOAD(job->gates[channel].piece) || !is_flushing(channel))
        return 0;
    /* Waits for the previous chunk and starts this one, so that storage never runs dry. */
    push(fd, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    /* A backlog from before the contention was only started, and says nothing about speed. */
    return smaller(flush_take_dirty(fd), size + SMALLEST_FLUSH + LOAD(job->gates[channel].piece));
}

void flush_before_close(int fd) {
    if (!job || !file_entry(fd) || LOAD(files[fd].dirty_kib) < SMALLEST_FLUSH / 2 / KIB)
        return;
    KEEP_ERRNO;
    const unsigned channel = channel_of(fd, WRITE);
    if (is_scheduled(channel) && is_flushing(channel))
        push(fd, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}
