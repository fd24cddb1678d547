/* The shim: preloaded into every process of a job, it counts bytes, waits at the agent's gates and
 * splits the long calls that are safe to split.
 *
 * It runs inside other people's programs, in signal handlers and between fork and exec. So on the
 * data path it has no lock, allocation, thread or descriptor of its own, and it leaves errno as
 * the real call left it. */
#ifndef EBBTIDE_SHIM_H
#define EBBTIDE_SHIM_H

#include "real.h"
#include "shared.h"

#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>

_Static_assert(sizeof(off_t) == 8 && sizeof(void *) == 8, "the shim is for 64-bit Linux");

/* The kinds of call that have yet to report a fault. */
enum owed { OWED_TO_WRITE = 1, OWED_TO_CLOSE = 2, OWED_TO_SYNC = 4 };

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define MILLISECOND ((uint64_t)1000000)
#define SMALL_CALL (64 * KIB)
#define SMALLEST_PIECE MIB
#define LONGEST_CALL ((size_t)0x7ffff000) /* Linux moves no more than this at once */

#define AT_CURSOR ((off_t)-1)
#define NO_DESCRIPTOR (-1)

#define LOAD(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define STORE(place, value) atomic_store_explicit(&(place), value, memory_order_relaxed)
#define ADD(place, value) atomic_fetch_add_explicit(&(place), value, memory_order_relaxed)
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* Declares `last`'s variadic successor as `argument`. Reading one that was not passed is harmless
 * on the 64-bit calling conventions, where it is a register. */
#define VARIADIC(last)                                                                             \
    va_list rest;                                                                                  \
    va_start(rest, last);                                                                          \
    long argument = va_arg(rest, long);                                                            \
    va_end(rest)

static inline void restore_errno(const int *saved) {
    errno = *saved;
}

/* Puts errno back when the enclosing block is left. */
#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) int kept_errno = errno

static inline size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MILLISECOND + (uint64_t)now.tv_nsec;
}

/* start.c */

extern struct job *job; /* null until the shim has started, and outside a job */
extern _Atomic bool is_confined; /* by seccomp, so the shim may make no system call of its own */

/* Null unless the file is of this size, and begins with this number. */
void *map_shared(const char *path, size_t size, uint64_t magic);

static inline bool is_in_job(void) {
    return job && !LOAD(is_confined);
}

/* files.c: what each descriptor refers to */

#define FILES 65536 /* higher descriptors are looked up afresh on every call */
#define FILE_TARGET 0xffu
#define FILE_REGULAR 0x100u
#define FILE_OWN 0x200u /* opened by this process, and not since shared by a fork */
#define FILE_DUPLICATE 0x400u /* made by dup, and not used since */
#define FILE_EPOCH_SHIFT 16
#define NO_TARGET 0xffu

/* A piece of a file that is on its way from the page cache to storage. */
struct flight {
    uint64_t from, span, bytes;
    uint64_t began;
    long switches; /* the thread's, when it began */
};

struct file {
    _Atomic uint32_t kind;
    _Atomic uint16_t extent;      /* index plus one, once it has been written in bulk */
    _Atomic uint8_t cache;        /* where its writes go first */
    _Atomic uint8_t turns;        /* further extents of pages that it has begun, or syncs made for it */
    _Atomic uint32_t small_bytes; /* let past a closed gate during small_second */
    _Atomic uint32_t small_second;
    _Atomic uint16_t splits, closes; /* that are under way on it */
    _Atomic uint8_t home;            /* the target that its metadata calls count on, plus one */
    _Atomic uint16_t home_epoch;     /* in which its home is known to be its own target too, or zero */
    _Atomic uint16_t slot;           /* index plus one, if it has been absorbed */
    _Atomic uint64_t identity;
    struct flight flight;
    _Atomic uint64_t moved, moved_at_look, looked_at; /* for the looks at its layout */
};

struct file_facts {
    bool regular, directory, mount_root;
    uint64_t device, inode, size;
};

extern struct file files[FILES];

uint32_t file_classify(int fd);
unsigned target_of_path(const char *path);
/* Of the directory at `path` under `dir`, whose parent's is `parent` or else NO_TARGET. NO_TARGET if
 * there is no such directory. */
