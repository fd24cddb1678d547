/* Run under `ebbtide run`, times an operation without the shim and with it, in alternating rounds
 * so that both meet the same noise. Prints the two medians, in nanoseconds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 501, CALLS = 4096, BLOCK = 4096 };

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_writes(__typeof__(pwrite) *write_at, int fd) {
    static char block[BLOCK];
    const double start = now_ns();
    for (off_t i = 0; i < CALLS; i++)
        if (write_at(fd, block, BLOCK, i * BLOCK) != BLOCK)
            exit(1);
    return (now_ns() - start) / CALLS;
}

static double time_stats(__typeof__(stat) *look, const char *path) {
    struct stat facts;
    const double start = now_ns();
    for (int i = 0; i < CALLS; i++)
        if (look(path, &facts) != 0)
            exit(1);
    return (now_ns() - start) / CALLS;
}

static double time_command(char **command, char **environment) {
    const double start = now_ns();
    pid_t child;
    int status;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environment) || waitpid(child, &status, 0) < 0 || status)
        exit(1);
    return now_ns() - start;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Usage: costs pwrite|stat FILE, or costs ROUNDS BEFORE COMMAND..., where the shell runs BEFORE untimed. */
int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    void *libc = dlopen("libc.so.6", RTLD_LAZY);
    const int is_call = atoi(argv[1]) == 0, rounds = is_call ? ROUNDS : atoi(argv[1]);
    const int fd = is_call ? open(argv[2], O_WRONLY | O_CREAT, 0600) : -1;
    static char *unloaded[4096];
    for (int from = 0, to = 0; environ[from] && to < 4095; from++)
        if (strncmp(environ[from], "LD_PRELOAD=", 11) != 0)
            unloaded[to++] = environ[from];

    static double times[2][ROUNDS];
    for (int round = 0; round < rounds; round++)
        for (int turn = 0; turn < 2; turn++) {
            const int shimmed = (round + turn) % 2;
            if (!is_call && *argv[2])
                time_command((char *[]){"sh", "-c", argv[2], NULL}, unloaded);
            times[shimmed][round] = !is_call                       ? time_command(argv + 3, shimmed ? environ : unloaded)
                                    : strcmp(argv[1], "stat") == 0 ? time_stats(shimmed ? stat : dlsym(libc, "stat"), argv[2])
                                                                   : time_writes(shimmed ? pwrite : dlsym(libc, "pwrite"), fd);
        }
    qsort(times[0], (size_t)rounds, sizeof(double), ascending);
    qsort(times[1], (size_t)rounds, sizeof(double), ascending);
    printf("%.1f %.1f\n", times[0][rounds / 2], times[1][rounds / 2]);
    return 0;
}
