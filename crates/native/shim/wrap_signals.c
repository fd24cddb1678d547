/* Notices SIGTERM on its way to a program's handler, so that a last checkpoint is not held back.
 * The program is only ever shown its own handler. */
#include "shim.h"

typedef void handler_function(int, siginfo_t *, void *);

static _Atomic(void *) programs_handler;

/* The kernel passes three arguments whichever kind of handler was asked for. */
static void on_sigterm(int number, siginfo_t *info, void *context) {
    STORE(terminating, true);
    /* A helper being dismissed does not mean that the job is ending. */
    if ((uint32_t)getpid() == LOAD(job->command_pid))
        STORE(job->unhindered_until, UINT64_MAX);
    ((handler_function *)atomic_load(&programs_handler))(number, info, context);
}

static void *handler_to_install(int number, void *handler) {
    if (number == SIGURG)
        knock_signal_taken();
    if (!job || number != SIGTERM || handler == SIG_DFL || handler == SIG_IGN ||
        handler == SIG_ERR || handler == (void *)on_sigterm)
        return handler;
    atomic_store(&programs_handler, handler);
    return on_sigterm;
}

static void *handler_to_show(void *handler, void *previous) {
    return handler == (void *)on_sigterm ? previous : handler == (void *)on_knock ? SIG_DFL : handler;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    void *previous = atomic_load(&programs_handler);
    struct sigaction ours;
    if (action && (number == SIGTERM || number == SIGURG)) {
        ours = *action;
        ours.sa_handler = handler_to_install(number, action->sa_handler);
        action = &ours;
    }
    const int result = REAL(sigaction)(number, action, old);
    if (result == 0 && old)
        old->sa_handler = handler_to_show(old->sa_handler, previous);
    return result;
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    void *previous = atomic_load(&programs_handler);
    return handler_to_show(REAL(signal)(number, handler_to_install(number, handler)), previous);
}

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler) {
    void *previous = atomic_load(&programs_handler);
    return handler_to_show(REAL(sysv_signal)(number, handler_to_install(number, handler)), previous);
}

/* What `signal` means in a program compiled as strict ISO C. */
ALIAS(__sysv_signal, sysv_signal);
