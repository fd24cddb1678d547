/* The calls that make or end a descriptor, which keep the table in files.c true. */
#include "tally.h"

#include <stdarg.h>
#include <stdio_ext.h>

/* A call that empties a file comes before or after a split write, as it would for a whole one. */
#define TRUNCATING(does, dir, path, real_call)                                                     \
    ({                                                                                             \
        const bool has_claim = (does) && range_claim_for_truncation(dir, path);                    \
        const __auto_type result = real_call;                                                      \
        if (has_claim)                                                                             \
            range_release();                                                                       \
        result;                                                                                    \
    })

EXPORT int truncate(const char *path, off_t size) {
    return TRUNCATING(true, AT_FDCWD, path, TALLIED(CALL_CHANGE, AT_FDCWD, path, REAL(truncate)(path, size)));
}

EXPORT int ftruncate(int fd, off_t size) {
    return TRUNCATING(true, fd, NULL, TALLIED_ON(fd, CALL_CHANGE, REAL(ftruncate)(fd, size)));
}

static int opened(int fd, uint64_t started, int flags, int dir, const char *path) {
    const unsigned kind = flags & (O_CREAT | O_TRUNC) ? CALL_OPEN_NEW : CALL_OPEN;
    const uint32_t epoch = started ? atomic_load(&job->epoch) : 0;
    const unsigned home = tally_path(kind, started, fd < 0, dir, path, flags & O_DIRECTORY);
    file_opened(fd);
    if (started)
        file_set_home(fd, home);
    /* A file that has just been made, and not through a link, is where its directory is. */
    if ((flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL) && file_entry(fd))
        STORE(files[fd].home_epoch, (uint16_t)epoch);
    return fd;
}

#define OPENING(flags, dir, path, real_call)                                                       \
    return TRUNCATING((flags) & O_TRUNC, dir, path, ({                                             \
                          const uint64_t started = stopwatch_start();                              \
                          opened(real_call, started, flags, dir, path);                            \
                      }))

EXPORT int open(const char *path, int flags, ...) {
    VARIADIC(flags);
    OPENING(flags, AT_FDCWD, path, real.open(path, flags, argument));
}

EXPORT int openat(int dir, const char *path, int flags, ...) {
    VARIADIC(flags);
    OPENING(flags, dir, path, real.openat(dir, path, flags, argument));
}

EXPORT int __open_2(const char *path, int flags) {
    OPENING(flags, AT_FDCWD, path, real.__open_2(path, flags));
}

EXPORT int __openat_2(int dir, const char *path, int flags) {
    OPENING(flags, dir, path, REAL(__openat_2)(dir, path, flags));
}

EXPORT int creat(const char *path, mode_t mode) {
    OPENING(O_TRUNC, AT_FDCWD, path, REAL(creat)(path, mode));
}

EXPORT int mkstemp(char *pattern) {
    OPENING(O_CREAT, AT_FDCWD, pattern, REAL(mkstemp)(pattern));
}

EXPORT int mkostemp(char *pattern, int flags) {
    OPENING(O_CREAT, AT_FDCWD, pattern, REAL(mkostemp)(pattern, flags));
}

EXPORT int mkstemps(char *pattern, int suffix) {
    OPENING(O_CREAT, AT_FDCWD, pattern, REAL(mkstemps)(pattern, suffix));
}

EXPORT int mkostemps(char *pattern, int suffix, int flags) {
    OPENING(O_CREAT, AT_FDCWD, pattern, REAL(mkostemps)(pattern, suffix, flags));
}

EXPORT int dup(int from) {
    return file_duplicated(from, REAL(dup)(from));
}

/* These two close `to`, and drop any error of that. */
#define REPLACING(real_call)                                                                       \
    const struct wait wait = from != to ? wait_begin_close(to) : (struct wait){0};                 \
    descriptor_close_begin(to);                                                                    \
    const int result = real_call;                                                                  \
    descriptor_close_end(to);                                                                      \
    wait_end(wait);                                                                                \
    return file_duplicated(from, result)

EXPORT int dup2(int from, int to) {
    REPLACING(REAL(dup2)(from, to));
}

EXPORT int dup3(int from, int to, int flags) {
    REPLACING(REAL(dup3)(from, to, flags));
}

EXPORT int fcntl(int fd, int command, ...) {
    VARIADIC(command);
    if (command == F_SETLK || command == F_SETLKW)
        probe_before_lock();
    int result = real.fcntl(fd, command, argument);
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? file_duplicated(fd, result) : result;
}

