/* Write-back errors that our own calls took from the kernel, kept for the program.
 *
 * File systems differ in which call reports such an error: NFS tells the next write, close and sync,
 * and a local one only the sync. A program may check any one of them, so each is told once. */
#include "cache.h"

void fault_keep(uint64_t identity, int error) {
    const uint32_t index = atomic_fetch_add(&job->faults_kept, 1);
    struct fault *fault = &job->faults[smaller(index, FAULTS - 1)];
    /* Write-back stops at the first fault, so only calls that were under way can add more. */
    STORE(fault->file, index < FAULTS ? identity : ANY_FILE);
    STORE(fault->pid, (uint32_t)getpid());
    STORE(fault->error, (uint32_t)error);
    atomic_store(&fault->owed, OWED_TO_WRITE | OWED_TO_CLOSE | OWED_TO_SYNC);
    for (unsigned channel = 0; channel < CHANNELS; channel++)
        ways[channel].credit_kib = -1;
}

static bool is_gone(uint32_t pid) {
    return syscall(SYS_kill, (pid_t)pid, 0) != 0 && errno == ESRCH;
}

int fault_take(uint64_t identity, enum owed to) {
    KEEP_ERRNO;
    int error = 0;
    for (uint32_t i = 0; i < smaller(LOAD(job->faults_kept), FAULTS); i++) {
        struct fault *fault = &job->faults[i];
        const uint64_t file = LOAD(fault->file);
        if (!(atomic_load(&fault->owed) & to) || (file != identity && file != ANY_FILE))
            continue;
        /* Another process may share the open file, so it is told too. That doesn't pay the debt. */
        if (file == identity && (LOAD(fault->pid) == (uint32_t)getpid() || is_gone(LOAD(fault->pid))))
            atomic_fetch_and(&fault->owed, to == OWED_TO_SYNC ? 0 : ~(to | OWED_TO_WRITE));
        else if (to == OWED_TO_WRITE)
            continue;
        error = (int)LOAD(fault->error);
    }
    return error;
}

void faults_reopened(uint64_t identity) {
    for (uint32_t i = 0; i < smaller(LOAD(job->faults_kept), FAULTS); i++)
        if (LOAD(job->faults[i].file) == identity && !(LOAD(job->faults[i].owed) & OWED_TO_CLOSE))
            STORE(job->faults[i].owed, 0);
}
