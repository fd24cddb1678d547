/* Run under `ebbtide run`, times an operation without the shim and with it, in alternating rounds
 * so that both meet the same noise. Prints the two medians, in nanoseconds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static double time_start(char **environment) {
    const double start = now_ns();
    pid_t child;
    if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environment))
        exit(1);
    waitpid(child, NULL, 0);
    return now_ns() - start;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    __typeof__(pwrite) *bare = dlsym(dlopen("libc.so.6", RTLD_LAZY), "pwrite");
    const int fd = open(argv[2], O_WRONLY | O_CREAT, 0600);
    static char *unloaded[4096];
    for (int from = 0, to = 0; environ[from] && to < 4095; from++)
        if (strncmp(environ[from], "LD_PRELOAD=", 11) != 0)
            unloaded[to++] = environ[from];

    static double times[2][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int turn = 0; turn < 2; turn++) {
            const int shimmed = (round + turn) % 2;
            times[shimmed][round] = strcmp(argv[1], "pwrite") == 0
                                        ? time_writes(shimmed ? pwrite : bare, fd)
                                        : time_start(shimmed ? environ : unloaded);
        }
    qsort(times[0], ROUNDS, sizeof(double), ascending);
    qsort(times[1], ROUNDS, sizeof(double), ascending);
    printf("%.1f %.1f\n", times[0][ROUNDS / 2], times[1][ROUNDS / 2]);
    return 0;
}
