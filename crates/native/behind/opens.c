/* The calls that open a file, or make one under a name of their own choosing. */
#include "behind.h"

#define TEMPLATE "XXXXXX"
#define NAME_TRIES 100

/* Returns false if the program's own call is to be made. */
static bool open_behind(int dir, const char *path, int flags, mode_t mode, int *fd) {
    ANSWER = ask_if_concerned(ASK_OPEN, flags, mode, (struct place){dir, path}, NOWHERE);
    if (answer.verdict == VERDICT_DIRECT)
        return false;
    const int opened = answer.verdict == VERDICT_OPENED ? answer.fd
                       : answer.verdict == VERDICT_ELSEWHERE
                           ? (int)syscall(SYS_openat, AT_FDCWD, answer.path, flags & ~O_NOFOLLOW, mode)
                           : failing(answer.error);
    *fd = answer_keep(&answer, opened, flags & O_CLOEXEC);
    file_forget((unsigned)*fd, (unsigned)*fd);
    struct slot *slot = slot_of(*fd);
    has_opened_locally |= slot != NULL;
    if (slot && counts_stream_calls) /* so the writes of stdio cannot be seen */
        STORE(slot->is_fixed, true);
    return true;
}

#define OPENING(dir, flags, mode, real_call)                                                       \
    int fd;                                                                                        \
    return open_behind(dir, path, flags, (mode_t)(mode), &fd) ? fd : real_call

int behind_openat(int dir, const char *path, int flags, ...) {
    VARIADIC(flags);
    OPENING(dir, flags, argument, next.openat(dir, path, flags, argument));
}

static int behind_open(const char *path, int flags, ...) {
    VARIADIC(flags);
    OPENING(AT_FDCWD, flags, argument, next.open(path, flags, argument));
}

static int behind___open_2(const char *path, int flags) {
    OPENING(AT_FDCWD, flags, 0, next.__open_2(path, flags));
}

static int behind___openat_2(int dir, const char *path, int flags) {
    OPENING(dir, flags, 0, NEXT(__openat_2)(dir, path, flags));
}

static int behind_creat(const char *path, mode_t mode) {
    OPENING(AT_FDCWD, O_WRONLY | O_CREAT | O_TRUNC, mode, NEXT(creat)(path, mode));
}

static int behind_truncate(const char *path, off_t size) {
    int fd;
    if (size < 0 || !open_behind(AT_FDCWD, path, O_WRONLY | O_NONBLOCK | O_CLOEXEC, 0, &fd))
        return NEXT(truncate)(path, size);
    const int result = fd < 0 ? -1 : real.ftruncate(fd, size), error = errno;
    return fd < 0 || behind_close(fd) != 0 ? -1 : (errno = error, result);
}

static int flags_of(const char *mode) {
    const size_t length = strcspn(mode, ",");
    const int access = memchr(mode, '+', length) ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    return access | (*mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT | O_APPEND : 0) |
           (memchr(mode, 'x', length) ? O_EXCL : 0) | (memchr(mode, 'e', length) ? O_CLOEXEC : 0);
}

static FILE *behind_fopen(const char *path, const char *mode) {
    int fd;
    if (!*mode || !strchr("rwa", *mode) || !open_behind(AT_FDCWD, path, flags_of(mode), 0666, &fd))
        return NEXT(fopen)(path, mode);
    if (fd >= 0 && *mode == 'a' && !strchr(mode, '+'))
        syscall(SYS_lseek, fd, (off_t)0, SEEK_END);
    FILE *stream = fd < 0 ? NULL : NEXT(fdopen)(fd, mode);
    KEEP_ERRNO;
    if (fd >= 0 && !stream)
        behind_close(fd);
    return stream;
}

static FILE *behind_freopen(const char *path, const char *mode, FILE *stream) {
    int fd;
    if (!*mode || !strchr("rwa", *mode) || !open_behind(AT_FDCWD, path, flags_of(mode) | O_CLOEXEC, 0666, &fd))
        return NEXT(freopen)(path, mode, stream);
    char name[40] = "", plain[] = {*mode, strchr(mode, '+') ? '+' : 'b', strchr(mode, 'e') ? 'e' : '\0', '\0'};
    const int error = errno;
    if (fd >= 0)
        descriptor_name(fd, name);
    stream = NEXT(freopen)(name, plain, stream);
    if (fd < 0)
        return errno = error, stream;
    KEEP_ERRNO;
    syscall(SYS_close, fd);
    return stream;
}

/* The place for the random letters, if the drainer is concerned. Otherwise libc's own call does. */
static char *letters_of(char *pattern, int suffix) {
    const size_t length = strlen(pattern), after = strlen(TEMPLATE) + (size_t)suffix;
    const bool is_sound = suffix >= 0 && length >= after && !memcmp(pattern + length - after, TEMPLATE, strlen(TEMPLATE));
    return is_sound && is_concerned(ASK_OPEN, O_RDWR | O_CREAT, (struct place){AT_FDCWD, pattern}) ? pattern + length - after : NULL;
}

static int make_unique(char *pattern, char *letters, int flags) {
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    int result = -1;
    for (int tries = 0; tries < NAME_TRIES && result < 0 && (!tries || errno == EEXIST); tries++) {
        uint64_t random = now_ns();
        syscall(SYS_getrandom, &random, sizeof random, 0);
        for (size_t i = 0; i < strlen(TEMPLATE); i++, random /= sizeof alphabet - 1)
            letters[i] = alphabet[random % (sizeof alphabet - 1)];
        result = flags == O_DIRECTORY ? behind_mkdirat(AT_FDCWD, pattern, 0700)
                                      : behind_openat(AT_FDCWD, pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600L);
    }
    return result;
}

static int behind_mkostemps(char *pattern, int suffix, int flags) {
    char *letters = letters_of(pattern, suffix);
    return letters ? make_unique(pattern, letters, flags) : NEXT(mkostemps)(pattern, suffix, flags);
}

static int behind_mkstemps(char *pattern, int suffix) {
    return behind_mkostemps(pattern, suffix, 0);
}

static int behind_mkostemp(char *pattern, int flags) {
    return behind_mkostemps(pattern, 0, flags);
}

static int behind_mkstemp(char *pattern) {
    return behind_mkostemps(pattern, 0, 0);
}

EXPORT char *mkdtemp(char *pattern) {
    char *letters = letters_of(pattern, 0);
    return !letters ? MORE(mkdtemp)(pattern) : make_unique(pattern, letters, O_DIRECTORY) == 0 ? pattern : NULL;
}

void opens_start(void) {
#define X(name) real.name = behind_##name;
    X(open) X(openat) X(__open_2) X(__openat_2) X(creat) X(truncate) X(fopen) X(freopen) X(mkstemp) X(mkostemp)
    X(mkstemps) X(mkostemps)
#undef X
}
