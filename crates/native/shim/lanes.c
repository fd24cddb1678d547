/* Gives each thread counters of its own, so that threads don't fight over a cache line. Nothing is
 * given back on exit, since a killed process runs no hook: the agent frees the lanes of the dead. */
#include "shim.h"

#include <string.h>

THREAD_LOCAL struct way ways[CHANNELS];

static uint16_t adopt(uint32_t index, unsigned channel, enum lane_state state) {
    struct lane *lane = &job->lanes[index];
    STORE(lane->pid, (uint32_t)getpid());
    STORE(lane->state, state);
    atomic_store(&lane->channel, channel + 1);
    return (uint16_t)(index + 1);
}

uint16_t lane_take(unsigned channel, enum lane_state state) {
    const uint32_t tid = (uint32_t)syscall(SYS_gettid);
    uint32_t used = LOAD(job->lanes_used);
    for (uint32_t i = CHANNELS; i < used && i < LANES; i++) {
        uint32_t nobody = 0;
        struct lane *lane = &job->lanes[i];
        if (LOAD(lane->channel) == channel + 1 && !LOAD(lane->tid) &&
            atomic_compare_exchange_strong(&lane->tid, &nobody, tid))
            return adopt(i, channel, state);
    }
    while (used >= CHANNELS && used < LANES)
        if (atomic_compare_exchange_weak(&job->lanes_used, &used, used + 1)) {
            STORE(job->lanes[used].tid, tid);
            return adopt(used, channel, state);
        }
    return (uint16_t)(channel + 1);
}

void lanes_after_fork(void) {
    memset(ways, 0, sizeof ways);
    ranks_after_fork();
    aio_after_fork();
}
