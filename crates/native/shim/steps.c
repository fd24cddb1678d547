/* The job's side of ebbtide.h. The library keeps each thread's hints and checks the order of its
 * calls; these three functions, which it looks up by name, speak to the agent. */
#include "shim.h"

#include <string.h>

/* With no answer after this long, the thread goes ahead, and the gate still holds its I/O. */
#define ANSWER_PATIENCE (1000 * MILLISECOND)

EXPORT void ebbtide_shim_step_1(int step);
EXPORT void ebbtide_shim_inform_1(int writes, uint64_t more_bytes, const char *targets);
EXPORT int ebbtide_shim_ask_1(int waits, int step);

void ebbtide_shim_step_1(int step) {
    if (!is_in_job())
        return;
    KEEP_ERRNO;
    struct rank *rank = rank_of_thread();
    STORE(rank->step_at, now_ns());
    atomic_store(&rank->step, (uint32_t)step);
    wake_agent_now();
}

/* Like `run --targets`, unless that was given, and only until the next hint. */
static void declare(const char *targets) {
    const uint32_t wanted = targets ? STRIPED_BY_HINT : 0;
    if (LOAD(job->striped) == STRIPED_BY_RUN)
        return;
    for (size_t i = 0; targets && i < PATH_BYTES && (i == 0 || targets[i - 1]); i++)
        STORE(job->hinted_targets[i], targets[i]);
    if (atomic_exchange(&job->striped, wanted) != wanted)
        atomic_store(&job->epoch, atomic_load(&job->epoch) % 0xffff + 1);
}

/* `targets` is null, or a list of absolute directories and labels with commas between. */
void ebbtide_shim_inform_1(int writes, uint64_t more_bytes, const char *targets) {
    if (!is_in_job())
        return;
    KEEP_ERRNO;
    const bool is_one_directory = targets && *targets == '/' && !strchr(targets, ',');
    declare(is_one_directory ? NULL : targets);
    unsigned target = target_of_path(is_one_directory ? targets : ".");
    if (targets && !is_one_directory)
        target = 0;
    const unsigned channel = 2 * target + (writes ? WRITE : READ);
    STORE(rank_of_thread()->step_channel, channel);
    ADD(job->intents[channel].stated, more_bytes);
    ebbtide_shim_step_1(STEP_INFORMED);
}

/* Returns whether the thread may go ahead, in which case it is now at `step`. */
int ebbtide_shim_ask_1(int waits, int step) {
    if (!is_in_job())
        return true;
    KEEP_ERRNO;
    struct rank *rank = rank_of_thread();
    const unsigned channel = LOAD(rank->step_channel);
    bool may_go = true;
    if (is_scheduled(channel)) {
        /* The state comes first, so that the agent never sees the question without the asker. */
        atomic_store(&rank->step, STEP_ASKING);
        struct intent *intent = &job->intents[channel];
        const uint32_t ticket = atomic_fetch_add(&intent->asked, 1) + 1;
        wake_agent_now();
        gate_await(channel, &intent->answered, ticket, ANSWER_PATIENCE);
        while (!(may_go = !gate_is_paused(channel)) && waits)
            gate_sleep(channel, 100 * MILLISECOND);
    }
    ebbtide_shim_step_1(may_go ? step : STEP_INFORMED);
    return may_go;
}
