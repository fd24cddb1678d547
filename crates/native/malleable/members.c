/* Who is at work. Launched ranks that are spare sleep, and any beyond them are spawned: one by one,
 * since processes that were spawned together can only leave together. */

#define SLEEP_NS 1000000

static void gather_launched(struct job *job, int size) {
    MPI_Group all, some;
    MPI_Comm_group(job->pool, &all);
    MPI_Group_range_incl(all, 1, (int[1][3]){{0, size - 1, 1}}, &some);
    if (job->base != MPI_COMM_NULL)
        MPI_Comm_free(&job->base);
    if (rank_in(job->pool) < size)
        MPI_Comm_create_group(job->pool, some, TAG_GROUP, &job->base);
    MPI_Group_free(&some);
    MPI_Group_free(&all);
}

static void summon(const struct job *job, MPI_Comm comm, int from, int to) {
    for (int rank = from; rank < to; rank++)
        MPI_Send(&job->agreed, sizeof job->agreed, MPI_BYTE, rank, TAG_SUMMONS, comm);
}

/* Sleeps until this rank is called to a resize, which it then joins. False if the job has ended. */
static bool await_summons(struct job *job) {
    const bool is_launched = job->pool != MPI_COMM_NULL;
    void (*rest)(void);
    *(void **)&rest = dlsym(RTLD_DEFAULT, "ebbtide_shim_rest_1");
    if (rest)
        rest();
    MPI_Request request;
    MPI_Irecv(&job->agreed, sizeof job->agreed, MPI_BYTE, 0, TAG_SUMMONS,
              is_launched ? job->pool : inner(job), &request);
    for (int has_come = 0; MPI_Test(&request, &has_come, MPI_STATUS_IGNORE), !has_come;)
        nanosleep(&(struct timespec){0, SLEEP_NS}, NULL);
    if (job->agreed.to && is_launched)
        gather_launched(job, (int)least(job->agreed.to, job->agreed.launched));
    return job->agreed.to != 0;
}

static void add_level(struct job *job, MPI_Comm bridge, bool is_newcomer) {
    struct level *level = &job->levels[job->level_count++];
    level->bridge = bridge;
    MPI_Intercomm_merge(bridge, is_newcomer, &level->all);
    MPI_Comm_set_errhandler(level->all, MPI_ERRORS_ARE_FATAL);
}

/* A launcher that cannot start a program may end the whole job, and a rebuilt one is another program. */
static bool is_unchanged(const struct leader *leader) {
    struct stat now;
    return stat(leader->program, &now) == 0 && access(leader->program, X_OK) == 0 &&
           access(leader->directory, X_OK) == 0 && now.st_ino == leader->built.st_ino &&
           now.st_mtime == leader->built.st_mtime;
}

static void place(const struct leader *leader, int rank, MPI_Info info) {
    char host[HOST_BYTES], places[MAILBOX_TEXT] = "";
    if (leader->mailbox && leader->order.stage == DECIDED)
        memcpy(places, leader->mailbox->places, MAILBOX_TEXT - 1);
    int ranks, length;
    for (const char *rest = places; sscanf(rest, "%64s %*d %d%n", host, &ranks, &length) == 2; rest += length)
        if (ranks > 0 && (rank -= ranks) < 0) {
            MPI_Info_set(info, "host", host);
            break;
        }
    MPI_Info_set(info, "wdir", leader->directory);
}

static bool spawn(struct job *job) {
    const MPI_Comm comm = inner(job);
    const struct leader *leader = job->leader;
    int can = leader && is_unchanged(leader), code = MPI_SUCCESS;
    MPI_Bcast(&can, 1, MPI_INT, 0, comm);
    if (!can)
        return false;
    MPI_Info info;
    MPI_Info_create(&info);
    if (leader)
        place(leader, size_of(comm), info);
    MPI_Comm bridge = MPI_COMM_NULL;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    const int result = MPI_Comm_spawn(leader ? leader->program : "", leader ? leader->arguments : MPI_ARGV_NULL,
                                      1, info, 0, comm, &bridge, &code);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
    MPI_Info_free(&info);
    can = result == MPI_SUCCESS && code == MPI_SUCCESS && bridge != MPI_COMM_NULL;
    MPI_Allreduce(MPI_IN_PLACE, &can, 1, MPI_INT, MPI_MIN, comm);
    if (can) {
        add_level(job, bridge, false);
        /* So that it can make its tables before it is summoned. */
        if (leader)
            MPI_Send(&job->agreed.max_size, 1, MPI_INT, size_of(comm), TAG_GROUP, inner(job));
    }
    return can;
}

/* Collective, with newcomers joining in. Calls in ranks until there are enough for the resize. */
static bool widen(struct job *job) {
    const struct agreement *agreed = &job->agreed;
    for (int size; (size = size_of(inner(job))) < agreed->to;) {
        if (size < agreed->launched) {
            const int wanted = (int)least(agreed->to, agreed->launched);
            if (job->leader)
                summon(job, job->pool, size, wanted);
            gather_launched(job, wanted);
        } else if (!spawn(job)) {
            return false;
        } else if (job->leader) {
            summon(job, inner(job), size, size + 1);
        }
    }
    return true;
}

/* Collective. Afterwards the ranks from `size` on have no communicator. */
static void narrow(struct job *job, int size) {
    while (job->level_count && size_of(inner(job)) > size) {
        struct level *level = &job->levels[--job->level_count];
        MPI_Comm_free(&level->all);
        MPI_Comm_disconnect(&level->bridge);
    }
    if (job->base != MPI_COMM_NULL && size_of(job->base) > size)
        gather_launched(job, size);
}
