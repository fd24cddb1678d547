/* A job's start and its end. The first rank alone reads the environment. */

static int setting(const char *name, int otherwise, int largest) {
    const char *text = getenv(name);
    char *end;
    if (!text || !*text)
        return otherwise;
    const long value = strtol(text, &end, 10);
    if (end[strspn(end, " ")] == '\0' && value >= 1 && value <= largest)
        return (int)value;
    say("warning: %s must be a number from 1 to %d here; %d is used", name, largest, otherwise);
    return otherwise;
}

static bool is_set(const char *name, const char *value) {
    return getenv(name) && strcasecmp(getenv(name), value) == 0;
}

/* Returns why ranks cannot be spawned, or null. */
static const char *prepare_spawning(struct leader *leader, char **argv) {
#ifdef OPEN_MPI
    const bool may_hang = true;
#else
    const bool may_hang = false;
#endif
    if (may_hang)
        return "Open MPI can hang in it";
    /* MPICH's own launcher sets the second, even where Slurm starts its helpers. */
    if (getenv("SLURM_STEP_ID") && !getenv("MPI_LOCALNRANKS"))
        return "it does not work under srun";
    if (!argv || !argv[0])
        return "ebbtide_start was given no arguments";
    if (readlink("/proc/self/exe", leader->program, PATH_MAX - 1) < 0 || stat(leader->program, &leader->built) ||
        !getcwd(leader->directory, PATH_MAX))
        return "the program's file or its directory cannot be found";
    size_t count = 0;
    while (argv[count + 1])
        count++;
    leader->arguments = zeroed(count + 1, sizeof *argv);
    for (size_t i = 0; i < count; i++)
        leader->arguments[i] = strcpy(zeroed(strlen(argv[i + 1]) + 1, 1), argv[i + 1]);
    return NULL;
}

static void read_script(struct agreement *agreed) {
    const char *rest = getenv("EBBTIDE_RESIZES");
    long at, size;
    int length;
    while (rest && *(rest += strspn(rest, ", "))) {
        if (sscanf(rest, "%18ld : %9ld%n", &at, &size, &length) != 2) {
            say("warning: EBBTIDE_RESIZES must be like 100:4,250:2, for ITERATION:SIZE; the rest is left out");
            return;
        }
        add_wish(agreed, size, at, true);
        rest += length;
    }
}

static void take_the_chair(struct job *job, char **argv) {
    struct leader *leader = job->leader = zeroed(1, sizeof *leader);
    struct agreement *agreed = &job->agreed;
    agreed->max_size = agreed->launched;
    if (is_set("EBBTIDE_RESIZE", "spawn")) {
        const char *obstacle = prepare_spawning(leader, argv);
        if (obstacle)
            say("warning: no ranks will be spawned, since %s", obstacle);
        else
            agreed->max_size = (int)most(agreed->launched, setting("EBBTIDE_MAX_SIZE", 2 * agreed->launched, MOST_RANKS));
    } else if (getenv("EBBTIDE_RESIZE") && !is_set("EBBTIDE_RESIZE", "park")) {
        say("warning: EBBTIDE_RESIZE must be park or spawn; park is used");
    }
    agreed->to = leader->own_size = setting("EBBTIDE_SIZE", agreed->launched, agreed->launched);
    agreed->check_at = leader->stride = 1;
    agreed->owes_decision = true;
    leader->may_balance = !is_set("EBBTIDE_BALANCE", "0");
    read_script(agreed);
}

/* Spares on the hosts where the job starts are the first to be called. */
static void order_pool(struct job *job) {
    MPI_Comm host;
    int rank = rank_in(MPI_COMM_WORLD), lowest;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, host);
    MPI_Comm_free(&host);
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank < job->agreed.to ? rank : job->agreed.to + lowest, &job->pool);
    MPI_Comm_set_errhandler(job->pool, MPI_ERRORS_ARE_FATAL);
}

struct rank_host {
    char host[HOST_BYTES];
    int cores;
};

/* Under `ebbtide run`, unless another program of the same job has it. */
static void claim_mailbox(struct job *job, const struct rank_host *placement) {
    struct leader *leader = job->leader;
    struct mailbox *(*find)(void);
    *(void **)&find = dlsym(RTLD_DEFAULT, "ebbtide_shim_desk_1");
    *(void **)&leader->wake_agent = dlsym(RTLD_DEFAULT, "ebbtide_shim_ring_1");
    struct mailbox *mailbox = find && leader->wake_agent ? find() : NULL;
    uint32_t owner = mailbox ? mailbox->owner : 0;
    if (!mailbox || (owner && kill((pid_t)owner, 0) == 0) ||
        !atomic_compare_exchange_strong(&mailbox->owner, &owner, (uint32_t)getpid()))
        return;
    mailbox->size = 0;
    size_t used = 0;
    for (int rank = 0, run = 1; rank < job->agreed.launched && used < MAILBOX_TEXT - 100; rank++, run++)
        if (rank + 1 == job->agreed.launched || strcmp(placement[rank].host, placement[rank + 1].host)) {
            used += (size_t)snprintf(mailbox->placement + used, 100, "%.64s %d %d\n", placement[rank].host, placement[rank].cores, run);
            run = 0;
        }
    mailbox->iteration = mailbox->iteration_ns = 0;
    mailbox->resizes = 0;
    mailbox->verdict = OVERRULED;
    mailbox->answered = leader->order.serial = mailbox->order;
    mailbox->max_size = (uint32_t)job->agreed.max_size;
    mailbox->size = mailbox->own_size = (uint32_t)leader->own_size;
    leader->mailbox = mailbox;
    leader->wake_agent();
}

