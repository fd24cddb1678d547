/* Times the calls that are worth timing, and tells those that reach storage from those that the
 * page cache serves. No flag shows that (FUSE can bypass the cache unasked), but a thread's
 * behaviour does: it sleeps in the call, or has blocks read on its behalf. */
#include "shim.h"

#include <sys/resource.h>

#define UNTIMED_KIB 512
#define LOOK_EVERY MILLISECOND

static THREAD_LOCAL uint64_t looked_at;
static THREAD_LOCAL long blocks_read;

static struct rusage thread_usage(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

static void call_begin_timed(struct call *call, size_t size) {
    KEEP_ERRNO;
    struct way *way = &ways[call->channel];
    call->taken = gate_pass(call->channel, call->fd, size);
    STORE(call->lane->pending, smaller(size, LONGEST_CALL));
    if (way->credit_kib < 0) {
        way->credit_kib = UNTIMED_KIB;
        ring_bell();
    }
    call->began = now_ns();
    call->sleeps = -1;
    if (size >= MIB || call->began - looked_at >= LOOK_EVERY) {
        looked_at = call->began;
        call->sleeps = thread_usage().ru_nvcsw;
    }
}

void call_begin_slowly(struct call *call, int fd, enum direction direction, size_t size, off_t offset) {
    *call = (struct call){.fd = fd, .offset = offset};
    if (!job)
        return;
    const unsigned channel = call->channel = channel_of(fd, direction);
    call->lane = lane_of(channel);
    struct way *way = &ways[channel];
    if (!is_scheduled(channel)) {
        way->credit_kib = INT16_MAX;
        return;
    }
    way->credit_kib = (int16_t)(size >= SMALL_CALL ? -1 : way->credit_kib - 1 - (int)(size / KIB));
    if (way->credit_kib < 0 || way->cold || LOAD(job->gates[channel].flags))
        call_begin_timed(call, size);
}

void call_end_timed(struct call *call, ssize_t result) {
    KEEP_ERRNO;
    struct way *way = &ways[call->channel];
    const bool writes = call->channel % 2 == WRITE;
    if (call->sleeps >= 0) {
        struct rusage usage = thread_usage();
        way->cold = usage.ru_nvcsw > call->sleeps;
        if (!writes) {
            way->cold |= usage.ru_inblock > blocks_read; /* read-ahead can spare it the sleep */
            blocks_read = usage.ru_inblock;
        }
    }
    if (result > 0 && way->cold)
        lane_stored(call->lane, (size_t)result, call->began);
    else if (result > 0 && writes)
        flush_wrote(call->fd, call->channel, (size_t)result, call->offset);
    STORE(call->lane->pending, 0);
    gate_refund(call->channel, call->taken, result);
}
