/* Slurm's SPANK plugin: `sbatch --ebbtide` and `srun --ebbtide`, or every job unless it opts out.
 *
 * Just before each task starts, as its user, it runs `ebbtide attach`, which gives the task its
 * variables and then stays beside it. Whatever goes wrong, the task starts all the same, so every
 * function here returns success. */
#define _GNU_SOURCE
#include "helper.h"

#include <slurm/spank.h>
#include <stdio.h>

SPANK_PLUGIN(ebbtide, 1)

/* Passes a job's choice on to its steps. */
#define CHOICE "EBBTIDE_SLURM"

static enum { UNSAID, WANTED, REFUSED } choice;

static int choose(int value, const char *argument, int is_remote) {
    (void)argument, (void)is_remote;
    choice = value;
    return 0;
}

/* For `attach`, and empty unless the job is to write behind. */
static char patterns[8192];

static int write_behind(int value, const char *argument, int is_remote) {
    const int length = snprintf(patterns, sizeof patterns, "--write-behind=%s", argument ? argument : "");
    if (!argument || !*argument || length >= (int)sizeof patterns) {
        slurm_error("--ebbtide-write-behind needs a pattern, of up to 8000 bytes");
        return -1;
    }
    return choice == REFUSED ? 0 : choose(value, argument, is_remote);
}

static struct spank_option options[] = {
    {"ebbtide-write-behind", "PATTERNS", "Write matching files locally first, and drain them in turn", 1, WANTED, write_behind},
    {"ebbtide", NULL, "Schedule the job's I/O with Ebbtide", 0, WANTED, choose},
    {"no-ebbtide", NULL, "Leave the job's I/O to itself", 0, REFUSED, choose},
};

int slurm_spank_init(spank_t spank, int count, char **settings) {
    (void)count, (void)settings;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        spank_option_register(spank, &options[i]);
    return 0;
}

static const char *setting(int count, char **settings, const char *name) {
    const size_t length = strlen(name);
    for (int i = 0; i < count; i++)
        if (strncmp(settings[i], name, length) == 0 && settings[i][length] == '=')
            return settings[i] + length + 1;
    return NULL;
}

static bool is_listed(const char *list, const char *name) {
    for (size_t length; list && *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
    }
    return false;
}

static bool is_covered(spank_t spank, int count, char **settings) {
    char inherited[8], user[256];
    const char *usual = setting(count, settings, "default");
    if (choice != UNSAID)
        return choice == WANTED;
    if (spank_getenv(spank, CHOICE, inherited, sizeof inherited) == ESPANK_SUCCESS)
        return strcmp(inherited, "1") == 0;
    if (usual && strcmp(usual, "on") == 0)
        return true;
    return spank_getenv(spank, "SLURM_JOB_USER", user, sizeof user) == ESPANK_SUCCESS &&
           is_listed(setting(count, settings, "users"), user);
}

int slurm_spank_task_init(spank_t spank, int count, char **settings) {
    static const char *const passed[][2] = {
        {"server", "EBBTIDE_SERVER"},
        {"dir", "EBBTIDE_DIR"},
        {"local", "EBBTIDE_LOCAL"},
        {"daemon_user", "EBBTIDE_DAEMON_USER"},
        {"munge_socket", "EBBTIDE_MUNGE_SOCKET"},
    };
    static char text[1 << 16];
    const bool covers = is_covered(spank, count, settings);
    if (covers || choice == REFUSED)
        spank_setenv(spank, CHOICE, covers ? "1" : "0", 1);
    /* For every job, so that `ebbtide run` and `status` find the site's daemon too. */
    for (size_t i = 0; i < sizeof passed / sizeof *passed; i++)
        if (setting(count, settings, passed[i][0]))
            spank_setenv(spank, passed[i][1], setting(count, settings, passed[i][0]), 0);
    const char *program = setting(count, settings, "program");
    program = program ? program : "/usr/local/bin/ebbtide";
    char **environment, pid[PID_BYTES], first;
    if (!covers || spank_get_item(spank, S_JOB_ENV, &environment) != ESPANK_SUCCESS)
        return 0;
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    const bool is_behind = *patterns || spank_getenv(spank, BEHIND_SETTINGS, &first, 1) != ESPANK_ENV_NOEXIST;
    const char *cause = ask_helper(program, (char *[]){"ebbtide", "attach", pid, *patterns ? patterns : NULL, NULL},
                                   is_behind ? pid : NULL, environment, ATTACH_PATIENCE_MS, text, sizeof text);
    for (char *entry = text, *value; !cause && *entry && (value = strchr(entry, '=')); entry = strchr(value, '\0') + 1) {
        *value++ = '\0';
        spank_setenv(spank, entry, value, 1);
    }
    int task = 0;
    spank_get_item(spank, S_TASK_GLOBAL_ID, &task);
    if (cause && task == 0)
        dprintf(STDERR_FILENO,
                "ebbtide: warning: Slurm's plugin cannot start %s, the program= of plugstack.conf: %s; "
                "the job runs unscheduled\n",
                program, cause);
    return 0;
}
