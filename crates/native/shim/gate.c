/* Waits for budget, and never for longer than the agent's lease. */
#include "shim.h"

#include <linux/futex.h>

#define SMALL_BYTES_PER_SECOND (256 * KIB)
#define LONGEST_LEASE (2000 * MILLISECOND)
#define NAP (100 * MILLISECOND)

_Atomic bool terminating;

void ring_bell(void) {
    if (LOAD(job->asleep) && atomic_exchange(&job->asleep, 0)) {
        atomic_fetch_add(&job->bell, 1);
        syscall(SYS_futex, &job->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    }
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
    if (is_small(fd, size))
        return false;
    struct file_facts facts = file_facts(fd);
    if (!facts.regular) {
        file_forget((unsigned)fd, (unsigned)fd);
        return false;
    }
    return channel % 2 == WRITE || facts.size >= size || !is_small(fd, facts.size);
}

static bool is_limited(struct gate *gate) {
    if (!(atomic_load(&gate->flags) & GATE_LIMITED) || LOAD(terminating))
        return false;
    uint64_t lease_until = atomic_load(&job->lease_until), now = now_ns();
    /* A lease that is too long to be true was scribbled, or is on another namespace's clock. */
    if (lease_until <= now || lease_until - now > LONGEST_LEASE)
        return false;
    return now >= LOAD(job->unhindered_until);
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
    if (!is_limited(gate))
        return 0;
    if (take(gate, size))
        return size;
    if (!must_wait(channel, fd, size))
        return 0;

    if (channel % 2 == WRITE)
        flush_finish(fd);
    struct lane *lane = lane_of(channel);
    size_t taken = 0;
    for (uint64_t since = now_ns();;) {
        uint32_t turn = atomic_load(&gate->turn);
        if (!is_limited(gate) || (taken = take(gate, size) ? size : 0))
            break;
        if (is_handler_due()) {
            ADD(gate->budget, -(int64_t)(taken = size));
            break;
        }
        STORE(lane->state, LANE_WAITING);
        /* A signal only wakes us: a call on a regular file would not have failed with EINTR. */
        syscall(SYS_futex, &gate->turn, FUTEX_WAIT, turn, &(struct timespec){0, NAP}, NULL, 0);
        uint64_t now = now_ns();
        ADD(lane->waited_ns, now - since);
        since = now;
    }
    STORE(lane->state, LANE_MOVING);
    return taken;
}

void gate_refund(unsigned channel, size_t taken, ssize_t result) {
    size_t used = result > 0 ? (size_t)result : 0;
    if (taken > used)
        ADD(job->gates[channel].budget, (int64_t)(taken - used));
}
