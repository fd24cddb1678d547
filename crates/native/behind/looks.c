/* The calls that look at a file, or change its attributes, by its name. They are made on the file that the job
 * has under that name, wherever it is. */
#include "behind.h"

#include <sys/sysmacros.h>

#define NOFOLLOW AT_SYMLINK_NOFOLLOW
#define LOOK(flags, direct, elsewhere) ON_PATH(ASK_LOOK, flags, AT_FDCWD, path, direct, elsewhere)
#define CHANGE(flags, direct, elsewhere) ON_PATH(ASK_CHANGE, flags, AT_FDCWD, path, direct, elsewhere)
/* For a call that would show where the file is, or that cannot be made on another. */
#define SETTLED(real_call) ON_PATH(ASK_SETTLE, 0, AT_FDCWD, path, real_call, -1)

/* A file shows the same device and inode before it has landed as after. */
static int disguised(int result, struct stat *facts) {
    const struct slot *slot = result == 0 ? slot_of_inode(facts->st_dev, facts->st_ino) : NULL;
    if (slot) {
        facts->st_dev = LOAD(slot->shown_device);
        facts->st_ino = LOAD(slot->shown_inode);
    }
    return result;
}

#define STAT(flags, dir, direct)                                                                   \
    if (path && !*path && !follow_if_demoted(dir))                                                 \
        return -1;                                                                                 \
    return disguised(ON_PATH(ASK_LOOK, flags, dir, path, direct, (int)syscall(SYS_fstat, answer.fd, facts)), facts)

static int behind_stat(const char *path, struct stat *facts) {
    STAT(0, AT_FDCWD, next.stat(path, facts));
}

static int behind_lstat(const char *path, struct stat *facts) {
    STAT(NOFOLLOW, AT_FDCWD, next.lstat(path, facts));
}

static int behind_fstatat(int dir, const char *path, struct stat *facts, int flags) {
    STAT(flags, dir, next.fstatat(dir, path, facts, flags));
}

static int behind_fstat(int fd, struct stat *facts) {
    return follow_if_demoted(fd) ? disguised(next.fstat(fd, facts), facts) : -1;
}

static int behind___xstat(int version, const char *path, struct stat *facts) {
    STAT(0, AT_FDCWD, next.__xstat(version, path, facts));
}

static int behind___lxstat(int version, const char *path, struct stat *facts) {
    STAT(NOFOLLOW, AT_FDCWD, next.__lxstat(version, path, facts));
}

static int behind___fxstatat(int version, int dir, const char *path, struct stat *facts, int flags) {
    STAT(flags, dir, next.__fxstatat(version, dir, path, facts, flags));
}

static int behind___fxstat(int version, int fd, struct stat *facts) {
    return follow_if_demoted(fd) ? disguised(next.__fxstat(version, fd, facts), facts) : -1;
}

int behind_statx(int dir, const char *path, int flags, unsigned mask, struct statx *facts) {
    if (path && !*path && !follow_if_demoted(dir))
        return -1;
    const int result = ON_PATH(ASK_LOOK, flags, dir, path, next.statx(dir, path, flags, mask, facts),
                               next.statx(answer.fd, "", flags | AT_EMPTY_PATH, mask, facts));
    const struct slot *slot =
        result == 0 ? slot_of_inode(makedev(facts->stx_dev_major, facts->stx_dev_minor), facts->stx_ino) : NULL;
    if (slot) {
        facts->stx_dev_major = major(LOAD(slot->shown_device));
        facts->stx_dev_minor = minor(LOAD(slot->shown_device));
        facts->stx_ino = LOAD(slot->shown_inode);
    }
    return result;
}

static int behind_access(const char *path, int mode) {
    return LOOK(0, next.access(path, mode), next.access(answer.path, mode));
}

static int behind_faccessat(int dir, const char *path, int mode, int flags) {
    return ON_PATH(ASK_LOOK, flags, dir, path, NEXT(faccessat)(dir, path, mode, flags),
                   NEXT(faccessat)(AT_FDCWD, answer.path, mode, flags & ~NOFOLLOW));
}

EXPORT int euidaccess(const char *path, int mode) {
    return LOOK(0, MORE(euidaccess)(path, mode), MORE(euidaccess)(answer.path, mode));
}

/* Asked through a descriptor, Linux says that a file which is no link does not exist. */
static ssize_t text_of_link(int fd, char *text, size_t size) {
    const ssize_t result = syscall(SYS_readlinkat, fd, "", text, size);
    return result < 0 && errno == ENOENT ? failing(EINVAL) : result;
}

EXPORT ssize_t readlink(const char *path, char *text, size_t size) {
    return LOOK(NOFOLLOW, more.readlink(path, text, size), text_of_link(answer.fd, text, size));
}

EXPORT ssize_t readlinkat(int dir, const char *path, char *text, size_t size) {
    return ON_PATH(ASK_LOOK, NOFOLLOW, dir, path, MORE(readlinkat)(dir, path, text, size), text_of_link(answer.fd, text, size));
}

