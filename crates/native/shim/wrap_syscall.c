/* Calls that programs make by number, and entering seccomp, which changes what the shim may assume. */
#include "tally.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdarg.h>

_Atomic bool is_confined;

/* A filter that only refuses or traces calls is harmless, since ours may all fail. */
static bool can_kill(const struct sock_fprog *filter) {
    for (const struct sock_filter *it = filter->filter; it < filter->filter + filter->len; it++)
        if (BPF_CLASS(it->code) == BPF_RET && (BPF_RVAL(it->code) != BPF_K || (int32_t)it->k < (int32_t)SECCOMP_RET_ERRNO))
            return true;
    return false;
}

/* Any call of our own could now be fatal, here and in every program that this one starts. */
static long confining(long result, bool is_filter, long filter) {
    if (job && result >= 0 && (!is_filter || can_kill((const struct sock_fprog *)filter))) {
        STORE(is_confined, true);
        withhold_the_shim();
    }
    return result;
}

/* Reading arguments that were not passed is harmless, since these are all in registers. */
EXPORT int prctl(int option, ...) {
    va_list rest;
    va_start(rest, option);
    long more[4];
    for (int i = 0; i < 4; i++)
        more[i] = va_arg(rest, long);
    va_end(rest);
    const int result = real.prctl(option, more[0], more[1], more[2], more[3]);
    return option == PR_SET_SECCOMP ? (int)confining(result, more[0] == SECCOMP_MODE_FILTER, more[1]) : result;
}

/* The operations of seccomp(2) beyond this one only ask questions. */
#define LAST_CONFINING_OPERATION 1

static __attribute__((noinline)) long watched_call(long number, long a, long b, long c) {
    if (number == SYS_close)
        return close_by_number((int)a);
    const long result = (real.syscall)(number, a, b, c);
    if (number == SYS_seccomp)
        return (unsigned)a <= LAST_CONFINING_OPERATION ? confining(result, (unsigned)a == LAST_CONFINING_OPERATION, c) : result;
    file_forget((unsigned)a, (unsigned)b);
    return result;
}

static __attribute__((noinline)) long watched_prctl(long mode, long filter, long d, long e) {
    return confining((real.syscall)(SYS_prctl, PR_SET_SECCOMP, mode, filter, d, e), mode == SECCOMP_MODE_FILTER, filter);
}

static __attribute__((noinline)) long watched_statx(long dir, long path, long flags, long mask, long facts) {
    return TALLIED(CALL_STAT, (int)dir, (const char *)path, (real.syscall)(SYS_statx, dir, path, flags, mask, facts));
}

/* libuv closes and looks at files this way, and libseccomp loads its filters. Other calls go on with no frame of
 * ours left on the stack, as clone needs. */
EXPORT long wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_close || number == SYS_CLOSE_RANGE || number == SYS_seccomp)
        return watched_call(number, a, b, c);
    if (number == SYS_statx)
        return watched_statx(a, b, c, d, e);
    if (number == SYS_prctl && (int)a == PR_SET_SECCOMP)
        return watched_prctl(b, c, d, e);
    return (real.syscall)(number, a, b, c, d, e, f);
}
