/* The memory that a job's processes share with their agent. src/layout.rs mirrors it, and a test
 * compares the two. Any process of the job can scribble on it, so no reader trusts a value. */
#ifndef EBBTIDE_SHARED_H
#define EBBTIDE_SHARED_H

#include "../malleable/desk.h"

#include <stdatomic.h>
#include <stdint.h>

#define JOB_MAGIC 0x4562627469646503ull /* the last byte is the layout's version */
#define TARGETS 32
#define ELSEWHERE TARGETS /* stands for every descriptor that is not scheduled */
#define CHANNELS (2 * (TARGETS + 1))
#define LANES 8192
#define PATH_BYTES 1016
#define EXTENTS 1024
#define FAULTS 256
#define RANKS 1024
#define RANGES 256
/* A job runs freely for this long after SIGUSR1 or SIGUSR2, with which batch systems warn of a time limit. */
#define AFTER_WARNING_S 600

/* A channel is a target and a direction: 2 * target + direction. */
enum direction { READ, WRITE };

/* A target's key is zero while free, a device number above KEY_DEVICE, or KEY_DIRECTORY. Other
 * values mark a directory that is no longer scheduled. */
#define KEY_DEVICE 1u
#define KEY_DIRECTORY 2u

struct target {
    _Atomic uint64_t key;
    _Atomic uint64_t device, inode; /* of a directory, as the agent sees it */
    char path[PATH_BYTES];
};

#define GATE_LIMITED 1u /* calls need budget */
#define GATE_PAUSED 4u  /* and no budget is coming */

/* The agent's control of one channel. */
struct gate {
    _Atomic uint32_t flags;
    _Atomic uint32_t turn; /* futex: changes when waiters should look again */
    _Atomic int64_t budget;
    _Atomic uint64_t piece; /* longer calls are split; zero for never */
} __attribute__((aligned(64)));

/* Where a file's writes go first. */
enum cache { CACHE_UNKNOWN, CACHE_PAGES, CACHE_CLIENT };

#define CACHE_WRITES_BACK 1u     /* the shim may write back, sync and probe for the program */
#define CACHE_SPARED 2u          /* writes to the page cache pass no gate; their write-back does */
#define CACHE_PAGES_AT_CLOSE 4u  /* close waits for the page cache */
#define CACHE_CLIENT_AT_CLOSE 8u /* close waits for the client's cache */
#define CACHE_UNSEEN 16u         /* the agent has yet to look at the mount */

/* The times of a close and a sync, first with `bytes` to send and then with none. */
struct probe {
    _Atomic uint64_t count; /* changes last */
    _Atomic uint64_t bytes;
    _Atomic uint64_t close_ns[2]; /* zero if it could not be tried */
    _Atomic uint64_t sync_ns[2];
};

/* The agent's control of the caches on one channel, and what the shim has seen of them. */
struct cache_control {
    _Atomic uint32_t flags;
    _Atomic uint32_t latest; /* the cache that the last write went to */
    _Atomic uint64_t chunk;  /* the page cache is written back in pieces of this size */
    /* What a file may have in each cache before its writer waits for storage; zero for any amount. */
    _Atomic uint64_t page_window, client_window;
    _Atomic uint64_t cached_from; /* bytes a second from which a client has only cached a call */
    _Atomic uint64_t probe_at;    /* the backlog at which to probe; the prober zeroes it */
    _Atomic uint64_t quickest_ns; /* of all the pieces written back */
    _Atomic uint64_t closed_bytes, closed_ns; /* running sums over closes, of backlog and time */
    _Atomic uint64_t awaited;   /* running sum of what the program has waited for in syncs and closes */
    _Atomic uint64_t synced_at; /* when a thread last saw a cache drain */
    struct probe probe;
} __attribute__((aligned(64)));

/* A range of a file that has been written, and may not have reached storage. In a client's cache
 * the range counts bytes since the first write, wherever in the file they went. */
