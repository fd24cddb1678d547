// Generated from src/layout.rs by `EBBTIDE_UPDATE=1 cargo test -p ebbtide-native`. Make changes there.

#ifndef EBBTIDE_JOB_LAYOUT_H
#define EBBTIDE_JOB_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>
#include "../malleable/mailbox.h"

#define ALIGNED(n) __attribute__((aligned(n)))

// A channel is 2 * target + direction.
enum direction { READ, WRITE };

// Its last byte is the layout's version.
#define JOB_MAGIC 4999666788458587399

#define TARGETS 32

// The target that stands for every descriptor that is not scheduled.
#define ELSEWHERE TARGETS

// A channel is a target and a direction.
#define CHANNELS (2 * (TARGETS + 1))

#define THREAD_COUNTERS 8192

#define PATH_BYTES 1016

#define EXTENTS 1024

#define FAULTS 256

#define RANKS 1024

#define RANGES 256

// A job runs freely for this long after SIGUSR1 or SIGUSR2, with which batch systems warn of a time limit.
#define AFTER_WARNING_S 600

// The low bits of a target's key. Above this one is a device number.
#define KEY_DEVICE 1

#define KEY_DIRECTORY 2

// A directory that is no longer scheduled.
#define KEY_RETIRED 3

// Calls need budget.
#define GATE_LIMITED 1

// And no budget is coming.
#define GATE_PAUSED 4

// What an allowance rations.
#define LIMIT_BYTES 0

#define LIMIT_CALLS 1

// Where a file's writes go first: it is not known, the kernel's page cache, or the file system's client.
#define CACHE_UNKNOWN 0

#define CACHE_PAGES 1

#define CACHE_CLIENT 2

// The shim may write back, sync and probe for the program.
#define CACHE_WRITES_BACK 1

// Writes to the page cache pass no gate; their write-back does.
#define CACHE_SPARED 2

// `close` waits for the page cache.
#define CACHE_PAGES_AT_CLOSE 4

// `close` waits for the client's cache.
#define CACHE_CLIENT_AT_CLOSE 8

// The agent has yet to look at the mount.
#define CACHE_UNSEEN 16

// The page cache is sent on as it fills. So a turn is waited for before a piece is written, pieces end at
// multiples of their size, and one that is clean when asked for has still reached storage.
#define CACHE_SENDS_AT_ONCE 32

// A piece lands before the next is begun.
#define CACHE_ONE_PIECE 64

// Until some file has been asked, it is zero.
#define LAYOUTS_FOUND 1

#define LAYOUTS_MISSING 2

#define THREAD_COUNTER_MOVING 0

#define THREAD_COUNTER_WAITING 1

#define THREAD_COUNTER_SYNCING 2

#define THREAD_COUNTER_ASYNC 3

// The low bits of a rank's state say what it is doing, and `RANK_DOING` is their mask.
#define RANK_COMPUTING 0

#define RANK_TALKING 1

#define RANK_AT_BARRIER 2

#define RANK_IN_FILE 3

#define RANK_DOING 3

#define RANK_USES_MPI 4

#define RANK_CAN_SLEEP 8

// The agent has sent SIGURG, and the sleep is not over.
#define RANK_SIGNALLED 16

// Where a thread is among the calls of ebbtide.h. Released libraries pass these numbers.
#define STEP_NONE 0

#define STEP_BETWEEN 1

#define STEP_INFORMED 2

#define STEP_ASKING 3

#define STEP_WORKING 4

#define STEP_UNBROKEN 5

// Who has declared the job's targets.
#define STRIPED_BY_RUN 1

#define STRIPED_BY_HINT 2

// The kinds of call that are counted, as `CallKind` in the wire protocol explains them.
#define CALL_SMALL_READ 0

#define CALL_SMALL_WRITE 1

#define CALL_BULK_READ 2

#define CALL_BULK_WRITE 3

#define CALL_OPEN 4

#define CALL_OPEN_NEW 5

#define CALL_CLOSE 6

#define CALL_BULK_CLOSE 7

#define CALL_SYNC 8

