/* Shares rows out in blocks, by their work and by each rank's measured speed. */

/* A speed rests on at least this much computing. */
#define FEWEST_TIMED 3
#define LEAST_BUSY 0.02
/* Rows move without a resize if the slowest rank takes this much longer than the mean. */
#define IMBALANCE 1.12

static double row_work(const struct job *job, int row) {
    double work = 1;
    for (int i = 0; i < job->field_count; i++) {
        const ebbtide_csr *matrix = job->fields[i].address;
        if (job->fields[i].kind == SPARSE)
            work += (double)(matrix->starts[row + 1] - matrix->starts[row]);
    }
    return work;
}

struct survey {
    double work, time, speed;
};

/* Updates the speeds of those that were timed, against each other. Returns whether they are uneven. */
static bool judge(struct survey *all, int size) {
    double rate = 0, speed = 0, time = 0, slowest = 0, timed = 0;
    for (int i = 0; i < size; i++)
        if (all[i].time > 0) {
            rate += all[i].work / all[i].time;
            speed += all[i].speed;
            time += all[i].time;
            slowest = all[i].time > slowest ? all[i].time : slowest;
            timed++;
        }
    if (timed < 2 || slowest <= IMBALANCE * time / timed)
        return false;
    for (int i = 0; i < size; i++)
        if (all[i].time > 0) {
            const double own = all[i].work / all[i].time / rate * speed;
            all[i].speed = own < 0.05 ? 0.05 : own;
        }
    return true;
}

/* Collective. Sets next_firsts for the first `size` ranks, and returns whether ranks are uneven. */
static bool share_rows(struct job *job, int size) {
    const MPI_Comm comm = inner(job);
    const int rank = rank_in(comm), present = size_of(comm), count = job->shown.count;
    struct survey own = {0, 0, job->speed}, *all = (struct survey *)job->speeds;
    for (int row = 0; row < count; row++)
        own.work += row_work(job, row);
    if (job->timed >= FEWEST_TIMED && job->busy >= LEAST_BUSY && count > 0)
        own.time = job->busy / (double)job->timed;
    job->timed = 0;
    job->busy = 0;
    MPI_Allgather(&own, 3, MPI_DOUBLE, all, 3, MPI_DOUBLE, comm);
    const bool is_uneven = judge(all, present);
    job->speed = all[rank].speed;
    if (!is_uneven && job->agreed.from == size)
        return false;

    double work = 0, speed = 0, before = 0, due = 0;
    for (int i = 0; i < present; i++) {
        before += i < rank ? all[i].work : 0;
        work += all[i].work;
        speed += i < size ? all[i].speed : 0;
    }
    /* A rank's first row is the number of rows whose middle comes before its share begins. */
    for (int i = 0, row = 0; i <= present; i++) {
        while (row < count && (i >= size || before + row_work(job, row) / 2 < due))
            before += row_work(job, row++);
        job->next_firsts[i] = row;
        due += i < size ? work * all[i].speed / speed : 0;
    }
    MPI_Allreduce(MPI_IN_PLACE, job->next_firsts, present + 1, MPI_INT, MPI_SUM, comm);
    return is_uneven;
}
