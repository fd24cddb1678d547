/* Keeps signal handlers and cancellation out of the middle of a split call.
 *
 * Linux finishes a read or write on a regular file before it runs a handler. One that ran between
 * pieces, and then exited or jumped away, would leave the call half done with the cursor past a
 * hole. Signals that have no handler stay unblocked, so they kill or stop as promptly as ever. */
#include "shim.h"

#define BIT(signal) ((uint64_t)1 << ((signal) - 1))
/* A fault that is blocked is fatal, and glibc needs 32 and 33 for its threads. */
#define NEVER_DEFERRED                                                                             \
    (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP) | BIT(SIGSYS) |         \
     BIT(32) | BIT(33))

static THREAD_LOCAL uint64_t deferred;

/* The kernel is asked, since not every handler is installed in our sight. */
static uint64_t handled_signals(void) {
    uint64_t handled = 0;
    for (int signal = 1; signal <= 64; signal++) {
        sighandler_t action[4]; /* the kernel's struct sigaction, which starts with the handler */
        if (syscall(SYS_rt_sigaction, signal, NULL, action, sizeof handled) == 0 &&
            action[0] != SIG_DFL && action[0] != SIG_IGN && action[0] != on_pause_signal)
            handled |= BIT(signal);
    }
    return handled;
}

struct deferral defer_begin(void) {
    KEEP_ERRNO;
    struct deferral deferral;
    uint64_t wanted = handled_signals() & ~NEVER_DEFERRED, blocked = ~(uint64_t)0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &deferral.cancel_state);
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &wanted, &blocked, sizeof wanted);
    deferral.outer = deferred;
    deferred |= deferral.signals = wanted & ~blocked;
    return deferral;
}

void defer_end(struct deferral deferral) {
    KEEP_ERRNO;
    deferred = deferral.outer;
    pthread_setcancelstate(deferral.cancel_state, NULL);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &deferral.signals, NULL, sizeof deferral.signals);
}

bool is_handler_due(void) {
    uint64_t pending = 0;
    return deferred && syscall(SYS_rt_sigpending, &pending, sizeof pending) == 0 && (pending & deferred);
}