static void make_tables(struct job *job) {
    const size_t ranks = (size_t)job->agreed.max_size + 1;
    job->shown.max_size = job->agreed.max_size;
    job->shown.firsts = job->firsts = zeroed(ranks, sizeof(int));
    job->shown.counts = job->counts = zeroed(ranks, sizeof(int));
    job->next_firsts = zeroed(ranks, sizeof(int));
    job->speeds = zeroed(ranks, sizeof(struct survey));
    job->requests = zeroed(4 * ranks, sizeof(MPI_Request));
    job->levels = realloc(job->levels, ranks * sizeof(struct level));
    insist(job->levels, "there is not enough memory for the job's data");
}

static void start_launched(struct job *job, char **argv) {
    struct agreement *agreed = &job->agreed;
    agreed->launched = size_of(MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) == 0)
        take_the_chair(job, argv);
    MPI_Bcast(agreed, sizeof *agreed, MPI_BYTE, 0, MPI_COMM_WORLD);
    make_tables(job);
    order_pool(job);
    struct rank_host own = {.cores = (int)sysconf(_SC_NPROCESSORS_ONLN)};
    struct rank_host *placement = zeroed(job->leader ? (size_t)agreed->launched : 0, sizeof own);
    gethostname(own.host, HOST_BYTES - 1);
    MPI_Gather(&own, sizeof own, MPI_BYTE, placement, sizeof own, MPI_BYTE, 0, job->pool);
    if (job->leader)
        claim_mailbox(job, placement);
    free(placement);
    gather_launched(job, agreed->to);
    if (job->base != MPI_COMM_NULL)
        MPI_Comm_dup(job->base, &job->shown.comm);
    for (int rank = 0; rank <= agreed->to; rank++)
        job->firsts[rank] = (int)((int64_t)job->shown.rows * rank / agreed->to);
    show_rows(job, agreed->to);
}

ebbtide_job *ebbtide_start(char **argv, int rows) {
    int is_ready;
    MPI_Initialized(&is_ready);
    if (!is_ready) {
        say("error: ebbtide_start must come after MPI_Init");
        exit(2);
    }
    insist(rows >= 0, "the number of rows is negative");
    struct job *job = zeroed(1, sizeof *job);
    job->shown = (ebbtide_job){.comm = MPI_COMM_NULL, .rank = -1, .rows = rows};
    job->pool = job->base = MPI_COMM_NULL;
    job->decision = MPI_REQUEST_NULL;
    job->speed = 1;
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        start_launched(job, argv);
    } else {
        job->levels = zeroed(1, sizeof(struct level));
        add_level(job, parent, true);
        MPI_Recv(&job->agreed.max_size, 1, MPI_INT, 0, TAG_GROUP, inner(job), MPI_STATUS_IGNORE);
        make_tables(job);
    }
    if (job->leader)
        restart_timing(job, 0);
    return &job->shown;
}

static void leave_the_chair(struct job *job, int size) {
    struct leader *leader = job->leader;
    job->agreed.to = 0;
    summon(job, job->pool, size, job->agreed.launched);
    if (leader->mailbox) {
        leader->mailbox->size = leader->mailbox->owner = 0;
        leader->wake_agent();
    }
    for (char **argument = leader->arguments; argument && *argument; argument++)
        free(*argument);
    free(leader->arguments);
    free(leader);
}

void ebbtide_stop(ebbtide_job *shown) {
    struct job *job = (struct job *)shown;
    insist(job, "the job is null");
    if (shown->comm != MPI_COMM_NULL) {
        MPI_Wait(&job->decision, MPI_STATUS_IGNORE);
        MPI_Comm_free(&shown->comm);
        narrow(job, job->agreed.launched);
    } else if (!job->has_begun) {
        insist(job->pool != MPI_COMM_NULL && !await_summons(job), "a rank has stopped before its first control point");
    }
    if (job->leader)
        leave_the_chair(job, shown->size);
    if (job->base != MPI_COMM_NULL)
        MPI_Comm_free(&job->base);
    if (job->pool != MPI_COMM_NULL)
        MPI_Comm_free(&job->pool);
    for (int i = 0; i < job->field_count; i++)
        replace(&job->fields[i]);
    void *tables[] = {job->fields, job->levels, job->firsts, job->counts, job->next_firsts, job->speeds, job->requests, job};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        free(tables[i]);
}
