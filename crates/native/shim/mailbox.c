/* What the malleability library, which is built into its program, looks up by name. */
#include "shim.h"

EXPORT struct mailbox *ebbtide_shim_desk_1(void);
EXPORT void ebbtide_shim_ring_1(void);
EXPORT void ebbtide_shim_rest_1(void);

struct mailbox *ebbtide_shim_desk_1(void) {
    return job ? &job->mailbox : NULL;
}

void ebbtide_shim_ring_1(void) {
    KEEP_ERRNO;
    if (is_in_job())
        wake_agent_now();
}

/* This rank is spare, and does not count as one of the job's until it next calls MPI. */
void ebbtide_shim_rest_1(void) {
    if (is_in_job())
        STORE(rank_of_thread()->state, 0);
}
