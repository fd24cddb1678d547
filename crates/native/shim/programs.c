/* Notes the names of the job's programs. Lustre's servers may know the job's I/O by nothing else, and the daemon
 * must not take that I/O for another job's. */
#include "shim.h"

#include <sys/prctl.h>

void program_note(void) {
    uint64_t name[2] = {0};
    if (syscall(SYS_prctl, PR_GET_NAME, name, 0, 0, 0) != 0)
        return;
    for (unsigned i = 0; i < PROGRAMS; i++) {
        _Atomic uint64_t *place = job->programs[i];
        uint64_t start = 0;
        if (atomic_compare_exchange_strong(&place[0], &start, name[0]))
            atomic_store(&place[1], name[1]);
        if (!start || (start == name[0] && atomic_load(&place[1]) == name[1]))
            return;
    }
}