struct extent {
    _Atomic uint64_t file; /* zero when free */
    _Atomic uint64_t from, to;
    _Atomic uint64_t bytes;   /* those in the range that are not known to be stored */
    _Atomic uint64_t written; /* since the program itself last waited for the file */
    _Atomic uint64_t touched_at;
    _Atomic uint32_t channel, cache;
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

/* What the job has said of one channel, as running sums that may wrap. */
struct intent {
    _Atomic uint64_t announced; /* bytes of MPI-IO calls, as they begin */
    _Atomic uint64_t deferred;  /* those of them that may move after their call has returned */
    _Atomic uint64_t stated;    /* bytes of whole phases, through ebbtide.h */
    _Atomic uint32_t asked;     /* questions through ebbtide.h */
    _Atomic uint32_t answered;  /* those that the gate has caught up with */
};

enum rank_doing { RANK_COMPUTING, RANK_TALKING, RANK_AT_BARRIER, RANK_IN_FILE };
#define RANK_DOING 3u
#define RANK_USES_MPI 4u
#define RANK_CAN_NAP 8u
#define RANK_KNOCKED 16u /* the agent has sent SIGURG, and the nap is not over */

/* Where a thread is among the calls of ebbtide.h. Released libraries pass these numbers. */
enum step { STEP_NONE, STEP_BETWEEN, STEP_INFORMED, STEP_ASKING, STEP_WORKING, STEP_UNBROKEN };

/* A thread that calls MPI or ebbtide.h. As with a lane, its totals outlast its owners. */
struct rank {
    _Atomic uint32_t tid; /* zero when free */
    _Atomic uint32_t pid;
    _Atomic uint32_t state;
    _Atomic uint32_t channel; /* of its call on a file, or of the pause that it is knocked for */
    _Atomic uint32_t parties; /* the ranks in that call, if it is collective */
    _Atomic uint32_t step;
    _Atomic uint32_t step_channel;
    _Atomic uint64_t step_at;
    _Atomic uint64_t bytes; /* its part of the call */
    _Atomic uint64_t entered_at;
    _Atomic uint64_t talking_ns, file_ns; /* in calls that have returned */
} __attribute__((aligned(64)));

/* Who has declared the job's targets. */
#define STRIPED_BY_RUN 1u
#define STRIPED_BY_HINT 2u

enum owed { OWED_TO_WRITE = 1, OWED_TO_CLOSE = 2, OWED_TO_SYNC = 4 };

/* A write-back error that one of our calls took from the kernel. */
struct fault {
    _Atomic uint64_t file;
    _Atomic uint32_t pid, error;
    _Atomic uint32_t owed; /* the kinds of call that have yet to report it */
};

/* The bytes of a file that a long write has claimed. */
struct range {
    _Atomic uint64_t renewed_at; /* zero when free */
    _Atomic uint64_t file, from, to, is_split;
};

/* Why some program of the job was started without the shim. */
enum missed { MISSED_SLURM = 1, MISSED_MPI = 2, MISSED_CONTAINER = 4, MISSED_32_BIT = 8, MISSED_SHIM = 16 };

/* Times are nanoseconds of CLOCK_MONOTONIC. */
struct job {
    _Atomic uint64_t magic;
    _Atomic uint32_t epoch;        /* 1 to 65535; changes with the set of targets */
    _Atomic uint32_t by_directory; /* else every real file system is a target */
    _Atomic uint32_t command_pid;
    _Atomic uint32_t striped; /* all scheduled files count as the first target's */
    _Atomic uint32_t faults_kept;
    _Atomic uint32_t has_split; /* some write has been */

    _Alignas(64) _Atomic uint64_t lease_until; /* gates hold nobody past this */
    _Atomic uint64_t unhindered_until;         /* nor before this */
    _Atomic uint64_t agent_until;              /* nobody waits for an answer past this */
    _Atomic uint64_t held_ns;                  /* the agent's count of the job's waiting */
    _Atomic uint32_t asleep;                   /* the agent wants the bell rung for a burst */
    _Atomic uint32_t bell;                     /* futex */
    _Atomic uint32_t lanes_used;
    _Atomic uint32_t ranks_used;
    _Atomic uint32_t unknown_mpi; /* some process has used one for I/O */
    _Atomic uint32_t members;     /* the job's `run`s that have not ended */
    _Atomic uint32_t lost_agent;  /* one of them has warned of it */
    _Atomic uint32_t missed;
    _Atomic uint32_t extents_started;
    _Atomic uint32_t ranges_used;

    struct gate gates[CHANNELS];
    struct cache_control caches[CHANNELS];
    struct extent extents[EXTENTS];
    struct fault faults[FAULTS];
    struct range ranges[RANGES];
    struct lane lanes[LANES];
    struct rank ranks[RANKS];
    struct intent intents[CHANNELS];
    struct target targets[TARGETS];
    _Atomic char hinted_targets[PATH_BYTES];
    struct desk desk;
};

#endif
