/* The functions that the wrappers stand in front of: libc's, or the next preload's. */
#ifndef EBBTIDE_REAL_H
#define EBBTIDE_REAL_H

#include <aio.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

int __open_2(const char *path, int flags);
int __openat_2(int dir, const char *path, int flags);
int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);
int __xstat(int version, const char *path, struct stat *facts);
int __lxstat(int version, const char *path, struct stat *facts);
int __fxstat(int version, int fd, struct stat *facts);
int __fxstatat(int version, int dir, const char *path, struct stat *facts, int flags);

/* Looked up when the shim starts, since dlsym is not safe in a signal handler or after fork. */
#define EAGER_FUNCTIONS(X)                                                                         \
    X(read) X(write) X(pread) X(pwrite) X(readv) X(writev) X(preadv) X(pwritev) X(preadv2)         \
    X(pwritev2) X(copy_file_range) X(sendfile) X(splice) X(fsync) X(fdatasync) X(sync_file_range)  \
    X(open) X(openat) X(creat) X(__open_2) X(__openat_2) X(close) X(close_range) X(closefrom)      \
    X(dup) X(dup2) X(dup3) X(fcntl) X(sigaction) X(signal) X(sysv_signal) X(pthread_testcancel)  \
    X(sync) X(syncfs) X(lockf) X(syscall) X(prctl) X(execve) X(execvpe) X(posix_spawn) X(posix_spawnp)  \
    X(truncate) X(ftruncate) X(stat) X(lstat) X(fstat) X(fstatat) X(statx) X(__xstat) X(__lxstat)  \
    X(__fxstat) X(__fxstatat) X(access) X(faccessat) X(rename) X(renameat) X(renameat2) X(unlink)  \
    X(unlinkat) X(rmdir) X(mkdir) X(mkdirat) X(link) X(linkat) X(symlink) X(symlinkat) X(chmod)    \
    X(fchmod) X(fchmodat) X(chown) X(fchown) X(fchownat) X(futimens) X(utimensat) X(chdir)         \
    X(fchdir) X(remove) X(opendir) X(fdopendir) X(readdir) X(closedir)
/* Looked up on first use. None of these is safe in a signal handler anyway. */
#define LAZY_FUNCTIONS(X)                                                                          \
    X(mkstemp) X(mkostemp) X(mkstemps) X(mkostemps) X(fopen) X(freopen) X(fdopen) X(tmpfile)       \
    X(fclose) X(pclose) X(scandir) X(fread) X(fwrite) X(fread_unlocked) X(fwrite_unlocked)        \
    X(aio_read) X(aio_write) X(lio_listio) X(aio_error) X(aio_return) X(aio_suspend) X(popen)  \
    X(system) X(putenv)

struct real_functions {
#define X(name) __typeof__(name) *name;
    EAGER_FUNCTIONS(X) LAZY_FUNCTIONS(X)
#undef X
};

extern struct real_functions real;

#define SYS_CLOSE_RANGE 436 /* on every architecture */

/* The shim's own system calls go straight to the kernel. Missing arguments are zero. */
long kernel_call(long number, long a, long b, long c, long d, long e, long f);
#define KERNEL_CALL(number, a, b, c, d, e, f, ...)                                                 \
    kernel_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define syscall(...) KERNEL_CALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

void real_resolve_all(void);
/* Never null: a function that is missing fails with ENOSYS. */
void *real_resolve(const char *name);

#define REAL(name)                                                                                 \
    ({                                                                                             \
        if (__builtin_expect(!real.name, 0))                                                       \
            real.name = real_resolve(#name);                                                       \
        real.name;                                                                                 \
    })

#define EXPORT __attribute__((visibility("default")))
/* On 64-bit Linux, the `64` form of a call is the same function under a second name. */
#define ALIAS(alias, name)                                                                         \
    __asm__(".globl " #alias "\n.type " #alias ", %function\n.set " #alias ", " #name)

#endif