EXPORT int lockf(int fd, int command, off_t size) {
    probe_before_lock();
    return REAL(lockf)(fd, command, size);
}

/* The entry goes after the call too, in case another thread used the descriptor meanwhile. */
#define CLOSING(fd, is_tallied, real_call)                                                         \
    const int closing = fd;                                                                        \
    const unsigned home = (is_tallied) ? known_home(closing) : ELSEWHERE;                          \
    descriptor_close_begin(closing);                                                               \
    struct wait wait = wait_begin_close(closing);                                                  \
    file_forget((unsigned)closing, (unsigned)closing);                                             \
    const uint64_t started = home < TARGETS ? stopwatch_start() : 0;                               \
    const __auto_type result = real_call;                                                          \
    if (started)                                                                                   \
        tally_wait(home, CALL_CLOSE, stopwatch_stop(started), NO_DESCRIPTOR, &wait);               \
    file_forget((unsigned)closing, (unsigned)closing);                                             \
    descriptor_close_end(closing)

EXPORT int close(int fd) {
    CLOSING(fd, true, real.close(fd));
    return wait_result(wait, result);
}

long close_by_number(int fd) {
    CLOSING(fd, true, (int)(real.syscall)(SYS_close, fd));
    return wait_result(wait, result);
}

EXPORT int close_range(unsigned first, unsigned last, int flags) {
    int result = real.close_range(first, last, flags);
    file_forget(first, last);
    return result;
}

EXPORT void closefrom(int first) {
    real.closefrom(first);
    file_forget(first < 0 ? 0 : (unsigned)first, ~0u);
}

/* libc opens and closes the descriptors of streams and directories out of our sight. */

static int descriptor_of(FILE *stream) {
    KEEP_ERRNO;
    return stream ? fileno(stream) : -1;
}

static int descriptor_of_directory(DIR *directory) {
    return directory ? dirfd(directory) : -1;
}

static FILE *stream_opened(FILE *stream, uint64_t started, const char *path, const char *mode) {
    opened(descriptor_of(stream), started, *mode == 'r' ? 0 : O_CREAT, AT_FDCWD, path);
    return stream;
}

EXPORT FILE *fopen(const char *path, const char *mode) {
    return TRUNCATING(*mode == 'w', AT_FDCWD, path, ({
                          const uint64_t started = stopwatch_start();
                          stream_opened(REAL(fopen)(path, mode), started, path, mode);
                      }));
}

EXPORT FILE *tmpfile(void) {
    const uint64_t started = stopwatch_start();
    return stream_opened(REAL(tmpfile)(), started, P_tmpdir "/", "w");
}

EXPORT FILE *fdopen(int fd, const char *mode) {
    file_duplicated(fd, fd);
    return REAL(fdopen)(fd, mode);
}

/* freopen drops any error of closing. */
EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream) {
    CLOSING(descriptor_of(stream), true, REAL(freopen)(path, mode, stream));
    wait_end(wait);
    return stream_opened(result, path ? stopwatch_start() : 0, path, mode);
}

/* A large buffer is written out first, so that the wait covers it. */
EXPORT int fclose(FILE *stream) {
    const bool has_failed = is_in_job() && stream && __fpending(stream) >= SMALL_CALL && fflush(stream) != 0;
    CLOSING(descriptor_of(stream), true, REAL(fclose)(stream));
    return wait_result(wait, has_failed ? EOF : result);
}

EXPORT int pclose(FILE *stream) {
    CLOSING(descriptor_of(stream), false, REAL(pclose)(stream));
    wait_end(wait);
    return result;
}

/* A listing counts as one call, with its end. */
EXPORT int closedir(DIR *directory) {
    CLOSING(descriptor_of_directory(directory), false, REAL(closedir)(directory));
    wait_end(wait);
    return result;
}

ALIAS(truncate64, truncate);
ALIAS(ftruncate64, ftruncate);
ALIAS(open64, open);
ALIAS(openat64, openat);
ALIAS(__open64_2, __open_2);
ALIAS(__openat64_2, __openat_2);
ALIAS(creat64, creat);
ALIAS(mkstemp64, mkstemp);
ALIAS(mkostemp64, mkostemp);
ALIAS(mkstemps64, mkstemps);
ALIAS(mkostemps64, mkostemps);
ALIAS(fcntl64, fcntl);
ALIAS(lockf64, lockf);
ALIAS(fopen64, fopen);
ALIAS(tmpfile64, tmpfile);
ALIAS(freopen64, freopen);