#define CALL_BULK_SYNC 9

#define CALL_STAT 10

#define CALL_LIST 11

#define CALL_RENAME 12

#define CALL_REMOVE 13

#define CALL_CREATE 14

#define CALL_CHANGE 15

#define CALL_KINDS 16

// The first class of sizes is below 256 bytes, and each later one's bound is four times the last.
#define SIZE_CLASSES 8

#define TALLIES (TARGETS + 256)

#define DIRECTORY_SLOTS 4096

#define PATH_SAMPLES 64

#define SAMPLE_BYTES 244

#define SAMPLE_FREE 0

#define SAMPLE_FILLING 1

#define SAMPLE_READY 2

#define LAYOUT_SAMPLES 8

// No attribute is longer. Only the pages that are used take memory.
#define LAYOUT_BYTES 65536

#define CLEAR_FILES 512

#define PROGRAMS 32

// Why some program of the job was started without the shim.
#define MISSED_SLURM 1

#define MISSED_MPI 2

#define MISSED_CONTAINER 4

#define MISSED_32_BIT 8

#define MISSED_SHIM 16

// The agent's control of one channel.
struct ALIGNED(64) gate {
    _Atomic uint32_t flags;
    // A futex, which changes when waiters should look again.
    _Atomic uint32_t turn;
    _Atomic int64_t budget;
    // Longer calls are split; zero for never.
    _Atomic uint64_t piece;
};

// The agent's control of one rate of an allowance. Each call moves `due_at` on by its cost at that rate, and
// returns no sooner.
struct ALIGNED(64) limit {
    // In thousandths of a unit each second; zero for no limit.
    _Atomic uint64_t rate;
    // Time that has gone unused is kept for this long.
    _Atomic uint64_t credit_ns;
    _Atomic uint64_t due_at;
    // Running sums of the units, and of the time in which any thread has waited, which is counted up to the
    // moment that follows.
    _Atomic uint64_t spent;
    _Atomic uint64_t waited_ns;
    _Atomic uint64_t waited_until;
    // Longer reads and writes are split; zero for never.
    _Atomic uint32_t piece;
    // A futex, which changes when waiters should look again.
    _Atomic uint32_t turn;
    // The agent wants to be woken by the next thread that waits. That thread clears this.
    _Atomic uint32_t is_unpressed;
    // A small read or write that reaches a server counts as a call.
    _Atomic uint32_t counts_small;
};

// The times of a close and a sync, first with `bytes` to send and then with none.
struct probe {
    // It changes last.
    _Atomic uint64_t count;
    _Atomic uint64_t bytes;
    // Zero if it could not be tried.
    _Atomic uint64_t close_ns[2];
    _Atomic uint64_t sync_ns[2];
};

// The agent's control of the caches on one channel, and what the shim has seen of them.
struct ALIGNED(64) cache_control {
    _Atomic uint32_t flags;
    // The cache that the last write went to.
    _Atomic uint32_t latest;
    // Whether files here have Lustre's layouts.
    _Atomic uint32_t layouts;
    // The page cache is written back in pieces of this size.
    _Atomic uint64_t chunk;
    // What a file may have in each cache before its writer waits for storage; zero for any amount.
    _Atomic uint64_t page_window;
    _Atomic uint64_t client_window;
    // The bytes a second from which a client has only cached a call.
    _Atomic uint64_t cached_from;
    // The backlog at which to probe. The prober zeroes it.
    _Atomic uint64_t probe_at;
    // Of all the pieces written back.
    _Atomic uint64_t quickest_ns;
    // Running sums over closes, of their backlog and their time.
    _Atomic uint64_t closed_bytes;
    _Atomic uint64_t closed_ns;
    // A running sum of what the program has waited for in syncs and closes.
    _Atomic uint64_t awaited;
    // When a thread last saw a cache drain.
    _Atomic uint64_t synced_at;
    struct probe probe;
};

