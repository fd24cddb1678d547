/* The shim's own entries in an environment. */
#include "shim.h"

#include <string.h>

#define SEPARATORS ": "

char *shim_entry(char *list, size_t *length) {
    char *start = list ? strstr(list, "/libebbtide-shim-") : NULL;
    if (!start)
        return NULL;
    while (start > list && !strchr(SEPARATORS, start[-1]))
        start--;
    *length = strcspn(start, SEPARATORS);
    return start;
}

void remove_shim_entry(char *list) {
    size_t length;
    char *own = shim_entry(list, &length);
    if (!own)
        return;
    const char *rest = own + length + (own[length] != '\0');
    own -= !*rest && own > list;
    memmove(own, rest, strlen(rest) + 1);
}

char **find_variable(char *const *environment, const char *prefix) {
    for (; environment && *environment; environment++)
        if (strncmp(*environment, prefix, strlen(prefix)) == 0)
            return (char **)environment;
    return NULL;
}

/* Not by unsetenv, which takes a lock, and which a shell replaces with its own. */
void remove_variable(const char *prefix) {
    for (char **entry = find_variable(environ, prefix); entry && *entry; entry++)
        entry[0] = entry[1];
}

/* Empty variables are removed, since MPICH's launcher would write them over those of other nodes. */
void withhold_the_shim(void) {
    char **preloads = find_variable(environ, PRELOADS);
    if (preloads)
        remove_shim_entry(*preloads + strlen(PRELOADS));
    if (preloads && strcmp(*preloads, PRELOADS) == 0)
        remove_variable(PRELOADS);
    remove_variable("EBBTIDE_JOB=");
    remove_variable("EBBTIDE_BEHIND=");
}

void report_missed(uint32_t what) {
    atomic_fetch_or(&job->missed, what);
    wake_agent_now();
}