unsigned target_of_directory(int dir, const char *path, unsigned parent);
/* Of a descriptor that may be anything, or of AT_FDCWD. */
unsigned target_of_descriptor(int fd);
/* A path that leads to the open file itself. */
void descriptor_name(int fd, char name[40]);
/* Writes up to `size` bytes of its path, with no end mark, and returns their number or -1. */
long file_path(int fd, char *path, size_t size);
void file_set_home(int fd, unsigned target);
struct file_facts file_facts(int fd);
/* The size in the facts can be stale on a network file system. This one may cost a round trip. */
uint64_t file_size(int fd);
/* The magic number of a channel's file system, which is asked for once. */
uint32_t file_system_type(unsigned channel, int fd);
int file_opened(int fd);
int file_duplicated(int from, int to);
void file_forget(unsigned first, unsigned last);
void files_disown(void);
/* No descriptor from this one on has an entry. */
int files_in_use(void);

/* Never zero. */
static inline uint64_t file_identity(struct file_facts facts) {
    return (facts.inode * 0x9e3779b97f4a7c15ull ^ facts.device << 1) | 1;
}

static inline struct file *file_entry(int fd) {
    return (unsigned)fd < FILES ? &files[fd] : NULL;
}

static inline uint32_t file_kind(int fd) {
    uint32_t kind = (unsigned)fd < FILES ? LOAD(files[fd].kind) : 0;
    return kind && kind >> FILE_EPOCH_SHIFT == LOAD(job->epoch) ? kind : file_classify(fd);
}

static inline unsigned channel_of(int fd, enum direction direction) {
    return 2 * (file_kind(fd) & FILE_TARGET) + direction;
}

static inline bool is_scheduled(unsigned channel) {
    return channel < 2 * TARGETS;
}

/* thread_counters.c: each thread's counters */

/* A thread's private state on one channel. */
struct way {
    uint16_t thread_counter, async_thread_counter; /* index plus one */
    uint16_t tally;            /* index plus one, and zero where nothing is scheduled */
    uint16_t watch;            /* this many more small calls are to be timed for the tally */
    int16_t credit_kib;        /* small calls go untimed until this runs out */
    bool cold;                 /* the last call that was looked into slept or had blocks read */
    bool is_caching;           /* its writes are going no further than the page cache */
    uint32_t noted;            /* its thread counter's `moved` after its last timed write; it may wrap */
};

extern THREAD_LOCAL struct way ways[CHANNELS];

uint16_t thread_counter_take(unsigned channel, uint32_t state);
void thread_counters_after_fork(void);

/* `stored` changes last, and tells the agent that the rest is up to date. */
static inline void thread_counter_stored(struct thread_counter *thread_counter, size_t size, uint64_t began) {
    const uint64_t now = now_ns();
    ADD(thread_counter->stalled_ns, now - smaller(now, began));
    if (size) {
        STORE(thread_counter->stored_at, now);
        atomic_fetch_add(&thread_counter->stored, size);
    }
}

/* The thread is about to wait for a cache to drain this much. */
static inline void thread_counter_syncing(struct thread_counter *thread_counter, size_t size) {
    STORE(thread_counter->pending, size);
    STORE(thread_counter->state, THREAD_COUNTER_SYNCING);
}

static inline struct thread_counter *thread_counter_of(unsigned channel) {
    if (__builtin_expect(!ways[channel].thread_counter, 0))
        ways[channel].thread_counter = thread_counter_take(channel, THREAD_COUNTER_MOVING);
    return &job->thread_counters[ways[channel].thread_counter - 1];
}

static inline void thread_counter_synced(unsigned channel, size_t size, uint64_t began) {
    struct thread_counter *thread_counter = thread_counter_of(channel);
    if (size)
        STORE(job->caches[channel].synced_at, now_ns());
    thread_counter_stored(thread_counter, size, began);
    STORE(thread_counter->pending, 0);
    STORE(thread_counter->state, THREAD_COUNTER_MOVING);
}

/* Whether the thread's writes only fill the page cache, so that holding them would help nobody. */
static inline bool is_spared(unsigned channel) {
    return ways[channel].is_caching && (LOAD(job->caches[channel].flags) & CACHE_SPARED);
}

/* gate.c: waiting for a turn */

