/* Registered data, and moving the rows that change owner. Nothing is let go until every rank has
 * the memory for its new rows. */

/* MPI counts are ints, so long messages go in blocks and a remainder. */
#define BLOCK (1 << 20)

static void enrol(ebbtide_job *shown, struct field field) {
    struct job *job = (struct job *)shown;
    insist(job && field.address, "a job, or data that is being registered, is null");
    insist(!job->has_begun, "data must be registered before the first control point");
    job->fields = realloc(job->fields, (size_t)(job->field_count + 1) * sizeof field);
    insist(job->fields, "there is not enough memory for the job's data");
    job->fields[job->field_count++] = field;
}

void ebbtide_replicate(ebbtide_job *job, void *data, size_t bytes) {
    enrol(job, (struct field){.kind = REPLICATED, .address = data, .bytes = bytes});
}

void ebbtide_distribute(ebbtide_job *job, void *pointer, size_t row_bytes) {
    enrol(job, (struct field){.kind = DENSE, .address = pointer, .bytes = row_bytes});
    void *rows = zeroed((size_t)job->count, row_bytes);
    memcpy(pointer, &rows, sizeof rows);
}

void ebbtide_distribute_csr(ebbtide_job *job, ebbtide_csr *matrix) {
    enrol(job, (struct field){.kind = SPARSE, .address = matrix});
}

static void check_matrices(const struct job *job) {
    for (int i = 0; i < job->field_count; i++) {
        const ebbtide_csr *matrix = job->fields[i].address;
        for (int row = 0; job->fields[i].kind == SPARSE && row < job->shown.count; row++)
            insist(matrix->starts && matrix->starts[0] == 0 && matrix->starts[row] <= matrix->starts[row + 1],
                   "a sparse matrix's `starts` must rise from 0 by the first control point");
    }
}

static void *rows_of(const struct field *field) {
    void *rows;
    memcpy(&rows, field->address, sizeof rows);
    return rows;
}

static void free_matrix(ebbtide_csr *matrix) {
    free(matrix->starts);
    free(matrix->columns);
    free(matrix->values);
    *matrix = (ebbtide_csr){0};
}

/* Puts the fresh data in the place of the old. With none, that frees it. */
static void replace(struct field *field) {
    if (field->kind == DENSE) {
        free(rows_of(field));
        memcpy(field->address, &field->fresh, sizeof field->fresh);
    } else if (field->kind == SPARSE) {
        free_matrix(field->address);
        *(ebbtide_csr *)field->address = field->fresh_matrix;
    }
    field->fresh = NULL;
    field->fresh_matrix = (ebbtide_csr){0};
}

/* Returns how many requests it has made. */
static int post(struct job *job, bool sends, char *data, size_t bytes, int peer, MPI_Request *requests) {
    MPI_Datatype block;
    MPI_Type_contiguous(BLOCK, MPI_BYTE, &block);
    MPI_Type_commit(&block);
    const int counts[2] = {(int)(bytes / BLOCK), (int)(bytes % BLOCK)};
    for (int part = 0; part < 2; part++) {
        const MPI_Datatype type = part ? MPI_BYTE : block;
        char *start = part ? data + (bytes - bytes % BLOCK) : data;
        if (sends)
            MPI_Isend(start, counts[part], type, peer, TAG_DATA, inner(job), &requests[part]);
        else
            MPI_Irecv(start, counts[part], type, peer, TAG_DATA, inner(job), &requests[part]);
    }
    MPI_Type_free(&block);
    job->shown.sent_bytes += sends ? (int64_t)bytes : 0;
    return 2;
}

