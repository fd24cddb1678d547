/* What the parts of the shim that time calls and count them by kind share. */
#ifndef EBBTIDE_TALLY_H
#define EBBTIDE_TALLY_H

#include "shim.h"

/* stopwatch.c: how long a call took, and whether it reached a server */

struct stopwatch {
    uint64_t looked_at, first_looked_at; /* in ticks */
    long sleeps;                         /* the thread's, at the last look */
    bool is_excused;                     /* it has since slept for an answer of the drainer's */
};

/* In ticks, but for the length of one, which is in units of 2^-16 ns. */
extern struct tick_scale {
    uint64_t length, slow_from, look_every;
} tick_scale;

struct timing {
    uint64_t ns;
    bool is_server;
};

extern THREAD_LOCAL struct stopwatch stopwatch;

void stopwatch_calibrate(const struct job *shared);
uint64_t stopwatch_look(void);
struct timing stopwatch_judge(uint64_t took);

static inline uint64_t ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return now_ns();
#endif
}

/* Zero outside a job. */
static inline uint64_t stopwatch_start(void) {
    if (!LIKELY(is_in_job()))
        return 0;
    const uint64_t now = ticks();
    return LIKELY(now - stopwatch.looked_at < tick_scale.look_every) ? now : stopwatch_look();
}

static inline struct timing stopwatch_stop(uint64_t started) {
    const uint64_t took = ticks() - started;
    return LIKELY(took < tick_scale.slow_from) ? (struct timing){took * tick_scale.length >> 16, false}
                                               : stopwatch_judge(took);
}

/* homes.c: the target that a metadata call counts on */

extern _Atomic uint64_t working_directory; /* its identity, or zero if that must be asked for */

/* With `is_directory` it is the home of what is in `path`, and otherwise that of `path` itself. */
unsigned home_of_path(int dir, const char *path, bool is_directory);
unsigned home_of_descriptor(int fd);
/* ELSEWHERE if it would have to ask. */
unsigned known_home(int fd);

/* tally.c: calls by target and kind */

/* The thread's, plus one. */
uint16_t tally_index(unsigned target);
void tallies_after_fork(void);
/* Counts a call on `path` under `dir` or, with an empty path, on `dir` itself. */
void tally_count(unsigned target, unsigned kind, struct timing timing, int dir, const char *path);
/* Counts a call and pays for it. */
void tally_call(unsigned target, unsigned kind, struct timing timing, int dir, const char *path);
/* Counts a close or a sync. It is paid for as its wait ends, so that the delay does not pass for storage's. */
void tally_wait(unsigned target, unsigned kind, struct timing timing, int fd, struct wait *wait);
/* Adds the time of a call that is no call of its own. */
void tally_time(unsigned target, unsigned kind, struct timing timing);
/* Ends a call that has taken a path, and returns the target that it counts on. */
unsigned tally_path(unsigned kind, uint64_t started, bool has_failed, int dir, const char *path, bool is_directory);
/* Counts a read or a write that does not go through call_begin. */
void tally_size(unsigned channel, ssize_t result);

/* The value of `real_call`, timed and counted on the descriptor's home. */
#define TALLIED_ON(fd, kind, real_call)                                                            \
    ({                                                                                             \
        const uint64_t started_ = stopwatch_start();                                               \
        const __auto_type result_ = real_call;                                                     \
        if (started_) {                                                                            \
            const struct timing timing_ = stopwatch_stop(started_);                                \
            tally_call(home_of_descriptor(fd), kind, timing_, fd, "");                             \
        }                                                                                          \
        result_;                                                                                   \
    })

/* The same for a call on a path, which returns -1 if it fails. */
#define TALLIED(kind, dir, path, real_call)                                                        \
    ({                                                                                             \
        const uint64_t started_ = stopwatch_start();                                               \
        const __auto_type result_ = real_call;                                                     \
        tally_path(kind, started_, result_ < 0, dir, path, false);                                 \
        result_;                                                                                   \
    })

#endif
