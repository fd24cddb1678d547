/* Asks a helper process of Ebbtide's for environment variables. Slurm's plugin and the shim share this. */
#ifndef EBBTIDE_HELPER_H
#define EBBTIDE_HELPER_H

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* `attach` has shorter time limits of its own, so this is for a program that is slow to load. */
#define ATTACH_PATIENCE_MS 10000
#define PID_BYTES 24
/* It is set in a job that writes behind. */
#define BEHIND_SETTINGS "EBBTIDE_WRITE_BEHIND"

/* As a grandchild, so that the caller has no child that it does not know of. */
static void start_helper(const char *program, char **arguments, char **environment, int output) {
    const pid_t child = fork();
    if (child == 0) {
        if (fork() == 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) >= 0) {
            setsid();
            execve(program, arguments, environment);
        }
        _exit(0);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
}

/* The caller goes on as a child, and the helper takes its place. So whoever waits for the caller also waits for
 * what the helper has to do after it. */
static void become_helper(const char *program, char **arguments, char *pid, char **environment, int output) {
    const pid_t child = fork();
    if (child <= 0)
        return;
    snprintf(pid, PID_BYTES, "%d", (int)child);
    dup2(output, STDOUT_FILENO);
    execve(program, arguments, environment);
    close(STDOUT_FILENO);
    close(output);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static const char *read_variables(int input, int patience_ms, char *text, size_t size) {
    for (size_t used = 0; used < size;) {
        const int ready = poll(&(struct pollfd){input, POLLIN, 0}, 1, patience_ms);
        if (ready < 0 && errno == EINTR)
            continue;
        if (ready <= 0)
            return "it does not answer";
        const ssize_t more = read(input, text + used, size - used);
        if (more <= 0)
            break;
        used += (size_t)more;
        if (text[used - 1] == '\0' && (used == 1 || text[used - 2] == '\0'))
            return NULL;
    }
    return "it did not answer as Ebbtide does";
}

/* Fills `text` with NAME=value entries, each ended by a zero, and then one more zero. Returns the cause
 * if it could not. With `own_pid`, which is one of the arguments, the helper becomes the caller's parent. */
static const char *ask_helper(const char *program, char **arguments, char *own_pid, char **environment,
                              int patience_ms, char *text, size_t size) {
    int ends[2];
    if (access(program, X_OK) != 0 || pipe2(ends, O_CLOEXEC) != 0)
        return strerror(errno);
    if (own_pid)
        become_helper(program, arguments, own_pid, environment, ends[1]);
    else
        start_helper(program, arguments, environment, ends[1]);
    close(ends[1]);
    const char *cause = read_variables(ends[0], patience_ms, text, size);
    close(ends[0]);
    return cause;
}

#endif
