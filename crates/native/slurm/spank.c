/* Slurm's SPANK plugin: `sbatch --ebbtide` and `srun --ebbtide`, or every job unless it opts out.
 *
 * Just before each task starts, as its user, it runs `ebbtide attach`, which gives the task its
 * variables and then stays beside it. Whatever goes wrong, the task starts all the same, so every
 * function here returns success. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <slurm/spank.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

SPANK_PLUGIN(ebbtide, 1)

#define PATIENCE_S 10
/* Passes a job's choice on to its steps. */
#define CHOICE "EBBTIDE_SLURM"

static enum { UNSAID, WANTED, REFUSED } choice;

static int choose(int value, const char *argument, int is_remote) {
    (void)argument, (void)is_remote;
    choice = value;
    return 0;
}

static struct spank_option options[] = {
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

/* As a grandchild, so that the task has no child that it does not know of. */
static void start_helper(const char *program, char **environment, int output) {
    char task[24];
    snprintf(task, sizeof task, "%d", (int)getpid());
    const pid_t child = fork();
    if (child == 0) {
        if (fork() == 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) >= 0) {
            setsid();
            execve(program, (char *[]){"ebbtide", "attach", task, NULL}, environment);
        }
        _exit(0);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
}

/* Variables, each ended by a zero, and then one more. Returns whether they came whole and in time. */
static bool read_variables(int input, char *text, size_t size) {
    const time_t deadline = time(NULL) + PATIENCE_S;
    for (size_t used = 0; used < size && time(NULL) < deadline;) {
        if (poll(&(struct pollfd){input, POLLIN, 0}, 1, 1000) <= 0)
            continue;
        const ssize_t more = read(input, text + used, size - used);
        if (more <= 0)
            return false;
        used += (size_t)more;
        if (text[used - 1] == '\0' && (used == 1 || text[used - 2] == '\0'))
            return true;
    }
    return false;
}

int slurm_spank_task_init(spank_t spank, int count, char **settings) {
    static const char *const passed[][2] = {
        {"server", "EBBTIDE_SERVER"},
        {"dir", "EBBTIDE_DIR"},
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
    char **environment;
    int ends[2], task = 0;
    if (!covers || spank_get_item(spank, S_JOB_ENV, &environment) != ESPANK_SUCCESS || pipe2(ends, O_CLOEXEC))
        return 0;
    start_helper(program ? program : "/usr/local/bin/ebbtide", environment, ends[1]);
    close(ends[1]);
    const bool has_answered = read_variables(ends[0], text, sizeof text);
    close(ends[0]);
    for (char *entry = text, *value; has_answered && *entry && (value = strchr(entry, '=')); entry = strchr(value, '\0') + 1) {
        *value++ = '\0';
        spank_setenv(spank, entry, value, 1);
    }
    spank_get_item(spank, S_TASK_GLOBAL_ID, &task);
    if (!has_answered && task == 0)
        dprintf(STDERR_FILENO, "ebbtide: warning: Slurm's plugin cannot start Ebbtide; the job runs unscheduled\n");
    return 0;
}
