/* What each rank keeps of its job. */
#include "mailbox.h"
#include "ebbtide_malleable.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MOST_WISHES 256
#define MOST_RANKS (1 << 20)
#define HOST_BYTES 65
#define WINDOWS 15

enum tag { TAG_SUMMONS, TAG_GROUP, TAG_DATA };

/* The first rank makes it at one check, and all act on it at the next. It has a whole iteration to
 * reach them, so no rank waits for it. */
struct decision {
    int64_t next_check;
    int size; /* zero to stay */
    bool balances, stops;
};

/* What the ranks at work agree on, and so what a newcomer is told. */
struct agreement {
    int from, to; /* of the resize in hand; a newcomer is dismissed with zeros */
    int resizes, max_size, launched;
    int64_t iteration, check_at;
    struct decision decision;
    bool owes_decision;
    int wish_count;
    struct wish {
        int64_t at;
        int size;
    } wishes[MOST_WISHES]; /* the soonest last */
};

struct field {
    enum { REPLICATED, DENSE, SPARSE } kind;
    void *address;
    size_t bytes;
    /* While data moves. */
    void *fresh;
    ebbtide_csr fresh_matrix;
    int64_t *lengths;
};

/* A spawned rank, and the communicator of it and all before it. */
struct level {
    MPI_Comm bridge, all;
};

/* The first rank's own affairs. */
struct leader {
    struct mailbox *mailbox;
    void (*wake_agent)(void);
    struct order {
        uint32_t serial, kind;
        int size, back_to;
        int64_t at, span, back_by;
        enum { NO_ORDER, WAITING, DECIDED } stage;
    } order;
    int own_size;
    bool may_balance;
    double balance_at;
    /* Each window between checks gives one mean for an iteration, and one for its computing. */
    double windows[2][WINDOWS], opened_at, computed;
    int64_t opened_in, stride;
    int window_count;
    char **arguments, program[PATH_MAX], directory[PATH_MAX];
    struct stat built;
};

struct job {
    ebbtide_job shown;
    struct agreement agreed;
    MPI_Comm pool; /* all launched ranks; null on a spawned one */
    MPI_Comm base; /* those of them that are at work */
    struct level *levels;
    int level_count;
    MPI_Request decision;
    bool has_begun;
    struct field *fields;
    int field_count;
    /* For each rank and one more, now and after a move; and scratch of the same length. */
    int *firsts, *counts, *next_firsts;
    double *speeds;
    MPI_Request *requests;
    /* This rank's speed against the others', and what is being measured for it. */
    double speed, began_at, busy;
    int64_t timed;
    struct leader *leader;
};

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
    char line[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ebbtide: %s\n", line);
}

static void insist(bool holds, const char *cause) {
    if (!holds) {
        say("error: %s", cause);
        MPI_Abort(MPI_COMM_WORLD, 2);
        abort();
    }
}

static void *zeroed(size_t count, size_t bytes) {
    void *memory = calloc(count ? count : 1, bytes ? bytes : 1);
    insist(memory, "there is not enough memory for the job's data");
    return memory;
}

static int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

/* The library's own communicator of the ranks at work. */
static MPI_Comm inner(const struct job *job) {
    return job->level_count ? job->levels[job->level_count - 1].all : job->base;
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}
