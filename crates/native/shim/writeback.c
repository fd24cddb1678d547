/* Sees cached bytes onto storage in the job's own turn, a little at a time. */
#include "cache.h"

#define SMALLEST_CHUNK (64 * KIB)
#define AND_WAIT (SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER)

/* Once storage has failed, the kernel is left to keep its errors. */
bool may_write_back(unsigned channel) {
    return (LOAD(job->caches[channel].flags) & CACHE_WRITES_BACK) && !LOAD(job->faults_kept) &&
           now_ns() >= LOAD(unhindered_until) && is_agent_there();
}

static uint64_t chunk_size(unsigned channel) {
    return larger(LOAD(job->caches[channel].chunk), SMALLEST_CHUNK);
}

/* Whether a failed call was refused, as by a seccomp filter or for a pipe, and found no fault. */
static bool was_refused(void) {
    return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM ||
           errno == EBADF || errno == ESPIPE || errno == ENOMEM || errno == EINTR;
}

/* Without all three flags, NFS and Lustre may return before the range has been sent. A piece that
 * nobody had to wait for was clean already, and says nothing of storage. */
static void land(int fd, unsigned channel, struct flight flight, uint64_t since) {
    if (syscall(SYS_sync_file_range, fd, flight.from, flight.span, AND_WAIT) != 0 && errno != EINTR &&
        errno != EBADF && errno != ENOMEM)
        fault_keep(LOAD(files[fd].identity), errno);
    const bool was_dirty = thread_switches() != flight.switches;
    const bool is_stored = was_dirty || (LOAD(job->caches[channel].flags) & CACHE_SENDS_AT_ONCE);
    thread_counter_synced(channel, is_stored ? flight.bytes : 0, since);
    const uint64_t took = now_ns() - flight.began, quickest = LOAD(job->caches[channel].quickest_ns);
    if (was_dirty && (!quickest || took < quickest))
        STORE(job->caches[channel].quickest_ns, took);
}

/* Threads that share a descriptor may mix up its flights, which only miscounts a piece. */
static struct flight swap_flight(struct file *file, struct flight next) {
    const struct flight last = file->flight;
    file->flight = next;
    return last;
}

uint64_t write_back_hand_over(int fd) {
    return file_entry(fd) ? swap_flight(&files[fd], (struct flight){0}).bytes : 0;
}

void write_back_await_turn(int fd, unsigned channel, uint64_t bytes) {
    const bool is_paid = !(LOAD(job->caches[channel].flags) & CACHE_SPARED);
    gate_refund(channel, gate_pass(channel, fd, bytes), is_paid ? 0 : (ssize_t)bytes);
}

/* A piece that ends in the middle of one of the client's requests would make two small ones of it. */
static uint64_t next_size(unsigned channel, const struct extent *extent) {
    const uint64_t chunk = chunk_size(channel);
    return LOAD(job->caches[channel].flags) & CACHE_SENDS_AT_ONCE ? chunk - LOAD(extent->from) % chunk : chunk;
}

/* Starts the next piece before it waits for the last, so that storage never runs dry. */
static bool push(int fd, unsigned channel, struct extent *extent) {
    const uint32_t flags = LOAD(job->caches[channel].flags);
    if (!(flags & CACHE_SENDS_AT_ONCE))
        write_back_await_turn(fd, channel, chunk_size(channel));
    const struct piece piece = extent_take(extent, next_size(channel, extent));
    if (!piece.span)
        return false;
    layout_note(fd, channel, 0, (off_t)(piece.from + piece.span));
    struct thread_counter *thread_counter = thread_counter_of(channel);
    const struct flight next = {piece.from, piece.span, piece.bytes, now_ns(), thread_switches()};
    thread_counter_syncing(thread_counter, piece.bytes + files[fd].flight.bytes);
    const bool has_started = syscall(SYS_sync_file_range, fd, piece.from, piece.span, SYNC_FILE_RANGE_WRITE) == 0;
    if (!has_started && !was_refused())
        fault_keep(LOAD(files[fd].identity), errno);
    const struct flight last = swap_flight(&files[fd], has_started ? next : (struct flight){0});
    if (last.span)
        land(fd, channel, last, next.began);
    else
        thread_counter_synced(channel, 0, next.began);
    if (flags & CACHE_ONE_PIECE)
        write_back_settle(fd, channel);
    return has_started;
}

