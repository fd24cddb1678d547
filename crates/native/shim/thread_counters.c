/* Gives each thread counters of its own, so that threads don't fight over a cache line. Nothing is
 * given back on exit, since a killed process runs no hook: the agent frees the counters of the dead. */
#include "tally.h"

#include <string.h>

THREAD_LOCAL struct way ways[CHANNELS];

static uint16_t adopt(uint32_t index, unsigned channel, uint32_t state) {
    struct thread_counter *thread_counter = &job->thread_counters[index];
    STORE(thread_counter->pid, (uint32_t)getpid());
    STORE(thread_counter->state, state);
    atomic_store(&thread_counter->channel, channel + 1);
    return (uint16_t)(index + 1);
}

uint16_t thread_counter_take(unsigned channel, uint32_t state) {
    const uint32_t tid = (uint32_t)syscall(SYS_gettid);
    if (is_scheduled(channel))
        program_note();
    uint32_t used = LOAD(job->thread_counters_used);
    for (uint32_t i = CHANNELS; i < used && i < THREAD_COUNTERS; i++) {
        uint32_t nobody = 0;
        struct thread_counter *thread_counter = &job->thread_counters[i];
        if (LOAD(thread_counter->channel) == channel + 1 && !LOAD(thread_counter->tid) &&
            atomic_compare_exchange_strong(&thread_counter->tid, &nobody, tid))
            return adopt(i, channel, state);
    }
    while (used >= CHANNELS && used < THREAD_COUNTERS)
        if (atomic_compare_exchange_weak(&job->thread_counters_used, &used, used + 1)) {
            STORE(job->thread_counters[used].tid, tid);
            return adopt(used, channel, state);
        }
    return (uint16_t)(channel + 1);
}

void thread_counters_after_fork(void) {
    pins_after_fork();
    memset(ways, 0, sizeof ways);
    tallies_after_fork();
    ranks_after_fork();
    aio_after_fork();
}
