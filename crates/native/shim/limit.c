/* Keeps a job to its allowances. A call is paid for once it has been made, when its size and its file system
 * are known, and returns when the rate has caught up with it. So threads are served in the order in which
 * they came, and the agent need not run for a rate to be kept. */
#include "shim.h"

/* No debt is longer than this, so that sums of times cannot wrap. */
#define LONGEST_DEBT_NS 1e17

static uint64_t bounded(double ns) {
    return (uint64_t)(ns < LONGEST_DEBT_NS ? ns : LONGEST_DEBT_NS);
}

void count_once(_Atomic uint64_t *sum, _Atomic uint64_t *until, uint64_t since, uint64_t now) {
    uint64_t before = LOAD(*until);
    while (before < now && !atomic_compare_exchange_weak(until, &before, now)) {
    }
    ADD(*sum, now - smaller(now, larger(since, before)));
}

static void wait_until(struct limit *limit, uint64_t rate, uint64_t due_at) {
    for (uint64_t now = now_ns(); now < due_at && is_bound() && !is_handler_due();) {
        const uint32_t turn = atomic_load(&limit->turn);
        const uint64_t since = now, new_rate = atomic_load(&limit->rate);
        if (!new_rate)
            return;
        due_at = now + bounded((double)(due_at - now) * (double)rate / (double)new_rate);
        rate = new_rate;
        if (LOAD(limit->is_unpressed) && atomic_exchange(&limit->is_unpressed, 0))
            wake_agent_now();
        sleep_on(&limit->turn, turn, due_at - now);
        range_renew();
        count_once(&limit->waited_ns, &limit->waited_until, since, now = now_ns());
    }
}

void limit_pay(unsigned target, unsigned resource, uint64_t amount, uint64_t took) {
    KEEP_ERRNO;
    struct limit *limit = &job->limits[target][resource];
    const uint64_t rate = atomic_load(&limit->rate), now = now_ns();
    if (!rate || !is_bound())
        return;
    /* The call's own time counts toward its cost. */
    const uint64_t earliest = now - smaller(now, took + LOAD(limit->credit_ns));
    const uint64_t cost = bounded((double)amount * 1e12 / (double)rate);
    uint64_t due_at = LOAD(limit->due_at);
    while (!atomic_compare_exchange_weak(&limit->due_at, &due_at, larger(due_at, earliest) + cost)) {
    }
    ADD(limit->spent, amount);
    wait_until(limit, rate, larger(due_at, earliest) + cost);
}
