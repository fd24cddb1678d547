/* Pushes buffered writes to storage inside the job's turn, lest they land in the next job's. */
#include "shim.h"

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

/* Waits for the previous chunk and starts this one, so that storage never runs dry. A backlog from
 * before the contention is left alone: pushing it out would itself trample the other job. */
static void push(int fd, unsigned channel) {
    struct file *file = &files[fd];
    struct lane *lane = lane_of(channel);
    const off_t from = (off_t)(LOAD(file->from) * MIB), to = (off_t)(LOAD(file->to) * MIB);
    const uint32_t starting = atomic_exchange(&file->chunk_kib, 0);
    const uint32_t landing = atomic_exchange(&file->flying_kib, starting);
    const unsigned how = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE;
    const uint64_t began = now_ns();
    STORE(lane->pending, (starting + landing) * KIB);
    if (to > from && syscall(SYS_sync_file_range, fd, from, to - from, how) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT))
        keep_fault(fd, errno);
    lane_stored(lane, landing * KIB, began);
    STORE(lane->pending, 0);
    STORE(file->dirty_kib, LOAD(file->dirty_kib) - (uint32_t)smaller(starting, LOAD(file->dirty_kib)));
}

static bool is_flushing(unsigned channel) {
    return (LOAD(job->gates[channel].flags) & GATE_FLUSH) && !LOAD(terminating) &&
           now_ns() < LOAD(job->lease_until);
}

size_t flush_take_dirty(int fd) {
    return file_entry(fd) ? atomic_exchange(&files[fd].dirty_kib, 0) * KIB : 0;
}

void flush_wrote(int fd, unsigned channel, size_t size, off_t offset) {
    struct file *file = file_entry(fd);
    if (!file)
        return;
    const uint32_t kib = (uint32_t)((size + KIB / 2) / KIB);
    ADD(file->dirty_kib, kib);
    if (!is_flushing(channel)) {
        STORE(file->to, 0);
        return;
    }
    if (offset == AT_CURSOR)
        offset = syscall(SYS_lseek, fd, (off_t)0, SEEK_CUR) - (off_t)size;
    if (offset < 0 || kib == 0)
        return;
    const uint32_t from = (uint32_t)((size_t)offset / MIB), to = (uint32_t)(((size_t)offset + size + MIB - 1) / MIB);
    const bool first = LOAD(file->to) == 0;
    if (first) {
        STORE(file->chunk_kib, 0);
        STORE(file->flying_kib, 0);
    }
    if (first || from < LOAD(file->from))
        STORE(file->from, from);
    if (to > LOAD(file->to))
        STORE(file->to, to);
    const size_t chunk = (ADD(file->chunk_kib, kib) + kib) * KIB;
    if (chunk >= SMALLEST_PIECE && chunk >= LOAD(job->gates[channel].piece))
        push(fd, channel);
}

void flush_finish(int fd) {
    /* A file too small to have had a chunk flushed is small I/O, which never waits. */
    if (!job || !file_entry(fd) || !LOAD(files[fd].to) || !LOAD(files[fd].flying_kib))
        return;
    KEEP_ERRNO;
    const unsigned channel = channel_of(fd, WRITE);
    for (int round = 0; round < 2 && is_flushing(channel) && LOAD(files[fd].flying_kib); round++)
        push(fd, channel);
}