// A range of a file that has been written, and may not have reached storage. In a client's cache the
// range counts bytes since the first write, wherever in the file they went.
struct ALIGNED(64) extent {
    // Zero when free.
    _Atomic uint64_t file;
    _Atomic uint64_t from;
    _Atomic uint64_t to;
    // Those in the range that are not known to be stored.
    _Atomic uint64_t bytes;
    // Since the program itself last waited for the file.
    _Atomic uint64_t written;
    _Atomic uint64_t touched_at;
    _Atomic uint32_t channel;
    _Atomic uint32_t cache;
};

// A write-back error that one of the shim's own calls took from the kernel.
struct fault {
    _Atomic uint64_t file;
    _Atomic uint32_t pid;
    _Atomic uint32_t error;
    // The kinds of call that have yet to report it.
    _Atomic uint32_t owed;
};

// The bytes of a file that a write has claimed.
struct range {
    // Zero when free.
    _Atomic uint64_t renewed_at;
    _Atomic uint64_t file;
    _Atomic uint64_t from;
    _Atomic uint64_t to;
    _Atomic uint64_t is_split;
};

// One thread's counts on one channel. It keeps its channel and its counts when it changes hands, so sums
// are exact whatever happens to owners. The first `CHANNELS` of them are spares, which threads share once
// the rest are taken.
struct thread_counter {
    // Zero when free.
    _Atomic uint32_t tid;
    _Atomic uint32_t pid;
    // Plus one, and zero until it is first taken.
    _Atomic uint32_t channel;
    _Atomic uint32_t state;
    // The bytes of the calls under way.
    _Atomic uint64_t pending;
    // The bytes done, and those of them that have reached storage.
    _Atomic uint64_t moved;
    _Atomic uint64_t stored;
    // When that last grew.
    _Atomic uint64_t stored_at;
    // Spent on storage, and at the gate.
    _Atomic uint64_t stalled_ns;
    _Atomic uint64_t waited_ns;
};

// A thread that calls MPI or ebbtide.h. Its totals outlast its owners.
struct ALIGNED(64) rank {
    // Zero when free.
    _Atomic uint32_t tid;
    _Atomic uint32_t pid;
    _Atomic uint32_t state;
    // Of its call on a file, or of the pause that it is signalled for.
    _Atomic uint32_t channel;
    // The ranks in that call, if it is collective.
    _Atomic uint32_t parties;
    _Atomic uint32_t step;
    _Atomic uint32_t step_channel;
    _Atomic uint64_t step_at;
    // Its part of the call.
    _Atomic uint64_t bytes;
    _Atomic uint64_t entered_at;
    // In calls that have returned.
    _Atomic uint64_t talking_ns;
    _Atomic uint64_t file_ns;
};

// What the job has said of one channel, as running sums that may wrap.
struct intent {
    // The bytes of MPI-IO calls, as they begin.
    _Atomic uint64_t announced;
    // Those of them that may move after their call has returned.
    _Atomic uint64_t deferred;
    // The bytes of whole phases, through ebbtide.h.
    _Atomic uint64_t stated;
    // Questions through ebbtide.h, and those that the gate has caught up with.
    _Atomic uint32_t asked;
    _Atomic uint32_t answered;
};

struct target {
    // Zero while free.
    _Atomic uint64_t key;
    // These two are of a directory, as the agent sees it.
    _Atomic uint64_t device;
    _Atomic uint64_t inode;
    char path[PATH_BYTES];
};

// The calls of one kind that were timed, which is all of them except for small reads and writes.
struct call_times {
    _Atomic uint64_t timed;
    _Atomic uint64_t cached_ns;
    _Atomic uint64_t server_calls;
    _Atomic uint64_t server_ns;
};

// Calls on one target. The first `TARGETS` tallies are shared by threads that have only just begun, and a
// thread that lasts takes one of the rest.
struct ALIGNED(64) tally {
    // Every read and then every write, by the size that it moved.
    _Atomic uint64_t sizes[2][SIZE_CLASSES];
    struct call_times times[CALL_KINDS];
    // Plus one, and zero until it is taken.
    _Atomic uint32_t target;
};

