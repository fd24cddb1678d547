/* Counts calls and their time, by target and kind, and notes the path of one in many. */
#include "tally.h"

#include <string.h>

_Static_assert(CALL_BULK_CLOSE == CALL_CLOSE + 1 && CALL_BULK_SYNC == CALL_SYNC + 1, "each bulk kind follows its own");

/* A thread that has made calls for this many milliseconds gets tallies of its own. So the ranks of a job
 * don't fight over a cache line, and a script's brief processes, which run one after another, use none up. */
#define LASTING_MS 100
/* A prime, so that a loop over a few directories has them all sampled. */
#define SAMPLE_EVERY 61

static THREAD_LOCAL uint16_t own[TARGETS]; /* index plus one */

static __attribute__((noinline)) uint16_t take(unsigned target) {
    const uint32_t taken = ADD(job->tallies_taken, 1) + TARGETS;
    if (taken >= TARGETS && taken < TALLIES) {
        atomic_store(&job->tallies[taken].target, target + 1);
        return (uint16_t)(taken + 1);
    }
    for (uint32_t i = 0; i < TALLIES; i++)
        if (LOAD(job->tallies[(taken + i) % TALLIES].target) == target + 1)
            return (uint16_t)((taken + i) % TALLIES + 1);
    return (uint16_t)(target + 1);
}

uint16_t tally_index(unsigned target) {
    if (LIKELY(own[target]))
        return own[target];
    if (stopwatch.looked_at - stopwatch.first_looked_at < LASTING_MS * tick_scale.look_every)
        return (uint16_t)(target + 1);
    return own[target] = take(target);
}

void tallies_after_fork(void) {
    memset(own, 0, sizeof own);
    stopwatch = (struct stopwatch){0};
}

static size_t append(struct path_sample *sample, size_t used, const char *text) {
    const size_t length = strnlen(text, SAMPLE_BYTES - 1 - used);
    memcpy(sample->path + used, text, length);
    return used + length;
}

/* While the agent has not taken the earlier ones, it has enough. */
static __attribute__((noinline)) void sample(unsigned target, unsigned kind, int dir, const char *path) {
    struct path_sample *sample = &job->samples[ADD(job->samples_taken, 1) % PATH_SAMPLES];
    uint32_t free = SAMPLE_FREE;
    if (dir == NO_DESCRIPTOR || !atomic_compare_exchange_strong(&sample->state, &free, SAMPLE_FILLING))
        return;
    KEEP_ERRNO;
    const long start = *path == '/' ? 0 : file_path(dir, sample->path, SAMPLE_BYTES - 1);
    size_t used = start > 0 ? (size_t)start : 0;
    used = append(sample, append(sample, used, used && *path ? "/" : ""), path);
    sample->path[append(sample, used, kind == CALL_LIST ? "/" : "")] = '\0';
    STORE(sample->target, target);
    STORE(sample->kind, kind);
    atomic_store(&sample->state, start < 0 ? SAMPLE_FREE : SAMPLE_READY);
}

static struct call_times *add_time(unsigned target, unsigned kind, struct timing timing) {
    struct call_times *times = &job->tallies[tally_index(target) - 1].times[kind];
    if (timing.is_server)
        ADD(times->server_calls, 1);
    ADD(*(timing.is_server ? &times->server_ns : &times->cached_ns), timing.ns);
    return times;
}

void tally_time(unsigned target, unsigned kind, struct timing timing) {
    if (target < TARGETS)
        add_time(target, kind, timing);
}

void tally_count(unsigned target, unsigned kind, struct timing timing, int dir, const char *path) {
    if (target < TARGETS && ADD(add_time(target, kind, timing)->timed, 1) % SAMPLE_EVERY == 0)
        sample(target, kind, dir, path);
}

void tally_call(unsigned target, unsigned kind, struct timing timing, int dir, const char *path) {
    tally_count(target, kind, timing, dir, path);
    limit_if_any(target, LIMIT_CALLS, 1, timing.ns);
}

void tally_wait(unsigned target, unsigned kind, struct timing timing, int fd, struct wait *wait) {
    tally_count(target, kind + is_bulk(wait), timing, fd, "");
    wait->is_owed = true;
    wait->home = target;
    wait->took = timing.ns;
}

unsigned tally_path(unsigned kind, uint64_t started, bool has_failed, int dir, const char *path, bool is_directory) {
    /* After these errors the kernel may not have read the path, so it may not be readable. */
    if (!started || (has_failed && (errno == EFAULT || errno == EINVAL || errno == ENOSYS)))
        return ELSEWHERE;
    const struct timing timing = stopwatch_stop(started);
    path = path ? path : "";
    const unsigned target = home_of_path(dir, path, is_directory);
    tally_call(target, kind, timing, dir, path);
    return target;
}

void tally_size(unsigned channel, ssize_t result) {
    if (is_scheduled(channel))
        ADD(job->tallies[tally_index(channel / 2) - 1].sizes[channel % 2][size_class(result)], 1);
}
