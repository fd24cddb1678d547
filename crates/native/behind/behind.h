/* Writing behind: a layer between the shim's wrappers and libc, which only the shim of such a job has.
 *
 * It decides nothing. It picks out the calls that may concern a file which has yet to land, and asks the job's
 * drainer about each. A file that is absorbed is a real one on local storage, so the kernel does all the rest.
 * Like the shim, it is safe in signal handlers and after vfork. */
#ifndef EBBTIDE_BEHIND_H
#define EBBTIDE_BEHIND_H

#include "../shim/tally.h"
#include "shared.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <utime.h>

/* start.c */

extern struct behind *behind;      /* null unless the job writes behind */
extern struct real_functions next; /* what this layer stands in front of */

/* Those that the shim does not wrap. */
#define MORE_FUNCTIONS(X)                                                                          \
    X(lseek) X(mmap) X(fallocate) X(posix_fallocate) X(ioctl) X(readlink) X(readlinkat)            \
    X(realpath) X(getxattr) X(lgetxattr) X(listxattr) X(llistxattr) X(setxattr) X(lsetxattr)       \
    X(removexattr) X(lremovexattr) X(statfs) X(statvfs) X(utime) X(utimes) X(lutimes) X(lchown)    \
    X(euidaccess) X(mknod) X(mknodat) X(mkfifo) X(mkfifoat) X(mkdtemp) X(glob) X(nftw) X(ftw)      \
    X(rewinddir) X(telldir) X(seekdir) X(wait4)

extern struct more_functions {
#define X(name) __typeof__(name) *name;
    MORE_FUNCTIONS(X)
#undef X
} more;

#define FIND(table, name)                                                                          \
    ({                                                                                             \
        if (__builtin_expect(!table.name, 0))                                                      \
            table.name = real_resolve(#name);                                                      \
        table.name;                                                                                \
    })
#define NEXT(name) FIND(next, name)
#define MORE(name) FIND(more, name)

static inline bool is_behind(void) {
    return behind && is_in_job();
}

static inline int failing(int error) {
    errno = error;
    return -1;
}

/* ask.c: the drainer's verdict on a call */

struct place {
    int dir;
    const char *path;
};

#define NOWHERE ((struct place){NO_DESCRIPTOR, ""})

struct answer {
    uint32_t verdict;
    int error;
    int fd, line;  /* what came with it, and the connection, which lasts as long as the answer */
    char path[40]; /* a name for that descriptor */
};

struct answer ask(struct question question, struct place first, struct place second);
/* The same, but with no question where the paths cannot concern the drainer. */
struct answer ask_if_concerned(uint32_t kind, int flags, mode_t mode, struct place first, struct place second);
/* Returns 0, or -1 with errno set. */
int ask_to_wait(uint32_t kind);
void answer_end(struct answer *answer);
/* Ends the answer, and gives its descriptor the number that `open` would have. */
int answer_keep(struct answer *answer, int fd, bool closes_on_exec);
bool is_concerned(uint32_t kind, int flags, struct place place);

#define ANSWER __attribute__((cleanup(answer_end))) struct answer answer

/* The value of `direct`, or of `elsewhere`, which finds the file as `answer.path` or `answer.fd`. */
#define ON_PATH(kind, flags, dir, path, direct, elsewhere)                                         \
    ({                                                                                             \
        ANSWER = ask_if_concerned(kind, (flags) & AT_SYMLINK_NOFOLLOW, 0, (struct place){dir, path}, NOWHERE); \
        answer.verdict == VERDICT_DIRECT   ? (direct)                                              \
        : answer.verdict == VERDICT_FAILED ? failing(answer.error)                                 \
                                           : (elsewhere);                                          \
    })

/* descriptors.c: calls on files that are on local storage */

struct slot *slot_of_inode(uint64_t device, uint64_t inode);
struct slot *slot_of(int fd);
/* Makes the descriptor follow its file if that has been demoted. False, with errno set, if it could not. */
bool follow_if_demoted(int fd);
void descriptors_start(void);

/* opens.c, names.c, looks.c and listings.c */

void opens_start(void);
void names_start(void);
void looks_start(void);
void listings_start(void);
int behind_openat(int dir, const char *path, int flags, ...);
int behind_close(int fd);
int behind_mkdirat(int dir, const char *path, mode_t mode);
int behind_renameat2(int dir, const char *path, int to_dir, const char *to, unsigned flags);
int behind_statx(int dir, const char *path, int flags, unsigned mask, struct statx *facts);

#endif