/* What others add meanwhile is not waited for, or a sync beside a busy writer might never end. */
void write_back_file(int fd, unsigned channel, uint64_t identity) {
    uint64_t left = 0;
    EACH_EXTENT(extent, channel, identity)
        left += LOAD(extent->cache) == CACHE_PAGES ? LOAD(extent->bytes) : 0;
    EACH_EXTENT(extent, channel, identity)
        while (LOAD(extent->cache) == CACHE_PAGES && LOAD(extent->bytes) && left > chunk_size(channel)) {
            left -= smaller(left, smaller(chunk_size(channel), LOAD(extent->bytes)));
            if (!may_write_back(channel) || !push(fd, channel, extent))
                break;
        }
}

void write_back_drain(int fd, unsigned channel) {
    const uint64_t identity = LOAD(files[fd].identity), began = now_ns();
    uint64_t bytes = 0;
    EACH_EXTENT(extent, channel, identity)
        bytes += extent_take(extent, UINT64_MAX).bytes;
    thread_counter_syncing(thread_counter_of(channel), bytes);
    if (syscall(SYS_fdatasync, fd) != 0 && !was_refused())
        fault_keep(identity, errno);
    thread_counter_synced(channel, bytes, began);
}

/* After the first, from a half to one and a half windows. Writers that synced in step would leave
 * the link idle while they all waited for their answers. */
static uint64_t staggered(uint64_t window, struct file *file) {
    const uint64_t draw = (LOAD(file->identity) ^ LOAD(file->turns)) * 0x9e3779b97f4a7c15ull >> 56;
    return LOAD(file->turns) ? window / 2 + window / 256 * draw : window;
}

/* The descriptor may have been replaced by a call that we don't see. */
static bool is_current(int fd) {
    return file_identity(file_facts(fd)) == LOAD(files[fd].identity);
}

void write_back_if_due(int fd, unsigned channel) {
    struct extent *extent = file_entry(fd) ? extent_of(&files[fd]) : NULL;
    if (!extent || !may_write_back(channel))
        return;
    struct cache_control *control = &job->caches[channel];
    if (LOAD(extent->cache) == CACHE_PAGES) {
        const uint64_t window = LOAD(control->page_window);
        while (window && LOAD(extent->bytes) >= window - 1 + next_size(channel, extent) && may_write_back(channel) &&
               is_current(fd) && push(fd, channel, extent))
            if (LOAD(control->flags) & CACHE_SENDS_AT_ONCE)
                write_back_await_turn(fd, channel, chunk_size(channel));
        return;
    }
    const uint64_t unsynced = LOAD(extent->to) - LOAD(extent->from), window = LOAD(control->client_window);
    uint64_t probe_at = LOAD(control->probe_at);
    if (probe_at && unsynced >= probe_at && is_current(fd) &&
        atomic_compare_exchange_strong(&control->probe_at, &probe_at, 0)) {
        probe_mount(fd, channel, extent);
    } else if (window && unsynced >= staggered(window, &files[fd]) && is_current(fd)) {
        ADD(files[fd].turns, 1);
        write_back_drain(fd, channel);
    }
}

void write_back_settle(int fd, unsigned channel) {
    struct file *file = file_entry(fd);
    if (!file || !may_write_back(channel))
        return;
    const struct flight last = swap_flight(file, (struct flight){0});
    const struct extent *extent = extent_of(file);
    if (last.span) {
        thread_counter_syncing(thread_counter_of(channel), last.bytes);
        land(fd, channel, last, now_ns());
    } else if (extent && LOAD(extent->cache) == CACHE_CLIENT && LOAD(extent->bytes) &&
               LOAD(job->caches[channel].client_window)) {
        write_back_drain(fd, channel);
    }
}
