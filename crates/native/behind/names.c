/* The calls that change names. The drainer either queues the change, or has the call wait for all before it. */
#include "behind.h"

#define CHANGING(kind, flags, mode, first, second, real_call)                                      \
    ANSWER = ask_if_concerned(kind, (int)(flags), mode, first, second);                            \
    return answer.verdict == VERDICT_DIRECT ? real_call : answer.verdict == VERDICT_DONE ? 0 : failing(answer.error)

#define AT(dir, path) ((struct place){dir, path})
#define HERE(path) AT(AT_FDCWD, path)

int behind_renameat2(int dir, const char *path, int to_dir, const char *to, unsigned flags) {
    CHANGING(ASK_RENAME, flags, 0, AT(dir, path), AT(to_dir, to), NEXT(renameat2)(dir, path, to_dir, to, flags));
}

static int behind_renameat(int dir, const char *path, int to_dir, const char *to) {
    CHANGING(ASK_RENAME, 0, 0, AT(dir, path), AT(to_dir, to), NEXT(renameat)(dir, path, to_dir, to));
}

static int behind_rename(const char *path, const char *to) {
    CHANGING(ASK_RENAME, 0, 0, HERE(path), HERE(to), NEXT(rename)(path, to));
}

static int behind_unlinkat(int dir, const char *path, int flags) {
    CHANGING(ASK_REMOVE, flags, 0, AT(dir, path), NOWHERE, NEXT(unlinkat)(dir, path, flags));
}

static int behind_unlink(const char *path) {
    CHANGING(ASK_REMOVE, 0, 0, HERE(path), NOWHERE, NEXT(unlink)(path));
}

static int behind_rmdir(const char *path) {
    CHANGING(ASK_REMOVE, AT_REMOVEDIR, 0, HERE(path), NOWHERE, NEXT(rmdir)(path));
}

static int behind_remove(const char *path) {
    return behind_unlink(path) == 0 ? 0 : errno == EISDIR ? behind_rmdir(path) : -1;
}

int behind_mkdirat(int dir, const char *path, mode_t mode) {
    CHANGING(ASK_MKDIR, 0, mode, AT(dir, path), NOWHERE, NEXT(mkdirat)(dir, path, mode));
}

static int behind_mkdir(const char *path, mode_t mode) {
    CHANGING(ASK_MKDIR, 0, mode, HERE(path), NOWHERE, NEXT(mkdir)(path, mode));
}

static int behind_symlinkat(const char *text, int dir, const char *path) {
    CHANGING(ASK_SYMLINK, 0, 0, AT(dir, path), AT(NO_DESCRIPTOR, text), NEXT(symlinkat)(text, dir, path));
}

static int behind_symlink(const char *text, const char *path) {
    CHANGING(ASK_SYMLINK, 0, 0, HERE(path), AT(NO_DESCRIPTOR, text), NEXT(symlink)(text, path));
}

static int behind_linkat(int from_dir, const char *from, int dir, const char *path, int flags) {
    CHANGING(ASK_FENCE, 0, 0, AT(dir, path), AT(from_dir, from), NEXT(linkat)(from_dir, from, dir, path, flags));
}

static int behind_link(const char *from, const char *path) {
    CHANGING(ASK_FENCE, 0, 0, HERE(path), HERE(from), NEXT(link)(from, path));
}

EXPORT int mknodat(int dir, const char *path, mode_t mode, dev_t device) {
    CHANGING(ASK_FENCE, 0, 0, AT(dir, path), NOWHERE, MORE(mknodat)(dir, path, mode, device));
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device) {
    CHANGING(ASK_FENCE, 0, 0, HERE(path), NOWHERE, MORE(mknod)(path, mode, device));
}

EXPORT int mkfifoat(int dir, const char *path, mode_t mode) {
    CHANGING(ASK_FENCE, 0, 0, AT(dir, path), NOWHERE, MORE(mkfifoat)(dir, path, mode));
}

EXPORT int mkfifo(const char *path, mode_t mode) {
    CHANGING(ASK_FENCE, 0, 0, HERE(path), NOWHERE, MORE(mkfifo)(path, mode));
}

void names_start(void) {
#define X(name) real.name = behind_##name;
    X(rename) X(renameat) X(renameat2) X(unlink) X(unlinkat) X(rmdir) X(remove) X(mkdir) X(mkdirat) X(symlink)
    X(symlinkat) X(link) X(linkat)
#undef X
}
