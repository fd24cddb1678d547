/* The memory that a job's processes share with their agent. src/layout.rs mirrors it, and a test
 * compares the two. Any process of the job can scribble on it, so no reader trusts a value. */
#ifndef EBBTIDE_SHARED_H
#define EBBTIDE_SHARED_H

#include <stdatomic.h>
#include <stdint.h>

#define JOB_MAGIC 0x4562627469646501ull /* the last byte is the layout's version */
#define TARGETS 32
#define ELSEWHERE TARGETS /* stands for every descriptor that is not scheduled */
#define CHANNELS (2 * (TARGETS + 1))
#define LANES 8192
#define PATH_BYTES 1016
#define FAULTS 16

/* A channel is a target and a direction: 2 * target + direction. */
enum direction { READ, WRITE };

/* A target's key is zero while free, a device number above KEY_DEVICE, or KEY_DIRECTORY. Other
 * values mark a directory that is no longer scheduled. */
#define KEY_DEVICE 1u
#define KEY_DIRECTORY 2u

struct target {
    _Atomic uint64_t key;
    char path[PATH_BYTES];
};

#define GATE_LIMITED 1u /* calls need budget */
#define GATE_FLUSH 2u   /* buffered writes are pushed to storage as they are made */

/* The agent's control of one channel. */
struct gate {
    _Atomic uint32_t flags;
    _Atomic uint32_t turn; /* futex: changes when waiters should look again */
    _Atomic int64_t budget;
    _Atomic uint64_t piece; /* longer calls are split; zero for never */
} __attribute__((aligned(64)));

enum lane_state { LANE_MOVING, LANE_WAITING, LANE_SYNCING, LANE_ASYNC };

/* One thread's counters on one channel. A lane keeps its channel and its counts when it changes
 * hands, so sums are exact whatever happens to owners. The first CHANNELS lanes are spares that
 * threads share once the rest are taken. */
struct lane {
    _Atomic uint32_t tid; /* zero when free */
    _Atomic uint32_t pid;
    _Atomic uint32_t channel; /* plus one; zero until first taken */
    _Atomic uint32_t state;
    _Atomic uint64_t pending;    /* bytes of the calls under way */
    _Atomic uint64_t moved;      /* bytes done */
    _Atomic uint64_t stored;     /* those of them that reached storage, not just the page cache */
    _Atomic uint64_t stored_at;  /* when that last grew */
    _Atomic uint64_t stalled_ns; /* spent on storage */
    _Atomic uint64_t waited_ns;  /* spent at the gate */
};

/* A write-back error that our own flush took from the kernel, kept for the program's next sync. */
struct fault {
    _Atomic uint64_t file;
    _Atomic uint64_t error;
};

/* Times are nanoseconds of CLOCK_MONOTONIC. */
struct job {
    _Atomic uint64_t magic;
    _Atomic uint32_t epoch;        /* 1 to 65535; changes with the set of targets */
    _Atomic uint32_t by_directory; /* else every real file system is a target */
    _Atomic uint32_t command_pid;
    _Atomic uint32_t striped; /* all scheduled files count as the first target's */

    _Alignas(64) _Atomic uint64_t lease_until; /* gates hold nobody past this */
    _Atomic uint64_t unhindered_until;         /* nor before this */
    _Atomic uint64_t held_ns;                  /* the agent's count of the job's waiting */
    _Atomic uint32_t asleep;                   /* the agent wants the bell rung for a burst */
    _Atomic uint32_t bell;                     /* futex */
    _Atomic uint32_t lanes_used;

    struct gate gates[CHANNELS];
    struct fault faults[FAULTS];
    struct lane lanes[LANES];
    struct target targets[TARGETS];
};

#endif
