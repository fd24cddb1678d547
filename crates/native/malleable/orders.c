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

static void time_window(struct chair *chair, int64_t iteration, double now) {
    const double iterations = (double)(iteration - chair->opened_in);
    if (iterations > 0) {
        const double each = (now - chair->opened_at) / iterations;
        chair->windows[0][chair->window_count % WINDOWS] = each;
        chair->windows[1][chair->window_count % WINDOWS] = chair->computed / iterations;
        chair->window_count = chair->window_count + 1 - (chair->window_count == 2 * WINDOWS - 1) * WINDOWS;
        const int64_t fitting = each * LONGEST_STRIDE > CHECK_EVERY ? (int64_t)(CHECK_EVERY / each) : LONGEST_STRIDE;
        chair->stride = most(1, least(fitting, 2 * chair->stride));
    }
    const int count = (int)least(chair->window_count, WINDOWS);
    if (chair->mailbox && count >= 3 && count % 2) {
        chair->mailbox->compute_ns = nanoseconds(usual(chair->windows[1], count));
        chair->mailbox->iteration_ns = nanoseconds(usual(chair->windows[0], count));
        if (count == 3)
            chair->ring();
    }
    chair->opened_at = now;
    chair->opened_in = iteration;
    chair->computed = 0;
}

static void answer(struct chair *chair, uint32_t verdict) {
    chair->order.stage = NO_ORDER;
    chair->mailbox->verdict = verdict;
    chair->mailbox->answered = chair->order.serial;
    chair->ring();
}

static void take_order(struct job *job) {
    struct chair *chair = job->chair;
    struct mailbox *mailbox = chair->mailbox;
    struct order order = {.serial = mailbox ? mailbox->order : 0, .stage = WAITING};
    if (order.serial == chair->order.serial || order.serial % 2)
        return;
    order.kind = mailbox->order_kind;
    order.size = (int)least(mailbox->order_size, INT_MAX);
    order.at = (int64_t)(mailbox->order_at & INT64_MAX / 4);
    order.span = (int64_t)(mailbox->order_span & INT64_MAX / 4);
    order.back_by = (int64_t)(mailbox->order_back_by & INT64_MAX / 4);
    order.back_to = job->shown.size;
    if (mailbox->order != order.serial)
        return;
    chair->order = order;
    if (order.kind != ORDER_STOP && (order.size < 1 || order.size > job->course.max_size))
        answer(chair, BAD_SIZE);
}

static int64_t return_at(const struct order *order, int64_t from) {
    return order->back_by ? least(from + order->span, order->back_by) : from + order->span;
}

/* What is to be done at the next check, and when the one after it is. */
static struct decision decide(struct job *job) {
    struct chair *chair = job->chair;
    struct order *order = &chair->order;
    const int64_t check = job->course.check_at;
    const double now = MPI_Wtime();
    time_window(chair, job->course.iteration, now);
    if (order->stage != DECIDED)
        take_order(job);
    struct decision decision = {.next_check = check + chair->stride};
    if (order->stage == WAITING && order->at > check) {
        decision.next_check = least(decision.next_check, order->at);
    } else if (order->stage == WAITING && order->span && return_at(order, check) <= check) {
        answer(chair, OVERRULED);
    } else if (order->stage == WAITING) {
        order->stage = DECIDED;
        decision.stops = order->kind == ORDER_STOP;
        decision.size = order->size;
        if (order->span)
            decision.next_check = least(decision.next_check, return_at(order, check));
    } else if (chair->may_balance && job->timed && job->shown.size > 1 && now >= chair->balance_at) {
        decision.balances = true;
        chair->balance_at = now + BALANCE_EVERY;
    }
    return decision;
}

/* After rows have moved, or failed to. */
static void restart_timing(struct job *job, double took) {
    struct chair *chair = job->chair;
    chair->opened_at = MPI_Wtime();
    chair->opened_in = job->course.iteration;
    chair->computed = 0;
    chair->balance_at = chair->opened_at + BALANCE_EVERY / 4 + took * BALANCE_THRIFT;
}

/* `is_wish` says that the program asked for the size itself, which overrules any order. */
static void report(struct job *job, uint32_t verdict, bool is_wish, double took) {
    static const char *const causes[] = {
        [NO_MEMORY] = "a rank lacks the memory for its new rows",
        [NO_SPAWN] = "a rank could not be spawned",
        [OTHER_DATA] = "the ranks have not registered the same data",
    };
    struct chair *chair = job->chair;
    struct order *order = &chair->order;
    const int size = job->shown.size;
    if (verdict != DONE)
        say("warning: the job stays at %d ranks and does not go to %d: %s", size, job->course.to,
            causes[verdict]);
    else if (is_wish || order->kind == ORDER_OWN)
        chair->own_size = size;
    if (size != job->course.from)
        chair->window_count = 0;
    if (!chair->mailbox)
        return;
    if (size != job->course.from) {
        chair->mailbox->iteration_ns = 0;
        chair->mailbox->resize_ns = nanoseconds(took);
    }
    chair->mailbox->own_size = (uint32_t)chair->own_size;
    chair->mailbox->size = (uint32_t)size;
    chair->mailbox->resizes = (uint32_t)job->course.resizes;
    if (order->stage != NO_ORDER && (is_wish || verdict != DONE || !order->span)) {
        answer(chair, is_wish ? OVERRULED : verdict);
    } else if (order->stage != NO_ORDER) {
        /* The way back is the job's own affair, whatever becomes of the daemon. */
        *order = (struct order){.serial = order->serial, .kind = ORDER_LOAN, .size = order->back_to,
                                .at = return_at(order, job->course.iteration), .stage = WAITING};
    }
    chair->ring();
}
