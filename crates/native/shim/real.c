#include "real.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>

#pragma weak dlvsym

/* Allocators read files while they start, before our constructor runs, and dlsym may allocate.
 * Until then, what they call goes straight to the kernel. */

static ssize_t raw_read(int fd, void *data, size_t size) {
    return syscall(SYS_read, fd, data, size);
}

static ssize_t raw_write(int fd, const void *data, size_t size) {
    return syscall(SYS_write, fd, data, size);
}

static ssize_t raw_pread(int fd, void *data, size_t size, off_t offset) {
    return syscall(SYS_pread64, fd, data, size, offset);
}

/* Our wrappers always pass the last argument of these three. */
#define RAW_CALL(last, number, ...)                                                                \
    va_list rest;                                                                                  \
    va_start(rest, last);                                                                          \
    long argument = va_arg(rest, long);                                                            \
    va_end(rest);                                                                                  \
    return (int)syscall(number, __VA_ARGS__, argument)

static int raw_open(const char *path, int flags, ...) {
    RAW_CALL(flags, SYS_openat, AT_FDCWD, path, flags);
}

static int raw_openat(int dir, const char *path, int flags, ...) {
    RAW_CALL(flags, SYS_openat, dir, path, flags);
}

static int raw_fcntl(int fd, int command, ...) {
    RAW_CALL(command, SYS_fcntl, fd, command);
}

static int raw_open_2(const char *path, int flags) {
    return raw_open(path, flags, 0L);
}

static int raw_prctl(int option, long a, long b, long c, long d) {
    return (int)syscall(SYS_prctl, option, a, b, c, d);
}

static int raw_close(int fd) {
    return (int)syscall(SYS_close, fd);
}

/* These two stay in use under a glibc older than 2.34, which lacks them. */
static int raw_close_range(unsigned first, unsigned last, int flags) {
    return (int)syscall(SYS_CLOSE_RANGE, first, last, flags);
}

static void raw_closefrom(int first) {
    if (raw_close_range(first < 0 ? 0 : (unsigned)first, ~0u, 0) != 0)
        for (int fd = first, end = getdtablesize(); fd < end; fd++)
            raw_close(fd);
}

/* glibc has the first four of these from 2.33 on, and offers the next four only before that. */
static int raw_fstatat(int dir, const char *path, struct stat *facts, int flags) {
    return (int)syscall(SYS_newfstatat, dir, path, facts, flags);
}

static int raw_stat(const char *path, struct stat *facts) {
    return raw_fstatat(AT_FDCWD, path, facts, 0);
}

static int raw_lstat(const char *path, struct stat *facts) {
    return raw_fstatat(AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW);
}

static int raw_fstat(int fd, struct stat *facts) {
    return (int)syscall(SYS_fstat, fd, facts);
}

#define ANY_VERSION int version __attribute__((unused))

static int raw_xstat(ANY_VERSION, const char *path, struct stat *facts) {
    return raw_stat(path, facts);
}

static int raw_lxstat(ANY_VERSION, const char *path, struct stat *facts) {
    return raw_lstat(path, facts);
}

static int raw_fxstat(ANY_VERSION, int fd, struct stat *facts) {
    return raw_fstat(fd, facts);
}

static int raw_fxstatat(ANY_VERSION, int dir, const char *path, struct stat *facts, int flags) {
    return raw_fstatat(dir, path, facts, flags);
}

static int raw_statx(int dir, const char *path, int flags, unsigned mask, struct statx *facts) {
    return (int)syscall(SYS_statx, dir, path, flags, mask, facts);
}

static int raw_access(const char *path, int mode) {
    return (int)syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

struct real_functions real = {
    .stat = raw_stat,
    .lstat = raw_lstat,
    .fstat = raw_fstat,
    .fstatat = raw_fstatat,
    .__xstat = raw_xstat,
    .__lxstat = raw_lxstat,
    .__fxstat = raw_fxstat,
    .__fxstatat = raw_fxstatat,
    .statx = raw_statx,
    .access = raw_access,
    .read = raw_read,
    .write = raw_write,
    .pread = raw_pread,
    .open = raw_open,
    .openat = raw_openat,
    .__open_2 = raw_open_2,
    .fcntl = raw_fcntl,
    .close = raw_close,
    .close_range = raw_close_range,
    .closefrom = raw_closefrom,
    /* A variadic call passes whole numbers as a plain one does. */
    .syscall = (void *)kernel_call,
    .prctl = (void *)raw_prctl,
};

static long missing(void) {
    errno = ENOSYS;
    return -1;
}

/* Before glibc 2.36, RTLD_NEXT picks the oldest version. That of lio_listio does not notify for each
 * request, those of posix_spawn hand a file that is no program to the shell, and the others take less. */
static const char *current_version(const char *name) {
    static const char *const versions[][2] = {{"lio_listio", "GLIBC_2.4"},   {"posix_spawn", "GLIBC_2.15"},
                                              {"posix_spawnp", "GLIBC_2.15"}, {"realpath", "GLIBC_2.3"},
                                              {"glob", "GLIBC_2.27"},         {"nftw", "GLIBC_2.3.3"}};
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++)
        if (strcmp(name, versions[i][0]) == 0)
            return versions[i][1];
    return NULL;
}

static void *look_up(const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    const char *version = dlvsym ? current_version(name) : NULL;
    if (found && version && found == dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5"))
        found = dlvsym(RTLD_NEXT, name, version);
    if (!found || version)
        dlerror(); /* the program must not find our error there */
    return found;
}

void *real_resolve(const char *name) {
    int saved = errno;
    void *found = look_up(name);
    if (!found) {
        /* Before glibc 2.34 AIO is in librt, which a plugin may have loaded out of our sight. */
        void *librt = dlopen("librt.so.1", RTLD_LAZY | RTLD_NOLOAD);
        found = librt ? dlsym(librt, name) : NULL;
    }
    errno = saved;
    return found ? found : (void *)missing;
}

void real_resolve_all(void) {
    void *found;
#define X(name)                                                                                    \
    if ((found = look_up(#name)))                                                                  \
        real.name = found;
    EAGER_FUNCTIONS(X)
#undef X
}
