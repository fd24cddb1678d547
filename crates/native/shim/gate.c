/* Waits for budget, and never for longer than the agent's lease. */
#include "shim.h"

#include <linux/futex.h>

#define SMALL_BYTES_PER_SECOND (256 * KIB)
#define LONGEST_LEASE (2000 * MILLISECOND)
#define LONGEST_SLEEP (100 * MILLISECOND)

_Atomic uint64_t unhindered_until;

void wake_agent_now(void) {
    atomic_fetch_add(&job->wakeup, 1);
    syscall(SYS_futex, &job->wakeup, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void wake_agent(void) {
    if (LOAD(job->asleep) && atomic_exchange(&job->asleep, 0))
        wake_agent_now();
}

/* Logs go past a closed gate: each descriptor has a small allowance for small calls. */
static bool is_small(int fd, size_t size) {
    struct file *file = file_entry(fd);
    if (!file || size > SMALL_CALL)
        return false;
    uint32_t second = (uint32_t)(now_ns() / (1000 * MILLISECOND));
    if (atomic_exchange(&file->small_second, second) != second)
        STORE(file->small_bytes, 0);
    return ADD(file->small_bytes, (uint32_t)size) + size <= SMALL_BYTES_PER_SECOND;
}

/* The table can be out of date if the descriptor was replaced by a call that we don't see, and a
 * pipe or socket must never wait. Nor does a big read of a small file. */
static bool must_wait(unsigned channel, int fd, size_t size) {
    if (fd == NO_DESCRIPTOR)
        return size > SMALL_CALL;
    if (is_small(fd, size))
        return false;
    struct file_facts facts = file_facts(fd);
    if (!facts.regular) {
        file_forget((unsigned)fd, (unsigned)fd);
        return false;
    }
    const uint64_t held = channel % 2 == WRITE || facts.size >= size ? size : file_size(fd);
    return held >= size || !is_small(fd, held);
}

/* A lease that is too long to be true was scribbled, or is on another namespace's clock. */
static bool is_valid(uint64_t lease_until, uint64_t now) {
    return lease_until > now && lease_until - now <= LONGEST_LEASE;
}

bool is_agent_there(void) {
    return is_valid(LOAD(job->agent_until), now_ns());
}

bool is_bound(void) {
    const uint64_t now = now_ns();
    return !LOAD(waiting_closes) && is_valid(atomic_load(&job->lease_until), now) &&
           now >= larger(LOAD(job->unhindered_until), LOAD(unhindered_until));
}

static bool is_limited(struct gate *gate) {
    return (atomic_load(&gate->flags) & GATE_LIMITED) && is_bound();
}

void sleep_on(_Atomic uint32_t *futex, uint32_t seen, uint64_t time) {
    const struct timespec timeout = {0, (long)smaller(time, LONGEST_SLEEP)};
    syscall(SYS_futex, futex, FUTEX_WAIT, seen, &timeout, NULL, 0);
}

/* Any budget at all admits a call. What it overdraws is debt, which later calls wait off. */
static bool take(struct gate *gate, size_t size) {
    int64_t budget = atomic_load(&gate->budget);
    while (budget > 0)
        if (atomic_compare_exchange_weak(&gate->budget, &budget, budget - (int64_t)size))
            return true;
    return false;
}

size_t gate_pass(unsigned channel, int fd, size_t size) {
    struct gate *gate = &job->gates[channel];
    size = smaller(size, LONGEST_CALL);
    if (!is_limited(gate) || layout_is_clear(fd))
        return 0;
    if (take(gate, size))
        return size;
    if (!must_wait(channel, fd, size))
        return 0;

    if (channel % 2 == WRITE && gate_is_paused(channel))
        write_back_settle(fd, channel);
    struct thread_counter *thread_counter = thread_counter_of(channel);
    size_t taken = 0;
    for (uint64_t since = now_ns();;) {
        uint32_t turn = atomic_load(&gate->turn);
        if (!is_limited(gate) || layout_is_clear(fd) || (taken = take(gate, size) ? size : 0))
            break;
        if (is_handler_due()) {
            ADD(gate->budget, -(int64_t)(taken = size));
            break;
        }
        STORE(thread_counter->state, THREAD_COUNTER_WAITING);
        /* A signal only wakes us: a call on a regular file would not have failed with EINTR. */
        sleep_on(&gate->turn, turn, LONGEST_SLEEP);
        range_renew();
        uint64_t now = now_ns();
        ADD(thread_counter->waited_ns, now - since);
        since = now;
    }
    STORE(thread_counter->state, THREAD_COUNTER_MOVING);
    return taken;
}

void gate_refund(unsigned channel, size_t taken, ssize_t result) {
    size_t used = result > 0 ? (size_t)result : 0;
    if (taken > used)
        ADD(job->gates[channel].budget, (int64_t)(taken - used));
}

bool gate_is_paused(unsigned channel) {
    return (atomic_load(&job->gates[channel].flags) & GATE_PAUSED) && is_limited(&job->gates[channel]);
}

void gate_sleep(unsigned channel, uint64_t longest) {
    const uint32_t turn = atomic_load(&job->gates[channel].turn);
    if (gate_is_paused(channel))
        sleep_on(&job->gates[channel].turn, turn, longest);
}

void gate_await(unsigned channel, _Atomic uint32_t *counter, uint32_t value, uint64_t longest) {
    for (const uint64_t until = now_ns() + longest;;) {
        const uint32_t turn = atomic_load(&job->gates[channel].turn);
        const uint64_t now = now_ns();
        if ((int32_t)(atomic_load(counter) - value) >= 0 || now >= until || !is_agent_there())
            return;
        sleep_on(&job->gates[channel].turn, turn, until - now);
    }
}
