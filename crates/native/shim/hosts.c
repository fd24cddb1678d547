/* Reads from an MPI launcher's options whether it will start ranks on other hosts. */
#include "shim.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

bool is_one_of(const char *word, const char *const *list) {
    for (; *list; list++) {
        const size_t length = strlen(*list);
        if (strncmp(word, *list, length) == 0 && (word[length] == '\0' || word[length] == '='))
            return true;
    }
    return false;
}

/* By its name up to the first dot, count of slots or separator. */
static bool is_this_host(const char *host) {
    struct utsname own = {0};
    uname(&own);
    const size_t length = strcspn(host, ".:, \t\r\n");
    const char *names[] = {"localhost", "127", own.nodename};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (length == strcspn(names[i], ".") && strncmp(host, names[i], length) == 0)
            return true;
    return false;
}

static bool lists_another_host(const char *list, const char *separator) {
    for (; *list; list += strcspn(list, separator)) {
        list += strspn(list, ", \t\r\n");
        if (*list && *list != '#' && !is_this_host(list))
            return true;
    }
    return false;
}

/* A pipe could be read only once, so it is not read. */
static bool names_another_host(const char *path) {
    char text[4 * KIB] = {0};
    struct stat facts;
    if (syscall(SYS_newfstatat, AT_FDCWD, path, &facts, 0) != 0 || !S_ISREG(facts.st_mode))
        return true;
    const int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC, 0);
    syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    return lists_another_host(text, "\n");
}

static bool is_executable(const char *path) {
    struct stat facts;
    return syscall(SYS_newfstatat, AT_FDCWD, path, &facts, 0) == 0 && S_ISREG(facts.st_mode) && (facts.st_mode & 0111);
}

static bool is_program(const char *word) {
    char path[PATH_MAX];
    for (const char *directory = getenv("PATH"); directory && *directory && !strchr(word, '/');) {
        const int length = (int)strcspn(directory, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", length, directory, word) < PATH_MAX && is_executable(path))
            return true;
        directory += length + (directory[length] == ':');
    }
    return is_executable(word);
}

bool leaves_the_host(char **arguments) {
    bool is_given = false, is_programs_own = false;
    for (char **word = arguments; *word; word++) {
        const char *option = *word + (strncmp(*word, "--", 2) == 0), *equals = strchr(*word, '=');
        const bool is_list = is_one_of(option, WORDS("-H", "-host", "-hosts"));
        if (is_programs_own) {
            is_programs_own = strcmp(*word, ":") != 0;
        } else if (is_list || is_one_of(option, WORDS("-f", "-hostfile", "-machinefile"))) {
            const char *value = equals ? equals + 1 : word[1] ? *++word : "";
            if (is_list ? lists_another_host(value, ",") : names_another_host(value))
                return true;
            is_given = true;
        } else if (is_one_of(option, WORDS("-launcher", "-launcher-exec", "-bootstrap", "-bootstrap-exec"))) {
            word += !equals && word[1];
        } else {
            is_programs_own = **word != '-' && is_program(*word);
        }
    }
    const char *nodes = getenv("SLURM_JOB_NUM_NODES");
    return !is_given && nodes && strcmp(nodes, "1") != 0;
}
