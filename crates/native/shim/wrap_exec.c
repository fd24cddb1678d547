/* The calls that start a program. The loader complains on standard error of a preload that it cannot
 * load, so a program is given the shim only if it can take it. These may run after vfork, and so
 * change nothing but their own stack. */
#include "shim.h"

#include <elf.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

/* Linux reads no more of a script's first line. */
#define FIRST_LINE 256

struct launch {
    const char *path;
    bool searches, spawns;
    char *const *arguments;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static bool is_allowed(const char *path, int mode) {
    return syscall(SYS_faccessat, AT_FDCWD, path, mode) == 0;
}

static bool is_32_bit(const char *path, bool may_be_script) {
    char head[FIRST_LINE + 1] = {0};
    const int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0);
    if (fd < 0)
        return false;
    syscall(SYS_pread64, fd, head, FIRST_LINE, (off_t)0);
    syscall(SYS_close, fd);
    if (may_be_script && memcmp(head, "#!", 2) == 0) {
        char *interpreter = head + 2 + strspn(head + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        return is_32_bit(interpreter, false);
    }
    return memcmp(head, ELFMAG, SELFMAG) == 0 && head[EI_CLASS] == ELFCLASS32;
}

static bool starts_32_bit(const struct launch *launch) {
    if (!launch->searches || strchr(launch->path, '/'))
        return is_allowed(launch->path, X_OK) && is_32_bit(launch->path, true);
    const size_t name_length = strnlen(launch->path, NAME_MAX + 1);
    for (const char *directory = getenv("PATH"); directory && name_length <= NAME_MAX;) {
        const size_t length = smaller(strcspn(directory, ":"), PATH_MAX);
        char path[length + name_length + 2];
        memcpy(path, directory, length);
        path[length] = '/';
        memcpy(path + length + (length > 0), launch->path, name_length + 1);
        if (is_allowed(path, X_OK))
            return is_32_bit(path, true);
        directory = directory[length] ? directory + length + 1 : NULL;
    }
    return false;
}

/* A cleaner may have removed it, or the process may have changed its root or its mounts. */
static bool is_shim_gone(char *preloads) {
    size_t length;
    const char *entry = shim_entry(preloads, &length);
    if (!entry || length >= PATH_MAX)
        return false;
    char path[length + 1];
    memcpy(path, entry, length);
    path[length] = '\0';
    if (is_allowed(path, R_OK))
        return false;
    report_missed(MISSED_SHIM);
    return true;
}

void withhold_the_shim_if_gone(void) {
    KEEP_ERRNO;
    if (is_in_job() && is_shim_gone(getenv("LD_PRELOAD")))
        withhold_the_shim();
}

static bool can_take_the_shim(const struct launch *launch, char *preloads) {
    KEEP_ERRNO;
    size_t length;
    if (!job || !launch->path || !shim_entry(preloads, &length))
        return true;
    if (!is_in_job() || is_shim_gone(preloads))
        return false;
    /* Looking into the file would drop a lock that this process has on it. */
    if (LOAD(takes_locks) || !starts_32_bit(launch))
        return true;
    report_missed(MISSED_32_BIT);
    return false;
}

static int really_launch(const struct launch *it, char *const *environment) {
    if (it->spawns)
        return (it->searches ? REAL(posix_spawnp) : REAL(posix_spawn))(it->pid, it->path, it->actions, it->attributes,
                                                                       it->arguments, environment);
    return (it->searches ? REAL(execvpe) : REAL(execve))(it->path, it->arguments, environment);
}

static int launch(struct launch it, char *const *environment) {
    char **preloads = find_variable(environment, PRELOADS);
    if (!preloads || can_take_the_shim(&it, *preloads + strlen(PRELOADS)))
        return really_launch(&it, environment);
    size_t count = 1;
    while (environment[count - 1])
        count++;
    char *copy[count], others[strlen(*preloads) + 1];
    memcpy(copy, environment, sizeof copy);
    memcpy(others, *preloads, sizeof others);
    remove_shim_entry(others + strlen(PRELOADS));
    copy[preloads - environment] = others;
    return really_launch(&it, copy);
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
    return launch((struct launch){path, .arguments = arguments}, environment);
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const environment[]) {
    return launch((struct launch){name, .searches = true, .arguments = arguments}, environment);
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return launch((struct launch){path, .arguments = arguments}, environ);
}

EXPORT int execvp(const char *name, char *const arguments[]) {
    return launch((struct launch){name, .searches = true, .arguments = arguments}, environ);
}

/* Gathers the arguments from `first` on, up to their null. */
#define LAUNCH_LISTED(path, is_searched, environment)                                              \
    va_list rest;                                                                                  \
    size_t count = 1;                                                                              \
    va_start(rest, first);                                                                         \
    for (const char *word = first; word; word = va_arg(rest, char *))                              \
        count++;                                                                                   \
    va_end(rest);                                                                                  \
    char *arguments[count];                                                                        \
    va_start(rest, first);                                                                         \
    for (size_t i = 0; i < count; i++)                                                             \
        arguments[i] = i ? va_arg(rest, char *) : (char *)first;                                   \
    char *const *given = environment;                                                              \
    va_end(rest);                                                                                  \
    return launch((struct launch){path, .searches = is_searched, .arguments = arguments}, given)

EXPORT int execl(const char *path, const char *first, ...) {
    LAUNCH_LISTED(path, false, environ);
}

EXPORT int execlp(const char *name, const char *first, ...) {
    LAUNCH_LISTED(name, true, environ);
}

EXPORT int execle(const char *path, const char *first, ...) {
    LAUNCH_LISTED(path, false, va_arg(rest, char *const *));
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    return launch((struct launch){path, false, true, arguments, pid, actions, attributes}, environment);
}

EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    return launch((struct launch){name, true, true, arguments, pid, actions, attributes}, environment);
}

EXPORT int system(const char *command) {
    withhold_the_shim_if_gone();
    return REAL(system)(command);
}
