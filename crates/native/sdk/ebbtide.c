/* libebbtide: keeps each thread's hints and checks the order of its calls. Under `ebbtide run` it
 * passes them on to the preloaded shim, and otherwise it does nothing more. */
#include "ebbtide.h"

#include "../shim/shared.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define DEEPEST 16
#define LONGEST_TARGETS 1000
#define MOST_BYTES ((int64_t)1 << 60)

/* Null outside a job. The number in the names is the version of their contract. */
__attribute__((weak)) void ebbtide_shim_step_1(int step);
__attribute__((weak)) void ebbtide_shim_inform_1(int writes, uint64_t more_bytes, const char *targets);
__attribute__((weak)) int ebbtide_shim_ask_1(int waits, int step);
__attribute__((weak)) int ebbtide_shim_drain_1(void);

struct level {
    int64_t repeats; /* files and rounds, of this level and those outside it */
    int64_t total;   /* zero until some level gives bytes */
    char *targets;
};

static _Thread_local struct level levels[DEEPEST];
static _Thread_local int depth, step_flags;
static _Thread_local bool is_authorised;
/* What has been stated since the outermost hints were given, for reading and for writing. */
static _Thread_local int64_t stated[2];

static void move_to(int step) {
    if (ebbtide_shim_step_1)
        ebbtide_shim_step_1((int)step);
}

/* The list with its directories made absolute. Null if one is missing, or the list is too long. */
static char *resolved(const char *targets) {
    char list[LONGEST_TARGETS + 2] = "", item[LONGEST_TARGETS + 1], path[PATH_MAX];
    for (const char *rest = targets; rest; rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
        rest += strspn(rest, " ");
        size_t length = strcspn(rest, ",");
        while (length && rest[length - 1] == ' ')
            length--;
        if (length == 0 || length > LONGEST_TARGETS)
            return NULL;
        memcpy(item, rest, length);
        item[length] = '\0';
        const char *name = realpath(item, path) ? path : strchr(item, '/') ? NULL : item;
        if (!name || strlen(list) + strlen(name) > LONGEST_TARGETS)
            return NULL;
        strcat(strcat(list, name), ",");
    }
    return strndup(list, strlen(list) - 1);
}

static bool multiply(int64_t *product, int64_t factor) {
    return !__builtin_mul_overflow(*product, factor ? factor : 1, product) && *product <= MOST_BYTES;
}

int ebbtide_prepare(int64_t bytes, int files, int rounds, const char *targets) {
    if (depth == DEEPEST)
        return EBBTIDE_TOO_DEEP;
    struct level level = depth ? levels[depth - 1] : (struct level){1, 0, NULL};
    if (bytes < 0 || files < 0 || rounds < 0 || !multiply(&level.repeats, files) ||
        !multiply(&level.repeats, rounds))
        return EBBTIDE_BAD_ARGUMENT;
    if (!level.total) {
        level.total = bytes;
        if (!multiply(&level.total, level.repeats))
            return EBBTIDE_BAD_ARGUMENT;
    }
    if (targets && *targets) {
        const int saved = errno;
        level.targets = resolved(targets);
        errno = saved;
        if (!level.targets)
            return EBBTIDE_BAD_ARGUMENT;
    }
    levels[depth++] = level;
    return EBBTIDE_OK;
}

int ebbtide_complete(void) {
    if (depth == 0 || (depth == 1 && step_flags))
        return EBBTIDE_OUT_OF_ORDER;
    depth--;
    if (depth == 0 || levels[depth].targets != levels[depth - 1].targets)
        free(levels[depth].targets);
    if (depth == 0) {
        stated[READ] = stated[WRITE] = 0;
        move_to(STEP_NONE);
    }
    return EBBTIDE_OK;
}

int ebbtide_inform(int flags) {
    const int direction = flags & ~EBBTIDE_UNBROKEN;
    if (direction != EBBTIDE_WRITE && direction != EBBTIDE_READ)
        return EBBTIDE_BAD_ARGUMENT;
    if (step_flags)
        return EBBTIDE_OUT_OF_ORDER;
    step_flags = flags;
    is_authorised = false;
    const bool writes = direction == EBBTIDE_WRITE;
    const struct level level = depth ? levels[depth - 1] : (struct level){0};
    const int64_t more = level.total > stated[writes] ? level.total - stated[writes] : 0;
    stated[writes] += more;
    if (ebbtide_shim_inform_1)
        ebbtide_shim_inform_1(writes, (uint64_t)more, level.targets);
    return EBBTIDE_OK;
}

static int ask(bool waits) {
    if (!step_flags)
        return EBBTIDE_OUT_OF_ORDER;
    const bool is_unbroken = step_flags & EBBTIDE_UNBROKEN;
    if (!(is_authorised && is_unbroken))
        is_authorised = !ebbtide_shim_ask_1 ||
                        ebbtide_shim_ask_1(waits, is_unbroken ? STEP_UNBROKEN : STEP_WORKING);
    return EBBTIDE_OK;
}

int ebbtide_check(int *authorised) {
    const int result = authorised ? ask(false) : EBBTIDE_BAD_ARGUMENT;
    if (result == EBBTIDE_OK)
        *authorised = is_authorised;
    return result;
}

int ebbtide_wait(void) {
    return ask(true);
}

int ebbtide_release(void) {
    if (!step_flags)
        return EBBTIDE_OUT_OF_ORDER;
    step_flags = 0;
    move_to(depth ? STEP_BETWEEN : STEP_NONE);
    return EBBTIDE_OK;
}

int ebbtide_drain(void) {
    return !ebbtide_shim_drain_1 || ebbtide_shim_drain_1() ? EBBTIDE_OK : EBBTIDE_NOT_LANDED;
}

const char *ebbtide_strerror(int code) {
    switch (code) {
    case EBBTIDE_OK:
        return "no error";
    case EBBTIDE_BAD_ARGUMENT:
        return "an argument is negative, too large, null, an unknown flag or a missing directory";
    case EBBTIDE_OUT_OF_ORDER:
        return "the order is prepare, inform, check or wait, release, complete";
    case EBBTIDE_TOO_DEEP:
        return "hints nest 16 deep at most";
    case EBBTIDE_NOT_LANDED:
        return "what the job has written cannot be landed on shared storage";
    default:
        return "not a code of Ebbtide's";
    }
}
