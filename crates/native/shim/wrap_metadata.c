/* The calls that look at files, list, make, change, rename or remove them. They are only counted. */
#include "tally.h"

#define AT(kind, name, ...) return TALLIED(kind, dir, path, REAL(name)(__VA_ARGS__))
#define PLAIN(kind, name, ...) return TALLIED(kind, AT_FDCWD, path, REAL(name)(__VA_ARGS__))
#define OPEN(kind, name, ...) return TALLIED_ON(fd, kind, REAL(name)(__VA_ARGS__))

EXPORT int stat(const char *path, struct stat *facts) {
    PLAIN(CALL_STAT, stat, path, facts);
}

EXPORT int lstat(const char *path, struct stat *facts) {
    PLAIN(CALL_STAT, lstat, path, facts);
}

EXPORT int fstat(int fd, struct stat *facts) {
    OPEN(CALL_STAT, fstat, fd, facts);
}

EXPORT int fstatat(int dir, const char *path, struct stat *facts, int flags) {
    AT(CALL_STAT, fstatat, dir, path, facts, flags);
}

EXPORT int statx(int dir, const char *path, int flags, unsigned mask, struct statx *facts) {
    AT(CALL_STAT, statx, dir, path, flags, mask, facts);
}

/* Programs that were built against a glibc before 2.33 call these four in their place. */

EXPORT int __xstat(int version, const char *path, struct stat *facts) {
    PLAIN(CALL_STAT, __xstat, version, path, facts);
}

EXPORT int __lxstat(int version, const char *path, struct stat *facts) {
    PLAIN(CALL_STAT, __lxstat, version, path, facts);
}

EXPORT int __fxstat(int version, int fd, struct stat *facts) {
    OPEN(CALL_STAT, __fxstat, version, fd, facts);
}

EXPORT int __fxstatat(int version, int dir, const char *path, struct stat *facts, int flags) {
    AT(CALL_STAT, __fxstatat, version, dir, path, facts, flags);
}

EXPORT int access(const char *path, int mode) {
    PLAIN(CALL_STAT, access, path, mode);
}

EXPORT int faccessat(int dir, const char *path, int mode, int flags) {
    AT(CALL_STAT, faccessat, dir, path, mode, flags);
}

EXPORT DIR *opendir(const char *path) {
    const uint64_t started = stopwatch_start();
    DIR *directory = REAL(opendir)(path);
    const unsigned home = tally_path(CALL_LIST, started, !directory, AT_FDCWD, path, true);
    if (directory && started) {
        const int fd = dirfd(directory);
        file_forget((unsigned)fd, (unsigned)fd);
        file_set_home(fd, home);
    }
    return directory;
}

EXPORT DIR *fdopendir(int fd) {
    OPEN(CALL_LIST, fdopendir, fd);
}

/* Most of these only take an entry from a buffer. The rest are the work of the listing. */
EXPORT struct dirent *readdir(DIR *directory) {
    const uint64_t started = stopwatch_start();
    struct dirent *entry = REAL(readdir)(directory);
    if (started && ticks() - started >= tick_scale.slow_from)
        tally_time(known_home(dirfd(directory)), CALL_LIST, stopwatch_stop(started));
    return entry;
}

EXPORT int scandir(const char *path, struct dirent ***list, int (*select)(const struct dirent *),
                   int (*compare)(const struct dirent **, const struct dirent **)) {
    const uint64_t started = stopwatch_start();
    const int count = REAL(scandir)(path, list, select, compare);
    tally_path(CALL_LIST, started, count < 0, AT_FDCWD, path, true);
    return count;
}

EXPORT int rename(const char *path, const char *to) {
    PLAIN(CALL_RENAME, rename, path, to);
}

EXPORT int renameat(int dir, const char *path, int to_dir, const char *to) {
    AT(CALL_RENAME, renameat, dir, path, to_dir, to);
}

EXPORT int renameat2(int dir, const char *path, int to_dir, const char *to, unsigned flags) {
    AT(CALL_RENAME, renameat2, dir, path, to_dir, to, flags);
}

EXPORT int unlink(const char *path) {
    PLAIN(CALL_REMOVE, unlink, path);
}

EXPORT int unlinkat(int dir, const char *path, int flags) {
    AT(CALL_REMOVE, unlinkat, dir, path, flags);
}

EXPORT int rmdir(const char *path) {
    PLAIN(CALL_REMOVE, rmdir, path);
}

EXPORT int remove(const char *path) {
    PLAIN(CALL_REMOVE, remove, path);
}

EXPORT int mkdir(const char *path, mode_t mode) {
    PLAIN(CALL_CREATE, mkdir, path, mode);
}

EXPORT int mkdirat(int dir, const char *path, mode_t mode) {
    AT(CALL_CREATE, mkdirat, dir, path, mode);
}

EXPORT int link(const char *from, const char *path) {
    PLAIN(CALL_CREATE, link, from, path);
}

EXPORT int linkat(int from_dir, const char *from, int dir, const char *path, int flags) {
    AT(CALL_CREATE, linkat, from_dir, from, dir, path, flags);
}

EXPORT int symlink(const char *text, const char *path) {
    PLAIN(CALL_CREATE, symlink, text, path);
}

EXPORT int symlinkat(const char *text, int dir, const char *path) {
    AT(CALL_CREATE, symlinkat, text, dir, path);
}

EXPORT int chmod(const char *path, mode_t mode) {
    PLAIN(CALL_CHANGE, chmod, path, mode);
}

EXPORT int fchmod(int fd, mode_t mode) {
    OPEN(CALL_CHANGE, fchmod, fd, mode);
}

EXPORT int fchmodat(int dir, const char *path, mode_t mode, int flags) {
    AT(CALL_CHANGE, fchmodat, dir, path, mode, flags);
}

EXPORT int chown(const char *path, uid_t user, gid_t group) {
    PLAIN(CALL_CHANGE, chown, path, user, group);
}

EXPORT int fchown(int fd, uid_t user, gid_t group) {
    OPEN(CALL_CHANGE, fchown, fd, user, group);
}

EXPORT int fchownat(int dir, const char *path, uid_t user, gid_t group, int flags) {
    AT(CALL_CHANGE, fchownat, dir, path, user, group, flags);
}

EXPORT int futimens(int fd, const struct timespec times[2]) {
    OPEN(CALL_CHANGE, futimens, fd, times);
}

/* Told to omit both times, the kernel succeeds without reading the path. */
EXPORT int utimensat(int dir, const char *path, const struct timespec times[2], int flags) {
    if (times && is_in_job() && !is_readable(path, 1))
        return REAL(utimensat)(dir, path, times, flags);
    AT(CALL_CHANGE, utimensat, dir, path, times, flags);
}

static int moved(int result) {
    STORE(working_directory, 0);
    return result;
}

EXPORT int chdir(const char *path) {
    return moved(REAL(chdir)(path));
}

EXPORT int fchdir(int fd) {
    return moved(REAL(fchdir)(fd));
}

ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(fstat64, fstat);
ALIAS(fstatat64, fstatat);
ALIAS(__xstat64, __xstat);
ALIAS(__lxstat64, __lxstat);
ALIAS(__fxstat64, __fxstat);
ALIAS(__fxstatat64, __fxstatat);
ALIAS(readdir64, readdir);
ALIAS(scandir64, scandir);
