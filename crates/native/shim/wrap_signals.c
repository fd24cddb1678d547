/* Notices the signals that ask for a last checkpoint on their way to a program's handler, so that the
 * checkpoint is not held back. The program is only ever shown its own handler. */
#include "shim.h"

typedef void handler_function(int, siginfo_t *, void *);

static _Atomic(void *) programs_handlers[SIGTERM + 1];
_Static_assert(SIGUSR1 < SIGTERM && SIGUSR2 < SIGTERM, "the table holds all three");

static bool is_watched(int number) {
    return number == SIGTERM || number == SIGUSR1 || number == SIGUSR2;
}

static void raise_to(_Atomic uint64_t *time, uint64_t least) {
    for (uint64_t old = LOAD(*time); old < least && !atomic_compare_exchange_weak(time, &old, least);) {
    }
}

/* The kernel passes three arguments whichever kind of handler was asked for. */
static void on_watched(int number, siginfo_t *info, void *context) {
    if (is_in_job()) {
        const uint64_t until = number == SIGTERM ? UINT64_MAX : now_ns() + AFTER_WARNING_S * 1000 * MILLISECOND;
        raise_to(&unhindered_until, until);
        /* A helper being dismissed does not mean that the job is ending. */
        if ((uint32_t)getpid() == LOAD(job->command_pid))
            raise_to(&job->unhindered_until, until);
    }
    ((handler_function *)atomic_load(&programs_handlers[number]))(number, info, context);
}

static void *programs_handler(int number) {
    return is_watched(number) ? atomic_load(&programs_handlers[number]) : NULL;
}

static void *handler_to_install(int number, void *handler) {
    if (number == SIGURG)
        pause_signal_taken();
    if (!job || !is_watched(number) || handler == SIG_DFL || handler == SIG_IGN || handler == SIG_ERR ||
        handler == (void *)on_watched)
        return handler;
    atomic_store(&programs_handlers[number], handler);
    return on_watched;
}

static void *handler_to_show(void *handler, void *previous) {
    return handler == (void *)on_watched ? previous : handler == (void *)on_pause_signal ? SIG_DFL : handler;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    void *previous = programs_handler(number);
    struct sigaction ours;
    if (action && (is_watched(number) || number == SIGURG)) {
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
    void *previous = programs_handler(number);
    return handler_to_show(REAL(signal)(number, handler_to_install(number, handler)), previous);
}

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler) {
    void *previous = programs_handler(number);
    return handler_to_show(REAL(sysv_signal)(number, handler_to_install(number, handler)), previous);
}

/* What `signal` means in a program compiled as strict ISO C. */
ALIAS(__sysv_signal, sysv_signal);
