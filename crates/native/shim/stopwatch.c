/* Times calls for the tally. A call has reached a server if it was slow and its thread slept. A slow call
 * in which the thread only worked, or lost its processor, was served by a cache. */
#include "tally.h"

#include <sys/resource.h>

/* No round trip is quicker than this, and asking the kernel costs little beside it. */
#define SLOW_FROM_NS 15000

struct tick_scale tick_scale;
THREAD_LOCAL struct stopwatch stopwatch;

void stopwatch_calibrate(const struct job *shared) {
    const uint64_t length = larger(LOAD(shared->tick_length), 1);
    tick_scale = (struct tick_scale){length, ((uint64_t)SLOW_FROM_NS << 16) / length, (MILLISECOND << 16) / length};
}

static bool has_slept_since_last_look(void) {
    KEEP_ERRNO;
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    const bool has_slept = usage.ru_nvcsw != stopwatch.sleeps && !stopwatch.is_excused;
    stopwatch.is_excused = false;
    stopwatch.sleeps = usage.ru_nvcsw;
    return has_slept;
}

/* So that a sleep between calls is not taken for one in a call. */
uint64_t stopwatch_look(void) {
    has_slept_since_last_look();
    STORE(working_directory, 0); /* libc changes it out of our sight */
    stopwatch.looked_at = ticks();
    if (!stopwatch.first_looked_at)
        stopwatch.first_looked_at = stopwatch.looked_at;
    return stopwatch.looked_at;
}

struct timing stopwatch_judge(uint64_t took) {
    if ((int64_t)took < 0) /* the thread has moved to a processor whose clock is behind */
        return (struct timing){0};
    return (struct timing){(uint64_t)((unsigned __int128)took * tick_scale.length >> 16), has_slept_since_last_look()};
}
