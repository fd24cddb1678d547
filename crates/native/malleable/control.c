/* The control point. */

static void show_rows(struct job *job, int size) {
    ebbtide_job *shown = &job->shown;
    for (int rank = 0; rank < size; rank++)
        job->counts[rank] = job->firsts[rank + 1] - job->firsts[rank];
    const bool is_at_work = shown->comm != MPI_COMM_NULL;
    shown->rank = is_at_work ? rank_in(shown->comm) : -1;
    shown->size = is_at_work ? size : 0;
    shown->first = is_at_work ? job->firsts[shown->rank] : 0;
    shown->count = is_at_work ? job->counts[shown->rank] : 0;
    shown->resizes = job->agreed.resizes;
    shown->changed = true;
}

static void adopt_rows(struct job *job, int size) {
    memcpy(job->firsts, job->next_firsts, (size_t)(size + 1) * sizeof(int));
}

static void rebalance(struct job *job) {
    const double began = MPI_Wtime();
    job->agreed.from = job->agreed.to = job->shown.size;
    if (share_rows(job, job->shown.size) && move_data(job) == DONE) {
        adopt_rows(job, job->shown.size);
        show_rows(job, job->shown.size);
        if (job->leader)
            restart_timing(job, MPI_Wtime() - began);
    }
}

/* Collective, with newcomers joining in. The job ends up at `agreed.to`, or as it was. */
static uint32_t change_size(struct job *job) {
    struct agreement *agreed = &job->agreed;
    uint32_t verdict = widen(job) ? DONE : NO_SPAWN;
    if (verdict == DONE) {
        const int present = size_of(inner(job));
        for (int rank = agreed->from; rank <= present; rank++)
            job->firsts[rank] = job->shown.rows;
        if (agreed->to > agreed->from)
            MPI_Bcast(job->firsts, agreed->from, MPI_INT, 0, inner(job));
        share_rows(job, agreed->to);
        verdict = move_data(job);
    }
    if (verdict != DONE) {
        narrow(job, agreed->from);
        return verdict;
    }
    if (job->shown.comm != MPI_COMM_NULL)
        MPI_Comm_free(&job->shown.comm);
    narrow(job, agreed->to);
    if (inner(job) != MPI_COMM_NULL)
        MPI_Comm_dup(inner(job), &job->shown.comm);
    agreed->resizes++;
    adopt_rows(job, agreed->to);
    show_rows(job, agreed->to);
    return DONE;
}

static void resize(struct job *job, int size, bool is_wish) {
    const double began = MPI_Wtime();
    job->agreed.from = job->shown.size;
    job->agreed.to = size;
    const uint32_t verdict = size == job->shown.size ? DONE : change_size(job);
    if (job->leader) {
        restart_timing(job, MPI_Wtime() - began);
        report(job, verdict, is_wish, MPI_Wtime() - began);
    }
}

static bool is_wish_due(const struct agreement *agreed) {
    return agreed->wish_count && agreed->wishes[agreed->wish_count - 1].at <= agreed->iteration;
}

/* Returns false if the job is to stop. */
static bool act(struct job *job) {
    struct agreement *agreed = &job->agreed;
    struct decision now = {0};
    MPI_Wait(&job->decision, MPI_STATUS_IGNORE);
    if (agreed->iteration >= agreed->check_at) {
        now = agreed->decision;
        agreed->check_at = now.next_check;
        agreed->owes_decision = true;
    }
    const bool is_wish = is_wish_due(agreed);
    while (is_wish_due(agreed)) {
        now.size = agreed->wishes[--agreed->wish_count].size;
        agreed->decision.size = 0;
    }
    if (now.stops)
        return false;
    if (now.size)
        resize(job, now.size, is_wish);
    else if (now.balances)
        rebalance(job);
    return true;
}

int ebbtide_control_point(ebbtide_job *shown) {
    struct job *job = (struct job *)shown;
    struct agreement *agreed = &job->agreed;
    insist(job, "the job is null");
    insist(!job->has_begun || shown->comm != MPI_COMM_NULL,
           "a rank must leave its loop once a control point has returned 0");
    shown->changed = !job->has_begun;
    if (job->has_begun)
        agreed->iteration++;
    else
        check_matrices(job);
    bool is_called = !job->has_begun && job->pool == MPI_COMM_NULL;
    job->has_begun = true;
    if (job->leader && job->leader->mailbox)
        atomic_store_explicit(&job->leader->mailbox->iteration, (uint64_t)agreed->iteration, memory_order_relaxed);
    const bool is_due = agreed->iteration >= agreed->check_at || is_wish_due(agreed);
    if (shown->comm != MPI_COMM_NULL && is_due && !act(job))
        return 0;
    for (; shown->comm == MPI_COMM_NULL; is_called = false) {
        if (!(is_called || job->pool != MPI_COMM_NULL) || !await_summons(job))
            return 0;
        change_size(job);
    }
    if (agreed->owes_decision) {
        agreed->owes_decision = false;
        if (job->leader)
            agreed->decision = decide(job);
        if (shown->size > 1)
            MPI_Ibcast(&agreed->decision, sizeof agreed->decision, MPI_BYTE, 0, inner(job), &job->decision);
    }
    shown->iteration = agreed->iteration;
    job->began_at = MPI_Wtime();
    return 1;
}

void ebbtide_computed(ebbtide_job *shown) {
    struct job *job = (struct job *)shown;
    insist(job && job->has_begun, "ebbtide_computed must come after a control point");
    const double time = MPI_Wtime() - job->began_at;
    job->busy += time;
    job->timed++;
    if (job->leader)
        job->leader->computed += time;
}

static bool add_wish(struct agreement *agreed, long size, int64_t at, bool speaks) {
    if (size < 1 || size > agreed->max_size || agreed->wish_count == MOST_WISHES) {
        if (speaks && agreed->wish_count == MOST_WISHES)
            say("warning: cannot resize to %ld: %d requests are waiting", size, MOST_WISHES);
        else if (speaks)
            say("warning: cannot resize to %ld: this job can have from 1 to %d ranks", size, agreed->max_size);
        return false;
    }
    int index = agreed->wish_count++;
    for (; index > 0 && agreed->wishes[index - 1].at <= at; index--)
        agreed->wishes[index] = agreed->wishes[index - 1];
    agreed->wishes[index] = (struct wish){at, (int)size};
    return true;
}

int ebbtide_resize(ebbtide_job *shown, int size, int64_t iteration) {
    struct job *job = (struct job *)shown;
    insist(job, "the job is null");
    return add_wish(&job->agreed, size, iteration, job->leader) ? 0 : -1;
}
