/* Times the calls that are worth timing, and tells those that reach storage from those that the
 * page cache serves. No flag shows that (FUSE can bypass the cache unasked), but a thread's
 * behaviour does: it sleeps in the call, or has blocks read on its behalf. */
#include "tally.h"

#include <sys/resource.h>

#define UNTIMED_KIB 512
#define LOOK_EVERY MILLISECOND

/* Small calls are timed for the tally on a new descriptor, and after one that has reached a server. */
#define WATCH_NEW 4
#define WATCH_SERVED 512

THREAD_LOCAL bool is_in_piece;
static THREAD_LOCAL uint64_t looked_at;
static THREAD_LOCAL long blocks_read;

static struct rusage thread_usage(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

long thread_switches(void) {
    const struct rusage usage = thread_usage();
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void call_begin_timed(struct call *call, size_t size) {
    KEEP_ERRNO;
    struct way *way = &ways[call->channel];
    call->taken = is_spared(call->channel) ? 0 : gate_pass(call->channel, call->fd, size);
    if (call->channel % 2 == WRITE && split_piece_size(call->channel) != SIZE_MAX &&
        size >= (LOAD(job->has_split) ? SMALL_CALL : SMALLEST_PIECE + 1))
        call->has_claim = range_claim(call->fd, call->offset, smaller(size, LONGEST_CALL), false);
    STORE(call->thread_counter->pending, smaller(size, LONGEST_CALL));
    if (way->credit_kib < 0) {
        way->credit_kib = UNTIMED_KIB;
        wake_agent();
    }
    call->began = now_ns();
    call->sleeps = -1;
    const bool is_new = call->channel % 2 == WRITE && file_entry(call->fd) && !LOAD(files[call->fd].cache);
    if (size >= MIB || is_new || call->began - looked_at >= LOOK_EVERY) {
        const struct rusage usage = thread_usage();
        looked_at = call->began;
        call->sleeps = usage.ru_nvcsw;
        call->blocks = usage.ru_oublock;
    }
}

static bool has_fault(int fd) {
    const int before = errno, error = fault_take(file_identity(file_facts(fd)), OWED_TO_WRITE);
    errno = error ? error : before;
    return error;
}

bool call_begin_slowly(struct call *call, int fd, enum direction direction, size_t size, off_t offset) {
    *call = (struct call){.fd = fd, .offset = offset};
    if (!is_in_job())
        return true;
    const bool is_new = file_entry(fd) && !(LOAD(files[fd].kind) >> FILE_EPOCH_SHIFT);
    const unsigned channel = call->channel = channel_of(fd, direction);
    call->thread_counter = thread_counter_of(channel);
    struct way *way = &ways[channel];
    if (!is_scheduled(channel)) {
        way->credit_kib = INT16_MAX;
        return true;
    }
    const bool may_fail = direction == WRITE && LOAD(job->faults_kept);
    if (may_fail && has_fault(fd))
        return false;
    way->credit_kib = (int16_t)(size >= SMALL_CALL ? -1 : way->credit_kib - 1 - (int)(size / KIB));
    if (way->credit_kib < 0 || way->cold || LOAD(job->gates[channel].flags))
        call_begin_timed(call, size);
    if (may_fail)
        way->credit_kib = -1;
    way->watch = (uint16_t)larger(way->watch, is_new ? WATCH_NEW : 0);
    way->tally = tally_index(channel / 2);
    call->sizes = is_in_piece ? NULL : job->tallies[way->tally - 1].sizes[direction];
    call->kind = (size >= SMALL_CALL || is_in_piece ? CALL_BULK_READ : CALL_SMALL_READ) + direction;
    call->started = stopwatch_start();
    return true;
}

static void read_ended(struct call *call, size_t size) {
    struct way *way = &ways[call->channel];
    if (call->sleeps >= 0) {
        const struct rusage usage = thread_usage();
        /* Read-ahead can spare it the sleep. */
        way->cold = usage.ru_nvcsw > call->sleeps || usage.ru_inblock > blocks_read;
        blocks_read = usage.ru_inblock;
    }
    if (way->cold)
        thread_counter_stored(call->thread_counter, size, call->began);
}

static void write_ended(struct call *call, size_t size) {
    struct way *way = &ways[call->channel];
    const bool was_cold = way->cold;
    const uint32_t moved = (uint32_t)LOAD(call->thread_counter->moved);
    struct write write = {call->thread_counter, call->channel, call->fd, call->offset, size, .began = call->began};
    /* The untimed calls since the last timed one are taken to have gone to the same file. */
    write.unnoted = larger(size, smaller(moved - way->noted, size + UNTIMED_KIB * KIB));
    way->noted = moved;
    if (call->sleeps >= 0) {
        const struct rusage usage = thread_usage();
        way->cold = usage.ru_nvcsw > call->sleeps;
        write.counted_blocks = usage.ru_oublock > call->blocks;
        write.is_looked_into = true;
    }
    write.slept = way->cold;
    /* A cached write also sleeps now and then, on a journal or for memory. */
    way->is_caching = cache_wrote(&write) == CACHE_PAGES && !(way->cold && was_cold);
    write_back_if_due(call->fd, call->channel);
}

static void note_transfer(struct call *call, ssize_t result) {
    KEEP_ERRNO;
    if (call->has_claim)
        range_release();
    /* The descriptor may have been closed and used again out of our sight. */
    if (call->sleeps >= 0 && !file_facts(call->fd).regular) {
        file_forget((unsigned)call->fd, (unsigned)call->fd);
    } else if (result > 0) {
        /* A small call that is timed for the sake of the untimed ones before it stands for them. */
        const size_t size = ways[call->channel].credit_kib == UNTIMED_KIB && (size_t)result < SMALL_CALL ? UNTIMED_KIB * KIB : (size_t)result;
        layout_note(call->fd, call->channel, size, call->offset == AT_CURSOR ? AT_CURSOR : call->offset + result);
        (call->channel % 2 == WRITE ? write_ended : read_ended)(call, (size_t)result);
    }
    STORE(call->thread_counter->pending, 0);
    gate_refund(call->channel, call->taken, result);
}

void call_end_timed(struct call *call, ssize_t result) {
    const struct timing timing = stopwatch_stop(call->started);
    const unsigned target = call->channel / 2;
    struct way *way = &ways[call->channel];
    way->watch = timing.is_server ? WATCH_SERVED : way->watch - (way->watch > 0);
    tally_count(target, call->kind, timing, call->fd, "");
    if (call->began)
        note_transfer(call, result);
    limit_if_any(target, LIMIT_BYTES, result, call->began ? now_ns() - call->began : timing.ns);
    if (timing.is_server && call->kind < CALL_BULK_READ && LOAD(job->limits[target][LIMIT_CALLS].counts_small))
        limit_if_any(target, LIMIT_CALLS, 1, timing.ns);
}