// The path of one call in many, from which the agent finds the busiest directories. All that comes before
// its last slash is the directory.
struct path_sample {
    _Atomic uint32_t state;
    _Atomic uint32_t target;
    _Atomic uint32_t kind;
    char path[SAMPLE_BYTES];
};

// The layout of a file that is moving data. Its states are those of a `PathSample`.
struct layout_sample {
    _Atomic uint32_t state;
    _Atomic uint32_t channel;
    _Atomic uint64_t size;
    _Atomic uint64_t file;
    // Of a byte that it has just moved.
    _Atomic uint64_t offset;
};

struct job {
    _Atomic uint64_t magic;
    // From 1 to 65535. It changes with the set of targets.
    _Atomic uint32_t epoch;
    // Otherwise every real file system is a target.
    _Atomic uint32_t by_directory;
    _Atomic uint32_t command_pid;
    // All scheduled files count as the first target's.
    _Atomic uint32_t striped;
    _Atomic uint32_t faults_kept;
    // Some write has been split.
    _Atomic uint32_t has_split;
    // For bytes and for calls, a bit for each target whose limit has a rate.
    _Atomic uint32_t limited[2];
    // Keeps what changes often off the cache line that every call reads.
    _Atomic uint32_t padding[6];
    // Gates hold nobody past this.
    _Atomic uint64_t lease_until;
    // Nor before this.
    _Atomic uint64_t unhindered_until;
    // Nobody waits for an answer past this.
    _Atomic uint64_t agent_until;
    // The agent's count of the job's waiting.
    _Atomic uint64_t held_ns;
    // From the job's drainer: what is on local storage, and what has been in all.
    _Atomic uint64_t pending_bytes;
    _Atomic uint64_t absorbed_bytes;
    // It has a drain under way or waiting until the first time, which the job can do without until the second.
    _Atomic uint64_t drains_until;
    _Atomic uint64_t drain_due_at;
    // The agent wants to be woken for a burst, through the futex that follows.
    _Atomic uint32_t asleep;
    _Atomic uint32_t wakeup;
    _Atomic uint32_t thread_counters_used;
    _Atomic uint32_t ranks_used;
    // Some process has used such an MPI for I/O.
    _Atomic uint32_t unknown_mpi;
    // The job's `run`s that have not ended.
    _Atomic uint32_t members;
    // One of them has warned of it.
    _Atomic uint32_t lost_agent;
    _Atomic uint32_t missed;
    _Atomic uint32_t extents_started;
    _Atomic uint32_t ranges_used;
    _Atomic uint32_t tallies_taken;
    _Atomic uint32_t samples_taken;
    // The length of the shim's tick, in units of 2⁻¹⁶ ns.
    _Atomic uint32_t tick_length;
    struct gate gates[CHANNELS];
    struct limit limits[TARGETS][2];
    struct cache_control caches[CHANNELS];
    struct extent extents[EXTENTS];
    struct fault faults[FAULTS];
    struct range ranges[RANGES];
    struct thread_counter thread_counters[THREAD_COUNTERS];
    struct rank ranks[RANKS];
    struct intent intents[CHANNELS];
    struct target targets[TARGETS];
    _Atomic uint8_t hinted_targets[PATH_BYTES];
    struct mailbox mailbox;
    struct tally tallies[TALLIES];
    // A cache. Each entry is the hash of a directory's path, with its target in the low byte.
    _Atomic uint64_t directories[DIRECTORY_SLOTS];
    struct path_sample samples[PATH_SAMPLES];
    struct layout_sample layout_samples[LAYOUT_SAMPLES];
    // The files that pass any gate, since nobody is ahead on their OST. The list ends at a zero.
    _Atomic uint64_t clear_files[CLEAR_FILES];
    // The names of its processes and of their threads that move data, as Lustre puts them in job ids. Each stays
    // until the agent takes it.
    _Atomic uint64_t programs[PROGRAMS][2];
    _Atomic uint8_t layouts[LAYOUT_SAMPLES][LAYOUT_BYTES];
};

#endif  /* EBBTIDE_JOB_LAYOUT_H */

_Static_assert(sizeof(struct job) == 1592448, "as in Rust");