extern _Atomic uint64_t unhindered_until; /* of this process alone, which has caught a signal */

/* Whether grants hold: their lease runs, and the job has not been told to end. */
bool is_bound(void);
/* Until the futex is no longer as seen, or for `time`, but for no more than a moment. */
void sleep_on(_Atomic uint32_t *futex, uint32_t seen, uint64_t time);
/* Waits until the channel has budget, and returns how much of it was taken. */
size_t gate_pass(unsigned channel, int fd, size_t size);
void gate_refund(unsigned channel, size_t taken, ssize_t result);
bool gate_is_paused(unsigned channel);
bool is_agent_there(void);
/* Sleeps, if the channel is paused, until the gate changes or for `longest`. */
void gate_sleep(unsigned channel, uint64_t longest);
/* Sleeps until the agent has brought a counter up to `value`, or has gone, or for `longest`. */
void gate_await(unsigned channel, _Atomic uint32_t *counter, uint32_t value, uint64_t longest);
/* The first wakes the agent only if it sleeps between bursts. */
void wake_agent(void);
void wake_agent_now(void);

/* limit.c: keeping to an allowance */

static inline bool has_limit(unsigned target, unsigned resource) {
    return target < TARGETS && __builtin_expect(LOAD(job->limited[resource]) >> target & 1, 0);
}

/* Adds a stretch of time to a sum that has been counted up to `until`, so that overlaps count once. */
void count_once(_Atomic uint64_t *sum, _Atomic uint64_t *until, uint64_t since, uint64_t now);
/* For a call that has just taken so many nanoseconds. It returns when the rate allows. */
void limit_pay(unsigned target, unsigned resource, uint64_t amount, uint64_t took);

static inline void limit_if_any(unsigned target, unsigned resource, ssize_t amount, uint64_t took) {
    if (has_limit(target, resource) && amount > 0)
        limit_pay(target, resource, (uint64_t)amount, took);
}

/* ranks.c: threads that call MPI or ebbtide.h */

struct rank *rank_of_thread(void);
void ranks_after_fork(void);
void rank_enter(uint32_t doing);
void rank_enter_file(unsigned channel, uint64_t bytes, uint32_t parties);
void rank_leave(void);
void on_pause_signal(int number);
/* The program has set a disposition of its own for SIGURG. */
void pause_signal_taken(void);

/* call.c: the accounting around one real call */

static inline unsigned size_class(ssize_t size) {
    const unsigned bits = 64 - (unsigned)__builtin_clzll((size > 0 ? (uint64_t)size : 0) | 255);
    return (unsigned)smaller((bits - 7) / 2, SIZE_CLASSES - 1);
}

struct call {
    struct thread_counter *thread_counter; /* null when nothing is counted */
    unsigned channel;
    int fd;
    off_t offset;
    size_t taken;
    uint64_t began; /* zero unless the call is timed */
    long sleeps;    /* negative unless the call is looked into */
    long blocks;    /* that the thread had written by then */
    bool has_claim;
    _Atomic uint64_t *sizes; /* null when the call is not tallied */
    uint64_t started;        /* on the stopwatch; zero unless it is timed for the tally */
    unsigned kind;
};

/* A piece of a split call is under way, which is no call of its own. */
extern THREAD_LOCAL bool is_in_piece;

/* How often the thread has left its processor. */
long thread_switches(void);
bool call_begin_slowly(struct call *call, int fd, enum direction direction, size_t size, off_t offset);
void call_end_timed(struct call *call, ssize_t result);

/* The usual small call costs two table look-ups here and two additions in call_end. It takes no
 * branch, since a system call leaves the processor's predictions cold.
 *
 * Returns false, with errno set, if the call is to fail with an error that we owe the program. */
