/* Joins the job that the environment names, once per process. */
#include "tally.h"

#include <sys/mman.h>

struct job *job;

/* The descriptor is closed again at once: programs close or reuse those that they didn't open. */
void *map_shared(const char *path, size_t size, uint64_t magic) {
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOCTTY, 0);
    if (fd < 0)
        return NULL;
    _Atomic uint64_t *shared = MAP_FAILED;
    if (file_facts(fd).size == size)
        shared = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    syscall(SYS_close, fd);
    if (shared == MAP_FAILED)
        return NULL;
    if (LOAD(*shared) == magic)
        return shared;
    munmap(shared, size);
    return NULL;
}

__attribute__((constructor)) static void start(int count, char **arguments) {
    (void)count;
    KEEP_ERRNO;
    real_resolve_all();
    if (is_glibc())
        launchers_arrive(arguments);
    const char *path = getenv("EBBTIDE_JOB");
    struct job *shared = path && is_glibc() ? map_shared(path, sizeof *shared, JOB_MAGIC) : NULL;
    if (!shared)
        return;
    after_fork(files_disown, thread_counters_after_fork);
    stopwatch_calibrate(shared);
    job = shared;
    program_note();
    stdio_start();
    behind_start();
    launchers_start(arguments);
}

/* AddressSanitizer aborts a program in which it is not the first library, unless it is told this. A
 * script that sets ASAN_OPTIONS cannot undo it here. It is called before any constructor. */
EXPORT __attribute__((no_sanitize("address"))) const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
