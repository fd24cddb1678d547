/* The functions that the wrappers stand in front of: libc's, or the next preload's. */
#ifndef EBBTIDE_REAL_H
#define EBBTIDE_REAL_H

#include <aio.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

int __open_2(const char *path, int flags);
int __openat_2(int dir, const char *path, int flags);
int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);

/* Looked up when the shim starts, since dlsym is not safe in a signal handler or after fork. */
#define EAGER_FUNCTIONS(X)                                                                         \
    X(read) X(write) X(pread) X(pwrite) X(readv) X(writev) X(preadv) X(pwritev) X(preadv2)         \
    X(pwritev2) X(copy_file_range) X(sendfile) X(splice) X(fsync) X(fdatasync) X(sync_file_range)  \
    X(open) X(openat) X(creat) X(__open_2) X(__openat_2) X(close) X(close_range) X(closefrom)      \
    X(dup) X(dup2) X(dup3) X(fcntl) X(sigaction) X(signal) X(sysv_signal) X(pthread_testcancel)  \
    X(sync) X(syncfs) X(lockf)
/* Looked up on first use. None of these is safe in a signal handler anyway. */
#define LAZY_FUNCTIONS(X)                                                                          \
    X(mkstemp) X(mkostemp) X(mkstemps) X(mkostemps) X(fopen) X(freopen) X(fdopen) X(tmpfile)       \
    X(fclose) X(pclose) X(closedir) X(fread) X(fwrite) X(fread_unlocked) X(fwrite_unlocked)        \
    X(aio_read) X(aio_write) X(lio_listio) X(aio_error) X(aio_return) X(aio_suspend) X(popen)

struct real_functions {
#define X(name) __typeof__(name) *name;
    EAGER_FUNCTIONS(X) LAZY_FUNCTIONS(X)
#undef X
};

extern struct real_functions real;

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