static void wait_for(MPI_Request *requests, int count) {
    for (int i = 0; i < count; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

/* A rank's rows before a move, or after it. Without `starts`, each has one entry. */
struct block {
    const int *firsts;
    void *data;
    const int64_t *starts;
};

/* The entries of this rank's block that the peer has in the other one. Returns how many. */
static size_t overlap(struct block own, int rank, struct block other, int peer, size_t *offset) {
    const int64_t from = most(own.firsts[rank], other.firsts[peer]) - own.firsts[rank];
    const int64_t to = least(own.firsts[rank + 1], other.firsts[peer + 1]) - own.firsts[rank];
    if (from >= to)
        return 0;
    *offset = (size_t)(own.starts ? own.starts[from] : from);
    return (size_t)(own.starts ? own.starts[to] : to) - *offset;
}

static void exchange(struct job *job, void *from, const int64_t *from_starts, void *to,
                     const int64_t *to_starts, size_t unit) {
    const struct block old = {job->firsts, from, from_starts}, new = {job->next_firsts, to, to_starts};
    const int rank = rank_in(inner(job)), size = size_of(inner(job));
    int posted = 0;
    for (int peer = 0; peer < size; peer++) {
        size_t source = 0, place = 0;
        const size_t out = overlap(old, rank, new, peer, &source) * unit;
        const size_t in = overlap(new, rank, old, peer, &place) * unit;
        if (in && peer == rank)
            memcpy((char *)new.data + place * unit, (char *)old.data + source * unit, in);
        if (in && peer != rank)
            posted += post(job, false, (char *)new.data + place * unit, in, peer, job->requests + posted);
        if (out && peer != rank)
            posted += post(job, true, (char *)old.data + source * unit, out, peer, job->requests + posted);
    }
    wait_for(job->requests, posted);
}

/* Each newcomer gets its copy from one of those that were there. */
static void copy_to_newcomers(struct job *job, const struct field *field) {
    const int rank = rank_in(inner(job)), from = job->agreed.from;
    int posted = 0;
    if (rank >= from)
        posted = post(job, false, field->address, field->bytes, rank % from, job->requests);
    for (int peer = rank + from; rank < from && peer < job->agreed.to; peer += from)
        posted += post(job, true, field->address, field->bytes, peer, job->requests + posted);
    wait_for(job->requests, posted);
}

static uint32_t agree(const struct job *job, bool has_memory) {
    uint32_t mark = (uint32_t)job->shown.rows;
    for (int i = 0; i < job->field_count; i++)
        mark = (mark * 31 + job->fields[i].kind) * 16777619u + (uint32_t)job->fields[i].bytes;
    int64_t found[3] = {!has_memory, mark, -(int64_t)mark};
    MPI_Allreduce(MPI_IN_PLACE, found, 3, MPI_INT64_T, MPI_MAX, inner(job));
    return found[1] != -found[2] ? OTHER_DATA : found[0] ? NO_MEMORY : DONE;
}

static void *room(int64_t count, size_t unit, bool *has_memory) {
    size_t bytes;
    void *memory = __builtin_mul_overflow((size_t)count, unit, &bytes) ? NULL : malloc(bytes ? bytes : 1);
    *has_memory &= memory != NULL;
    return memory;
}

/* Learns how long the rows to come are, and makes room for them. */
static void size_matrix(struct job *job, struct field *field, int count, bool *has_memory) {
    const ebbtide_csr *old = field->address;
    ebbtide_csr *new = &field->fresh_matrix;
    for (int row = 0; row < job->shown.count; row++)
        field->lengths[row] = old->starts[row + 1] - old->starts[row];
    exchange(job, field->lengths, NULL, new->starts + 1, NULL, sizeof(int64_t));
    new->starts[0] = 0;
    for (int row = 0; row < count; row++)
        new->starts[row + 1] += new->starts[row];
    new->columns = room(new->starts[count], sizeof(int), has_memory);
    new->values = room(new->starts[count], sizeof(double), has_memory);
}

static uint32_t make_room(struct job *job, int count) {
    bool has_memory = true, has_matrices = false;
    for (struct field *field = job->fields; field < job->fields + job->field_count; field++) {
        if (field->kind == DENSE)
            field->fresh = room(count, field->bytes, &has_memory);
        if (field->kind == SPARSE) {
            field->fresh_matrix.starts = room((int64_t)count + 1, sizeof(int64_t), &has_memory);
            field->lengths = room(job->shown.count, sizeof(int64_t), &has_memory);
            has_matrices = true;
        }
    }
    const uint32_t verdict = agree(job, has_memory);
    if (verdict != DONE || !has_matrices)
        return verdict;
    for (int i = 0; i < job->field_count; i++)
        if (job->fields[i].kind == SPARSE)
            size_matrix(job, &job->fields[i], count, &has_memory);
    return agree(job, has_memory);
}

/* Collective. Moves the data from `firsts` to `next_firsts`, or changes nothing. */
static uint32_t move_data(struct job *job) {
    const int rank = rank_in(inner(job));
    job->shown.sent_bytes = 0;
    const uint32_t verdict = make_room(job, job->next_firsts[rank + 1] - job->next_firsts[rank]);
    for (struct field *field = job->fields; field < job->fields + job->field_count; field++) {
        const ebbtide_csr *old = field->address, *new = &field->fresh_matrix;
        free(field->lengths);
        field->lengths = NULL;
        if (verdict != DONE) {
            free(field->fresh);
            field->fresh = NULL;
            free_matrix(&field->fresh_matrix);
            continue;
        } else if (field->kind == REPLICATED) {
            copy_to_newcomers(job, field);
        } else if (field->kind == DENSE) {
            exchange(job, rows_of(field), NULL, field->fresh, NULL, field->bytes);
        } else {
            exchange(job, old->columns, old->starts, new->columns, new->starts, sizeof(int));
            exchange(job, old->values, old->starts, new->values, new->starts, sizeof(double));
        }
        replace(field);
    }
    return verdict;
}