static inline bool call_begin(struct call *call, int fd, enum direction direction, size_t size,
                              off_t offset) {
    struct job *const shared = job;
    if (LIKELY(shared && (unsigned)fd < FILES)) {
        const uint32_t kind = LOAD(files[fd].kind);
        const unsigned channel = 2 * (kind & FILE_TARGET) + direction;
        struct way *way = &ways[channel];
        const int credit = way->credit_kib - 1 - (int)(size / KIB);
        if (LIKELY((kind >> FILE_EPOCH_SHIFT == LOAD(shared->epoch)) & (way->thread_counter != 0) &
                   !(way->cold | way->watch) &
                   (size < SMALL_CALL) & (credit >= 0) &
                   !(LOAD(shared->gates[channel].flags) | LOAD(shared->limited[LIMIT_BYTES])))) {
            way->credit_kib = (int16_t)credit;
            call->thread_counter = &shared->thread_counters[way->thread_counter - 1];
            call->sizes = way->tally ? shared->tallies[way->tally - 1].sizes[direction] : NULL;
            call->started = 0;
            return true;
        }
    }
    return call_begin_slowly(call, fd, direction, size, offset);
}

static inline ssize_t call_end(struct call *call, ssize_t result) {
    if (LIKELY(call->thread_counter && result > 0))
        ADD(call->thread_counter->moved, (uint64_t)result);
    if (LIKELY(call->sizes))
        ADD(call->sizes[size_class(result)], 1);
    if (!LIKELY(call->started == 0))
        call_end_timed(call, result);
    return result;
}

/* The value of `real_call`, made and counted as one call. */
#define COUNTED(fd, direction, size, offset, real_call)                                            \
    ({                                                                                             \
        struct call counted_;                                                                      \
        call_begin(&counted_, fd, direction, size, offset) ? call_end(&counted_, real_call) : -1;  \
    })

/* pins.c: a close waits for the split calls on its descriptor */

extern _Atomic unsigned waiting_closes;

/* Returns false if the descriptor is being closed. */
bool descriptor_pin(int fd);
void descriptor_unpin(int fd);
void descriptor_close_begin(int fd);
void descriptor_close_end(int fd);
void pins_after_fork(void);

/* defer.c: signal handlers and cancellation wait for the end of a split call */

struct deferral {
    uint64_t signals, outer; /* that it has blocked, and that were deferred already */
    int cancel_state;
};

struct deferral defer_begin(void);
void defer_end(struct deferral deferral);
/* A deferred signal has come, so this thread's call must not be held any longer. */
bool is_handler_due(void);

/* ranges.c: a split write stays whole */

/* Waits until no write that could tear this one is under way. False if the thread gets no new claim. */
bool range_claim(int fd, off_t offset, size_t size, bool is_split);
/* Claims a whole file that is about to be truncated, if any write of the job is being split. It is the
 * file at `path` under `dir` or, with no path, `dir` itself. */
bool range_claim_for_truncation(int dir, const char *path);
void range_renew(void);
void range_release(void);

/* split.c: long calls in pieces */

/* Moves the next piece, of at most *size bytes, and lowers *size if it asks for fewer. */
typedef ssize_t piece_mover(void *context, size_t done, size_t *size);

bool has_size_limit(void);
/* SIZE_MAX where calls are not to be split. */
size_t split_piece_size(unsigned channel);
bool split_is_safe(int fd, enum direction direction, size_t size, bool uses_cursor);
ssize_t split_run(unsigned channel, size_t size, piece_mover *move, void *context);
/* False, having done nothing, when the call has to be made whole. */
bool split_buffers(int fd, enum direction direction, const struct iovec *buffers, size_t size,
                   off_t offset, ssize_t *result);
/* The same at the cursor, for a call of libc's own, which other preloads must not see. */
bool split_unseen(int fd, enum direction direction, void *data, size_t size, ssize_t *result);

/* cache.c: where a write's bytes have gone */

struct write {
    struct thread_counter *thread_counter;
    unsigned channel;
    int fd;
    off_t offset;
    size_t size;
    size_t unnoted; /* with the untimed calls before it */
    uint64_t began;
    bool is_looked_into, slept, counted_blocks;
};

/* Counts what reached storage, and records the rest. It never waits. */
uint32_t cache_wrote(const struct write *write);

/* layouts.c: where a file lies on Lustre */

/* For a descriptor that has just moved `size` bytes, up to `end` or else AT_CURSOR. */
void layout_note(int fd, unsigned channel, size_t size, off_t end);
/* Whether the file may pass a shut gate. */
bool layout_is_clear(int fd);

/* programs.c */

void program_note(void);

/* writeback.c: moving cached bytes in the job's own turn */