#define ATTRIBUTES(type, name, how, parameters, ...)                                               \
    EXPORT type name parameters {                                                                  \
        return how(0, MORE(name)(path, __VA_ARGS__), MORE(name)(answer.path, __VA_ARGS__));        \
    }                                                                                              \
    EXPORT type l##name parameters {                                                               \
        return how(NOFOLLOW, MORE(l##name)(path, __VA_ARGS__), MORE(name)(answer.path, __VA_ARGS__)); \
    }

ATTRIBUTES(ssize_t, getxattr, LOOK, (const char *path, const char *name, void *value, size_t size), name, value, size)
ATTRIBUTES(ssize_t, listxattr, LOOK, (const char *path, char *list, size_t size), list, size)
ATTRIBUTES(int, setxattr, CHANGE, (const char *path, const char *name, const void *value, size_t size, int flags), name,
           value, size, flags)
ATTRIBUTES(int, removexattr, CHANGE, (const char *path, const char *name), name)
ATTRIBUTES(int, utimes, CHANGE, (const char *path, const struct timeval times[2]), times)

EXPORT int utime(const char *path, const struct utimbuf *times) {
    return CHANGE(0, MORE(utime)(path, times), MORE(utime)(answer.path, times));
}

static int behind_utimensat(int dir, const char *path, const struct timespec times[2], int flags) {
    return ON_PATH(ASK_CHANGE, flags, dir, path, NEXT(utimensat)(dir, path, times, flags),
                   NEXT(utimensat)(AT_FDCWD, answer.path, times, flags & ~NOFOLLOW));
}

static int behind_chmod(const char *path, mode_t mode) {
    return CHANGE(0, NEXT(chmod)(path, mode), NEXT(chmod)(answer.path, mode));
}

EXPORT int lchmod(const char *path, mode_t mode) {
    return REAL(fchmodat)(AT_FDCWD, path, mode, NOFOLLOW);
}

static int behind_fchmodat(int dir, const char *path, mode_t mode, int flags) {
    return ON_PATH(ASK_CHANGE, flags, dir, path, NEXT(fchmodat)(dir, path, mode, flags), NEXT(chmod)(answer.path, mode));
}

static int behind_chown(const char *path, uid_t user, gid_t group) {
    return CHANGE(0, NEXT(chown)(path, user, group), NEXT(chown)(answer.path, user, group));
}

EXPORT int lchown(const char *path, uid_t user, gid_t group) {
    return CHANGE(NOFOLLOW, MORE(lchown)(path, user, group), NEXT(chown)(answer.path, user, group));
}

static int behind_fchownat(int dir, const char *path, uid_t user, gid_t group, int flags) {
    return ON_PATH(ASK_CHANGE, flags, dir, path, NEXT(fchownat)(dir, path, user, group, flags),
                   NEXT(chown)(answer.path, user, group));
}

/* A file that is on local storage counts as on the file system of its directory. */
#define OF_FILE_SYSTEM(name)                                                                       \
    EXPORT int name(const char *path, struct name *facts) {                                        \
        return LOOK(0, MORE(name)(path, facts), ({                                                 \
            const char *slash = slot_of(answer.fd) ? strrchr(path, '/') : NULL;                    \
            const size_t length = slash ? (size_t)(slash - path + 1) : 0;                          \
            char above[length + 2];                                                                \
            strcpy(mempcpy(above, path, length), ".");                                             \
            slot_of(answer.fd) ? name(above, facts) : MORE(name)(answer.path, facts);              \
        }));                                                                                       \
    }

OF_FILE_SYSTEM(statfs)
OF_FILE_SYSTEM(statvfs)

static int behind_chdir(const char *path) {
    return SETTLED(NEXT(chdir)(path));
}

EXPORT char *realpath(const char *path, char *resolved) {
    return SETTLED(0) == 0 ? MORE(realpath)(path, resolved) : NULL;
}

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t room);

char *__realpath_chk(const char *path, char *resolved, size_t room) {
    if (room < PATH_MAX)
        abort();
    return realpath(path, resolved);
}

static int behind_execve(const char *path, char *const arguments[], char *const environment[]) {
    return SETTLED(0) == 0 ? NEXT(execve)(path, arguments, environment) : -1;
}

static int behind_execvpe(const char *path, char *const arguments[], char *const environment[]) {
    return SETTLED(0) == 0 ? NEXT(execvpe)(path, arguments, environment) : -1;
}

#define SPAWNING(name)                                                                             \
    static int behind_##name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
                             const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) { \
        SETTLED(0);                                                                                \
        return NEXT(name)(pid, path, actions, attributes, arguments, environment);                 \
    }

SPAWNING(posix_spawn)
SPAWNING(posix_spawnp)

void looks_start(void) {
#define X(name) real.name = behind_##name;
    X(stat) X(lstat) X(fstat) X(fstatat) X(statx) X(__xstat) X(__lxstat) X(__fxstat) X(__fxstatat) X(access)
    X(faccessat) X(utimensat) X(chmod) X(fchmodat) X(chown) X(fchownat) X(chdir) X(execve) X(execvpe)
    X(posix_spawn) X(posix_spawnp)
#undef X
}

ALIAS(eaccess, euidaccess);
ALIAS(statfs64, statfs);
ALIAS(statvfs64, statvfs);
