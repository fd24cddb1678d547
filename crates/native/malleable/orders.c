/* The first rank's part: it times the iterations, takes the agent's orders, and decides. */

/* Checks are about this far apart, where iterations are shorter. */
#define CHECK_EVERY 0.005
#define LONGEST_STRIDE 1000
#define BALANCE_EVERY 1.0
/* Balancing may take one part in this many of the time. */
#define BALANCE_THRIFT 50

static uint64_t nanoseconds(double seconds) {
    return seconds > 0 ? (uint64_t)(seconds * 1e9) : 0;
}

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median, which passes over the windows that hold a checkpoint. */
static double usual(const double *windows, int count) {
    double sorted[WINDOWS];
    memcpy(sorted, windows, sizeof sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, rising);
    return sorted[count / 2];
}

static void time_window(struct leader *leader, int64_t iteration, double now) {
    const double iterations = (double)(iteration - leader->opened_in);
    if (iterations > 0) {
        const double each = (now - leader->opened_at) / iterations;
        leader->windows[0][leader->window_count % WINDOWS] = each;
        leader->windows[1][leader->window_count % WINDOWS] = leader->computed / iterations;
        leader->window_count = leader->window_count + 1 - (leader->window_count == 2 * WINDOWS - 1) * WINDOWS;
        const int64_t fitting = each * LONGEST_STRIDE > CHECK_EVERY ? (int64_t)(CHECK_EVERY / each) : LONGEST_STRIDE;
        leader->stride = most(1, least(fitting, 2 * leader->stride));
    }
    const int count = (int)least(leader->window_count, WINDOWS);
    if (leader->mailbox && count >= 3 && count % 2) {
        leader->mailbox->compute_ns = nanoseconds(usual(leader->windows[1], count));
        leader->mailbox->iteration_ns = nanoseconds(usual(leader->windows[0], count));
        if (count == 3)
            leader->wake_agent();
    }
    leader->opened_at = now;
    leader->opened_in = iteration;
    leader->computed = 0;
}

static void answer(struct leader *leader, uint32_t verdict) {
    leader->order.stage = NO_ORDER;
    leader->mailbox->verdict = verdict;
    leader->mailbox->answered = leader->order.serial;
    leader->wake_agent();
}

static void take_order(struct job *job) {
    struct leader *leader = job->leader;
    struct mailbox *mailbox = leader->mailbox;
    struct order order = {.serial = mailbox ? mailbox->order : 0, .stage = WAITING};
    if (order.serial == leader->order.serial || order.serial % 2)
        return;
    order.kind = mailbox->order_kind;
    order.size = (int)least(mailbox->order_size, INT_MAX);
    order.at = (int64_t)(mailbox->order_at & INT64_MAX / 4);
    order.span = (int64_t)(mailbox->order_span & INT64_MAX / 4);
    order.back_by = (int64_t)(mailbox->order_back_by & INT64_MAX / 4);
    order.back_to = job->shown.size;
    if (mailbox->order != order.serial)
        return;
    leader->order = order;
    if (order.kind != ORDER_STOP && (order.size < 1 || order.size > job->agreed.max_size))
        answer(leader, BAD_SIZE);
}

static int64_t return_at(const struct order *order, int64_t from) {
    return order->back_by ? least(from + order->span, order->back_by) : from + order->span;
}

/* What is to be done at the next check, and when the one after it is. */
static struct decision decide(struct job *job) {
    struct leader *leader = job->leader;
    struct order *order = &leader->order;
    const int64_t check = job->agreed.check_at;
    const double now = MPI_Wtime();
    time_window(leader, job->agreed.iteration, now);
    if (order->stage != DECIDED)
        take_order(job);
    struct decision decision = {.next_check = check + leader->stride};
    if (order->stage == WAITING && order->at > check) {
        decision.next_check = least(decision.next_check, order->at);
    } else if (order->stage == WAITING && order->span && return_at(order, check) <= check) {
        answer(leader, OVERRULED);
    } else if (order->stage == WAITING) {
        order->stage = DECIDED;
        decision.stops = order->kind == ORDER_STOP;
        decision.size = order->size;
        if (order->span)
            decision.next_check = least(decision.next_check, return_at(order, check));
    } else if (leader->may_balance && job->timed && job->shown.size > 1 && now >= leader->balance_at) {
        decision.balances = true;
        leader->balance_at = now + BALANCE_EVERY;
    }
    return decision;
}

/* After rows have moved, or failed to. */
static void restart_timing(struct job *job, double took) {
    struct leader *leader = job->leader;
    leader->opened_at = MPI_Wtime();
    leader->opened_in = job->agreed.iteration;
    leader->computed = 0;
    leader->balance_at = leader->opened_at + BALANCE_EVERY / 4 + took * BALANCE_THRIFT;
}

/* `is_wish` says that the program asked for the size itself, which overrules any order. */
static void report(struct job *job, uint32_t verdict, bool is_wish, double took) {
    static const char *const causes[] = {
        [NO_MEMORY] = "a rank lacks the memory for its new rows",
        [NO_SPAWN] = "a rank could not be spawned",
        [OTHER_DATA] = "the ranks have not registered the same data",
    };
    struct leader *leader = job->leader;
    struct order *order = &leader->order;
    const int size = job->shown.size;
    if (verdict != DONE)
        say("warning: the job stays at %d ranks and does not go to %d: %s", size, job->agreed.to,
            causes[verdict]);
    else if (is_wish || order->kind == ORDER_OWN)
        leader->own_size = size;
    if (size != job->agreed.from)
        leader->window_count = 0;
    if (!leader->mailbox)
        return;
    if (size != job->agreed.from) {
        leader->mailbox->iteration_ns = 0;
        leader->mailbox->resize_ns = nanoseconds(took);
    }
    leader->mailbox->own_size = (uint32_t)leader->own_size;
    leader->mailbox->size = (uint32_t)size;
    leader->mailbox->resizes = (uint32_t)job->agreed.resizes;
    if (order->stage != NO_ORDER && (is_wish || verdict != DONE || !order->span)) {
        answer(leader, is_wish ? OVERRULED : verdict);
    } else if (order->stage != NO_ORDER) {
        /* The way back is the job's own affair, whatever becomes of the daemon. */
        *order = (struct order){.serial = order->serial, .kind = ORDER_LOAN, .size = order->back_to,
                                .at = return_at(order, job->agreed.iteration), .stage = WAITING};
    }
    leader->wake_agent();
}