/* Waits for storage if the file has more in a cache than the agent allows. */
void write_back_if_due(int fd, unsigned channel);
/* Waits for what the descriptor has on its way, so that a pause begins with nothing in flight. */
void write_back_settle(int fd, unsigned channel);

/* waits.c: the accounting around a sync or a close */

struct wait {
    struct thread_counter *thread_counter; /* null when nothing is counted */
    unsigned channel;
    uint32_t cache;
    bool is_close;
    bool is_sure;    /* the call is known to wait for the backlog */
    bool is_telling; /* its time says whether closes wait on this mount */
    uint64_t identity, bytes, written, began;
    long switches;
    bool is_owed;    /* the call has yet to be paid for, on this target and having taken this long */
    unsigned home;
    uint64_t took;
};

/* For at most `most` bytes of the file. */
struct wait wait_begin_sync(int fd, uint64_t most);
/* For the descriptor's file system or, with NO_DESCRIPTOR, the one with the largest backlog. */
struct wait wait_begin_sync_all(int fd);
struct wait wait_begin_close(int fd);
void wait_end(struct wait wait);
/* Ends the wait, and returns the call's result or else an error that we owe the program. */
int wait_result(struct wait wait, int result);

/* Waiting for less is small I/O, such as a log's. */
static inline bool is_bulk(const struct wait *wait) {
    return larger(wait->bytes, wait->written) >= SMALL_CALL;
}

/* faults.c: write-back errors that we owe the program */

/* Zero if there is none. */
int fault_take(uint64_t identity, enum owed to);
/* An error that a close has reported is no concern of whoever opens the file next. */
void faults_reopened(uint64_t identity);

/* probe.c */

void probe_before_lock(void);
extern _Atomic bool takes_locks;

/* chain.c: long AIO requests in pieces */

/* False, having done nothing, when the request has to be made whole. */
bool chain_start(struct aiocb *whole, enum direction direction);
void chain_poll(const struct aiocb *whole, bool to_the_end);

/* wrap_aio.c: aio_read or aio_write, and aio_error, counted */

int aio_submit(struct aiocb *control, enum direction direction);
int aio_poll(const struct aiocb *control);
void aio_after_fork(void);

/* wrap_posix.c */

bool is_readable(const void *start, size_t size);
/* Zero for an array that the kernel will refuse. */
size_t total_size(const struct iovec *buffers, int count);

/* wrap_stdio.c */

typedef ssize_t stream_function(FILE *stream, void *data, ssize_t size);

extern stream_function *real_stream[2]; /* by direction */
extern bool counts_stream_calls;        /* the fallback is in use */

void stdio_start(void);

/* wrap_descriptors.c */

long close_by_number(int fd);

/* environment.c */

#define PRELOADS "LD_PRELOAD="

/* Where a list of preloads names the shim, or null. */
char *shim_entry(char *list, size_t *length);
void remove_shim_entry(char *list);
/* `prefix` is the name with its equals sign. */
char **find_variable(char *const *environment, const char *prefix);
void remove_variable(const char *prefix);
/* From all that this process starts. */
void withhold_the_shim(void);
void report_missed(uint32_t what);

/* wrap_exec.c */

void withhold_the_shim_if_gone(void);

/* hosts.c */

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A word may go on with an equals sign and a value. */
bool is_one_of(const char *word, const char *const *list);
bool leaves_the_host(char **arguments);

/* launchers.c */

/* Joins the job on this node, if a launcher has brought the shim here without one. */
void launchers_arrive(char **arguments);
void launchers_start(char **arguments);

/* ../behind: writing behind, which only the second build of the shim has */

#ifdef WRITES_BEHIND
void behind_start(void);
/* The slot of a file that has been absorbed, plus one. */
uint16_t behind_slot(struct file_facts facts);
/* Before a launcher starts programs that would not find what is pending here. */
void behind_launch(bool stays_in_job);
#else
#define behind_start() ((void)0)
#define behind_slot(facts) 0
#define behind_launch(stays_in_job) ((void)0)
#endif

/* wrap_mpi_file.c: the thread is in an open of several ranks, and whether its open has been absorbed */

extern THREAD_LOCAL bool is_opening_together, has_opened_locally;

/* foreign.c */

bool is_glibc(void);
/* Under glibc alone. */
void after_fork(void (*in_both)(void), void (*in_child)(void));

#endif
