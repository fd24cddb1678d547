/* Puts the layer between the wrappers and libc, in a job that writes behind. */
#include "behind.h"

struct behind *behind;
struct real_functions next;
/* Allocators call these two while they start. */
static void *raw_mmap(void *start, size_t size, int protection, int flags, int fd, off_t at) {
    return (void *)syscall(SYS_mmap, start, size, protection, flags, fd, at);
}

static ssize_t raw_readlink(const char *path, char *text, size_t size) {
    return syscall(SYS_readlinkat, AT_FDCWD, path, text, size);
}

struct more_functions more = {.mmap = raw_mmap, .readlink = raw_readlink};

static __attribute__((noinline)) long redirected_call(long number, long a, long b, long c, long d, long e) {
    switch (number) {
    case SYS_close:
        return behind_close((int)a);
    case SYS_openat:
        return behind_openat((int)a, (const char *)b, (int)c, d);
    case SYS_statx:
        return behind_statx((int)a, (const char *)b, (int)c, (unsigned)d, (struct statx *)e);
    default:
        return behind_renameat2((int)a, (const char *)b, (int)c, (const char *)d, (unsigned)e);
    }
}

/* Other calls go on with no frame of ours left on the stack, as clone needs. */
static long behind_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_close || number == SYS_openat || number == SYS_statx || number == SYS_renameat2)
        return redirected_call(number, a, b, c, d, e);
    return (next.syscall)(number, a, b, c, d, e, f);
}

void behind_start(void) {
#define X(name) more.name = real_resolve(#name);
    MORE_FUNCTIONS(X)
#undef X
    const char *path = getenv("EBBTIDE_BEHIND");
    behind = path && job ? map_shared(path, sizeof *behind, BEHIND_MAGIC) : NULL;
    if (!behind)
        return;
    next = real;
    real.syscall = (void *)behind_syscall;
    descriptors_start();
    opens_start();
    names_start();
    looks_start();
    listings_start();
}

void behind_launch(bool stays_in_job) {
    KEEP_ERRNO;
    if (is_behind())
        ask_to_wait(stays_in_job ? ASK_WIDEN : ASK_WAIT);
    if (!stays_in_job)
        remove_variable("EBBTIDE_WRITE_BEHIND=");
}

EXPORT int ebbtide_shim_drain_1(void);

/* What ebbtide.h looks up by name. */
int ebbtide_shim_drain_1(void) {
    KEEP_ERRNO;
    return !is_behind() || ask_to_wait(ASK_WAIT) == 0;
}
