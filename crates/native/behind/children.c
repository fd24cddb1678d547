/* The calls that reap a child. A file that a killed one was writing may be cut short, though the job goes on. */
#include "behind.h"

static void note_signal(int number) {
    if (behind && number != SIGPIPE)
        atomic_store(&behind->killed_at, now_ns());
}

EXPORT pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage) {
    int own = 0;
    status = status ? status : &own;
    const pid_t reaped = MORE(wait4)(pid, status, options, usage);
    if (reaped > 0 && WIFSIGNALED(*status))
        note_signal(WTERMSIG(*status));
    return reaped;
}

EXPORT pid_t wait3(int *status, int options, struct rusage *usage) {
    return wait4(-1, status, options, usage);
}

EXPORT pid_t waitpid(pid_t pid, int *status, int options) {
    return wait4(pid, status, options, NULL);
}

EXPORT pid_t wait(int *status) {
    return wait4(-1, status, 0, NULL);
}
