/* MPI-IO. Each rank announces its own part of a call as it enters, so the sum is known before a
 * collective's first byte moves. */
#include "mpi.h"

#include <string.h>

#define OPEN_FILES 1024 /* further files are scheduled as plain ones */
#define POSTED 32       /* waiting on earlier requests than these counts as communication */

static struct open_file {
    _Atomic word handle;
    unsigned target;
    uint32_t ranks;
} open_files[OPEN_FILES];
static _Atomic unsigned open_files_end;

/* This thread's latest requests for I/O. */
static THREAD_LOCAL struct posted {
    word request;
    unsigned channel;
} posted[POSTED];
static THREAD_LOCAL unsigned posted_count;

THREAD_LOCAL bool mpi_blocks_on_file, is_opening_together, has_opened_locally;

static struct open_file *file_of(word handle) {
    for (unsigned i = 0, end = LOAD(open_files_end); handle && i < end; i++)
        if (LOAD(open_files[i].handle) == handle)
            return &open_files[i];
    return NULL;
}

static void opened(word handle, const char *path, word comm) {
    unsigned target = target_of_path(path);
    const char *colon = strchr(path, ':');
    if (target == ELSEWHERE && colon) /* ROMIO takes a driver's name in front */
        target = target_of_path(colon + 1);
    for (unsigned i = 0; i < OPEN_FILES; i++) {
        word nothing = 0;
        if (!atomic_compare_exchange_strong(&open_files[i].handle, &nothing, handle))
            continue;
        open_files[i].target = has_opened_locally ? ELSEWHERE : target;
        open_files[i].ranks = mpi_comm_size(comm);
        unsigned end = LOAD(open_files_end);
        while (end <= i && !atomic_compare_exchange_weak(&open_files_end, &end, i + 1)) {
        }
        return;
    }
}

enum manner { ALONE = 0, TOGETHER = 1, LATER = 2 };

struct transfer {
    unsigned channel;
    uint64_t bytes;
    enum manner manner;
};

static void announce(struct transfer transfer, uint64_t bytes) {
    if (transfer.manner & LATER)
        ADD(job->intents[transfer.channel].deferred, bytes);
    ADD(job->intents[transfer.channel].announced, bytes);
}

static struct transfer begin(word handle, enum direction direction, enum manner manner,
                             int64_t count, word datatype) {
    const struct open_file *file = file_of(handle);
    struct transfer transfer = {2 * (file ? file->target : ELSEWHERE) + direction, 0, manner};
    if (is_scheduled(transfer.channel))
        transfer.bytes = mpi_bytes(count, datatype);
    rank_enter_file(transfer.channel, transfer.bytes, file && (manner & TOGETHER) ? file->ranks : 0);
    announce(transfer, transfer.bytes);
    return transfer;
}

static struct transfer begin_data(word handle, enum direction direction, enum manner manner,
                                  int64_t count, word datatype) {
    mpi_blocks_on_file = !(manner & LATER);
    return begin(handle, direction, manner, count, datatype);
}

static void end(struct transfer transfer, int result, word request) {
    mpi_blocks_on_file = false;
    if (result != MPI_SUCCESS)
        announce(transfer, -transfer.bytes);
    else if (request)
        posted[posted_count++ % POSTED] = (struct posted){mpi_request_at(request, 0), transfer.channel};
    rank_leave();
}

bool mpi_awaits_file(word requests, int count, unsigned *channel) {
    bool found = false;
    for (int i = 0; posted_count && requests && i < count; i++)
        for (unsigned slot = 0; slot < smaller(posted_count, POSTED); slot++)
            if (posted[slot].request && posted[slot].request == mpi_request_at(requests, i)) {
                posted[slot].request = 0;
                *channel = posted[slot].channel;
                found = true;
            }
    return found;
}

/* `count`, `datatype` and `request` name arguments. The file is always the first. */
#define DATA(name, direction, manner, arity, count, datatype, request)                             \
    WRAP(File_##name, arity,                                                                       \
         struct transfer it = begin_data(a, direction, manner, (int)count, datatype),              \
         end(it, result, request))                                                                 \
    WRAP_LARGE(File_##name, FITS(count), arity,                                                    \
               struct transfer it = begin_data(a, direction, manner, (int64_t)count, datatype),    \
               end(it, result, request))

#define NO_DATA(name, direction, arity)                                                            \
    WRAP(File_##name, arity, begin(a, direction, TOGETHER, 0, 0), rank_leave())

#define EVERY_FORM(verb, direction)                                                                \
    DATA(verb, direction, ALONE, 5, c, d, 0)                                                       \
    DATA(verb##_at, direction, ALONE, 6, d, e, 0)                                                  \
    DATA(verb##_shared, direction, ALONE, 5, c, d, 0)                                              \
    DATA(verb##_all, direction, TOGETHER, 5, c, d, 0)                                              \
    DATA(verb##_at_all, direction, TOGETHER, 6, d, e, 0)                                           \
    DATA(verb##_ordered, direction, TOGETHER, 5, c, d, 0)                                          \
    DATA(i##verb, direction, LATER, 5, c, d, e)                                                    \
    DATA(i##verb##_at, direction, LATER, 6, d, e, f)                                               \
    DATA(i##verb##_shared, direction, LATER, 5, c, d, e)                                           \
    DATA(i##verb##_all, direction, TOGETHER | LATER, 5, c, d, e)                                   \
    DATA(i##verb##_at_all, direction, TOGETHER | LATER, 6, d, e, f)                                \
    DATA(verb##_all_begin, direction, TOGETHER | LATER, 4, c, d, 0)                                \
    DATA(verb##_at_all_begin, direction, TOGETHER | LATER, 5, d, e, 0)                             \
    DATA(verb##_ordered_begin, direction, TOGETHER | LATER, 4, c, d, 0)                            \
    NO_DATA(verb##_all_end, direction, 3)                                                          \
    NO_DATA(verb##_at_all_end, direction, 3)                                                       \
    NO_DATA(verb##_ordered_end, direction, 3)

EVERY_FORM(read, READ)
EVERY_FORM(write, WRITE)
NO_DATA(sync, WRITE, 1)

static void before_open(word comm) {
    is_opening_together = getenv("EBBTIDE_BEHIND") && mpi_comm_size(comm) > 1;
    has_opened_locally = false;
    begin(0, WRITE, ALONE, 0, 0);
}

static void after_open(int result, word comm, word path, word handle) {
    is_opening_together = false;
    if (result == MPI_SUCCESS)
        opened(*(const word *)handle, (const char *)path, comm);
    rank_leave();
}

WRAP(File_open, 5, before_open(a), after_open(result, a, b, e))

/* The file is forgotten first, since another thread's next file may get the same handle. */
static void before_close(word place) {
    const word handle = place ? *(const word *)place : 0;
    begin(handle, WRITE, TOGETHER, 0, 0);
    struct open_file *file = file_of(handle);
    if (file)
        STORE(file->handle, 0);
    posted_count = 0;
}

WRAP(File_close, 1, before_close(a), rank_leave())
