/* Programs that start others where the job's shim and memory are not: on another node, or in a sealed
 * container.
 *
 * A launcher is given a copy of the shim from a directory that the nodes share, and no memory. The first
 * process that it starts on a node finds that so, and joins the job there. Where that cannot be done the
 * launcher is kept from passing the shim on, and the agent says what to type instead. */
#include "shim.h"

#include "../slurm/helper.h"

/* The directory that the nodes share may hang. */
#define DEPART_PATIENCE_MS 1500

enum launcher { NO_LAUNCHER, SRUN, SBATCH, MPIEXEC, CONTAINER };

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool has_word(char **words, const char *const *list) {
    for (; *words; words++)
        if (is_one_of(base_name(*words), list))
            return true;
    return false;
}

static enum launcher kind_of(char **arguments) {
    const char *name = base_name(arguments[0]);
    if (strncmp(name, "mpiexec", 7) == 0 || strncmp(name, "mpirun", 6) == 0)
        return MPIEXEC;
    if (is_one_of(name, WORDS("apptainer", "singularity")))
        return has_word(arguments + 1, WORDS("-c", "-C", "--contain", "--containall", "--compat")) ? CONTAINER
                                                                                                  : NO_LAUNCHER;
    return strcmp(name, "srun") == 0 ? SRUN : strcmp(name, "sbatch") == 0 ? SBATCH : NO_LAUNCHER;
}

/* Returns whether the helper gave any. */
static bool take_variables(char **arguments, char *own_pid, int patience_ms) {
    static char text[16 * KIB];
    const char *program = getenv("EBBTIDE_PROGRAM");
    if (!program || ask_helper(program, arguments, own_pid, environ, patience_ms, text, sizeof text) || !*text)
        return false;
    for (char *entry = text; *entry; entry += strlen(entry) + 1)
        REAL(putenv)(entry);
    return true;
}

void launchers_arrive(char **arguments) {
    if (!arguments || !arguments[0] || getenv("EBBTIDE_JOB") || !getenv("EBBTIDE_PROGRAM") ||
        kind_of(arguments) != NO_LAUNCHER || strcmp(base_name(arguments[0]), "ebbtide") == 0)
        return;
    char pid[PID_BYTES];
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    if (!take_variables((char *[]){"ebbtide", "attach", "--join", pid, NULL}, getenv(BEHIND_SETTINGS) ? pid : NULL,
                        ATTACH_PATIENCE_MS))
        withhold_the_shim();
}

static bool depart(void) {
    const bool has_departed = take_variables((char *[]){"ebbtide", "depart", NULL}, NULL, DEPART_PATIENCE_MS);
    if (has_departed)
        remove_variable("EBBTIDE_JOB=");
    return has_departed;
}

/* It gives its environment only to the ranks on its own node. It reaches the others through srun or ssh. */
static bool is_open_mpi(void) {
    char path[PATH_BYTES] = {0};
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    return is_one_of(base_name(path), WORDS("orterun", "prterun", "prte")) || strstr(path, "openmpi");
}

static bool has_other_preloads(void) {
    size_t length;
    char *list = getenv("LD_PRELOAD");
    return shim_entry(list, &length) && length < strlen(list);
}

void launchers_start(char **arguments) {
    const enum launcher kind = arguments && arguments[0] ? kind_of(arguments) : NO_LAUNCHER;
    if (kind == NO_LAUNCHER || (kind == MPIEXEC && !leaves_the_host(arguments + 1)))
        return;
    behind_launch(kind != SBATCH && kind != CONTAINER);
    const char *choice = getenv("EBBTIDE_SLURM");
    const bool has_plugin = choice && *choice == '1';
    const bool is_seen_to =
        kind == SBATCH || has_word(arguments + 1, WORDS("ebbtide", "--ebbtide", "--no-ebbtide"));
    if (kind == MPIEXEC && is_open_mpi()) {
        if (!is_seen_to && !getenv("SLURM_JOB_ID"))
            report_missed(MISSED_MPI);
        return;
    }
    /* Other launchers write their own LD_PRELOAD, if they have one, over the plugin's. */
    const bool is_covered = is_seen_to || (has_plugin && (kind == SRUN || (kind == MPIEXEC && !has_other_preloads())));
    if (!is_covered && kind != CONTAINER && depart())
        return;
    withhold_the_shim();
    if (!is_covered)
        report_missed(kind == SRUN ? MISSED_SLURM : kind == MPIEXEC ? MISSED_MPI : MISSED_CONTAINER);
}
