/* Programs that start others where the shim's file may not be: on another node, or in a sealed
 * container. The loader would complain there in every process, so they are kept from passing it on,
 * and the agent says what to type instead. */
#include "shim.h"

#include <string.h>

static bool is_any(const char *word, const char *const *list) {
    for (; *list; list++) {
        const size_t length = strlen(*list);
        if (strncmp(word, *list, length) == 0 && (word[length] == '\0' || word[length] == '='))
            return true;
    }
    return false;
}

static bool leaves_the_host(char **arguments) {
    const char *nodes = getenv("SLURM_JOB_NUM_NODES");
    for (; *arguments && arguments[1]; arguments++) {
        const bool is_local = strncmp(arguments[1], "localhost", 9) == 0 && !strchr(arguments[1], ',');
        if (is_any(*arguments, (const char *[]){"-H", "-host", "--host", "-hosts", "--hosts", NULL}))
            return !is_local;
        if (is_any(*arguments, (const char *[]){"-f", "-hostfile", "--hostfile", "-machinefile", "--machinefile", NULL}))
            return true;
        /* Past the program, options are its own. */
        if (strchr(*arguments, '/') && **arguments != '-')
            break;
    }
    return nodes && strcmp(nodes, "1") != 0;
}

static enum launcher kind_of(const char *name, char **arguments) {
    if (strcmp(name, "srun") == 0 || strcmp(name, "sbatch") == 0 || strcmp(name, "salloc") == 0)
        return LAUNCHER_SLURM;
    if (strncmp(name, "mpiexec", 7) == 0 || strncmp(name, "mpirun", 6) == 0)
        return leaves_the_host(arguments) ? LAUNCHER_MPI : LAUNCHER_NONE;
    if (strcmp(name, "apptainer") == 0 || strcmp(name, "singularity") == 0)
        for (; *arguments; arguments++)
            if (is_any(*arguments, (const char *[]){"-c", "-C", "--contain", "--containall", "--compat", NULL}))
                return LAUNCHER_CONTAINER;
    return LAUNCHER_NONE;
}

/* In place, since nothing may be allocated. `run` puts the shim first. */
static void withhold_the_shim(void) {
    char *list = getenv("LD_PRELOAD"), *own = list ? strstr(list, "/libebbtide-shim-") : NULL;
    if (!own || own > list + strcspn(list, ": "))
        return;
    const char *rest = own + strcspn(own, ": ");
    rest += *rest != '\0';
    memmove(list, rest, strlen(rest) + 1);
    *getenv("EBBTIDE_JOB") = '\0';
}

void launchers_start(char **arguments) {
    if (!arguments || !arguments[0])
        return;
    const char *slash = strrchr(arguments[0], '/'), *name = slash ? slash + 1 : arguments[0];
    const enum launcher kind = kind_of(name, arguments + 1);
    if (kind == LAUNCHER_NONE)
        return;
    withhold_the_shim();
    const char *covered = getenv("EBBTIDE_SLURM");
    bool is_seen_to = kind == LAUNCHER_SLURM && (name[1] != 'r' || (covered && *covered == '1'));
    for (arguments++; *arguments; arguments++) {
        const char *word = strrchr(*arguments, '/') ? strrchr(*arguments, '/') + 1 : *arguments;
        is_seen_to |= is_any(word, (const char *[]){"ebbtide", "--ebbtide", NULL});
    }
    if (!is_seen_to)
        STORE(job->launcher, kind);
    ring_bell_now();
}
