/* Tells the agent what each MPI rank is doing, and lets ranks sleep while their job is paused.
 *
 * A rank that waits for a paused one spins inside its MPI, out of our reach. So the agent signals it
 * with SIGURG, whose default is to be ignored, and our handler sleeps. The agent marks that on
 * the rank's state first, so the rank never leaves the call with the signal still on its way. */
#include "shim.h"

#define LONGEST_SLEEP (100 * MILLISECOND)
#define SIGNAL_PATIENCE 100 /* in milliseconds */

static THREAD_LOCAL struct rank *mine;
static THREAD_LOCAL bool is_deaf;
static struct rank unlisted; /* for threads beyond the table */

static _Atomic enum { UNTRIED, OURS, THEIRS } pause_signal;

struct rank *rank_of_thread(void) {
    if (__builtin_expect(mine != NULL, 1))
        return mine;
    const uint32_t tid = (uint32_t)syscall(SYS_gettid);
    for (uint32_t i = 0; i < RANKS; i++) {
        uint32_t nobody = 0, used = LOAD(job->ranks_used);
        if (LOAD(job->ranks[i].tid) || !atomic_compare_exchange_strong(&job->ranks[i].tid, &nobody, tid))
            continue;
        STORE(job->ranks[i].pid, (uint32_t)getpid());
        while (used <= i && !atomic_compare_exchange_weak(&job->ranks_used, &used, i + 1)) {
        }
        return mine = &job->ranks[i];
    }
    return mine = &unlisted;
}

void ranks_after_fork(void) {
    mine = NULL;
}

/* Ticks every few milliseconds and costs next to nothing. Summed over many calls, it is right. */
static uint64_t coarse_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 * MILLISECOND + (uint64_t)now.tv_nsec;
}

void on_pause_signal(int number) {
    (void)number;
    if (!mine || !(atomic_load(&mine->state) & RANK_SIGNALLED))
        return;
    KEEP_ERRNO;
    const uint32_t state = LOAD(mine->state), channel = LOAD(mine->channel);
    /* The ranks at a barrier may have nothing to do with the I/O, so it grows by a quarter at most. */
    const uint64_t waited = now_ns() - LOAD(mine->entered_at);
    const bool at_barrier = (state & RANK_DOING) == RANK_AT_BARRIER;
    if ((state & RANK_DOING) && channel < CHANNELS)
        gate_sleep(channel, at_barrier ? smaller(waited / 4, LONGEST_SLEEP) : LONGEST_SLEEP);
    atomic_fetch_and(&mine->state, ~RANK_SIGNALLED);
}

void pause_signal_taken(void) {
    STORE(pause_signal, THEIRS);
}

static void claim_pause_signal(void) {
    KEEP_ERRNO;
    struct sigaction old, ours = {.sa_handler = on_pause_signal, .sa_flags = SA_RESTART};
    const bool is_free = REAL(sigaction)(SIGURG, NULL, &old) == 0 &&
                         (old.sa_handler == SIG_DFL || old.sa_handler == on_pause_signal);
    STORE(pause_signal, is_free && REAL(sigaction)(SIGURG, &ours, NULL) == 0 ? OURS : THEIRS);
}

static uint32_t sleep_flag(void) {
    static THREAD_LOCAL bool has_looked;
    if (__builtin_expect(!has_looked, 0)) {
        uint64_t blocked = 0;
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof blocked);
        is_deaf = blocked >> (SIGURG - 1) & 1;
        has_looked = true;
        if (LOAD(pause_signal) == UNTRIED)
            claim_pause_signal();
    }
    return LOAD(pause_signal) == OURS && !is_deaf ? RANK_CAN_SLEEP : 0;
}

void rank_enter(uint32_t doing) {
    struct rank *rank = rank_of_thread();
    STORE(rank->entered_at, coarse_ns());
    const uint32_t state = RANK_USES_MPI | doing | (doing == RANK_TALKING ? 0 : sleep_flag());
    atomic_store_explicit(&rank->state, state, memory_order_release);
}

void rank_enter_file(unsigned channel, uint64_t bytes, uint32_t parties) {
    struct rank *rank = rank_of_thread();
    STORE(rank->channel, channel);
    STORE(rank->bytes, bytes);
    STORE(rank->parties, parties);
    rank_enter(RANK_IN_FILE);
}

void rank_leave(void) {
    struct rank *rank = rank_of_thread();
    uint32_t state = LOAD(rank->state);
    const uint64_t now = coarse_ns(), spent = now - smaller(now, LOAD(rank->entered_at));
    _Atomic uint64_t *total = (state & RANK_DOING) == RANK_IN_FILE ? &rank->file_ns : &rank->talking_ns;
    if (state & RANK_CAN_SLEEP)
        state = atomic_fetch_and(&rank->state, RANK_USES_MPI | RANK_SIGNALLED);
    else
        STORE(rank->state, RANK_USES_MPI);
    STORE(*total, LOAD(*total) + spent);
    if (__builtin_expect(state & RANK_SIGNALLED, 0)) {
        KEEP_ERRNO;
        for (int waited = 0; !is_deaf && (atomic_load(&rank->state) & RANK_SIGNALLED); waited++) {
            is_deaf = waited == SIGNAL_PATIENCE;
            syscall(SYS_nanosleep, (&(struct timespec){0, MILLISECOND}), NULL);
        }
    }
}
