/* MPI, with no MPI header and no link to libmpi, so that one shim serves every implementation.
 *
 * On 64-bit Linux each argument of the calls that we wrap fills one register or stack slot, whether
 * it is an int, a handle or a pointer. So arguments are passed on as words, unread.
 *
 * The wrappers only tell the agent what is going on. Bytes are counted and held at the POSIX layer,
 * and no wrapper communicates, so a rank that lacks the shim disturbs nothing. */
#ifndef EBBTIDE_MPI_H
#define EBBTIDE_MPI_H

#include "shim.h"

typedef uintptr_t word;

/* These have the same values in every ABI. */
#define MPI_SUCCESS 0
#define MPI_ERR_COUNT 2

/* mpi_link.c: the MPI that this process has loaded */

/* Where a wrapper goes on to. */
struct next {
    _Atomic(void *) function;
    _Atomic bool is_narrow; /* this MPI lacks the large-count form, so this is the plain one */
};

/* Never null. `narrow` is the name to fall back on, if there is one. */
void *mpi_next(struct next *next, const char *name, const char *narrow);
/* Whether we know this MPI's handles. If not, calls are only passed on. */
bool mpi_is_known(void);
/* Zero for arguments that MPI will refuse. */
uint64_t mpi_bytes(int64_t count, word datatype);
uint32_t mpi_comm_size(word comm);
word mpi_request_at(word requests, int index);

/* How many wrappers this thread is inside. Bindings, tools and MPI itself call MPI again. */
extern THREAD_LOCAL unsigned mpi_depth;

static inline bool mpi_is_outermost(void) {
    return mpi_depth++ == 0 && is_in_job() && mpi_is_known();
}

/* wrap_mpi_file.c */

/* This thread is in a call that returns only when its I/O is done. */
extern THREAD_LOCAL bool mpi_blocks_on_file;

/* Whether any of these requests is for I/O, and on which channel. Those found are forgotten. */
bool mpi_awaits_file(word requests, int count, unsigned *channel);

#define PARAMETERS_1 word a
#define PARAMETERS_2 PARAMETERS_1, word b
#define PARAMETERS_3 PARAMETERS_2, word c
#define PARAMETERS_4 PARAMETERS_3, word d
#define PARAMETERS_5 PARAMETERS_4, word e
#define PARAMETERS_6 PARAMETERS_5, word f
#define PARAMETERS_7 PARAMETERS_6, word g
#define PARAMETERS_8 PARAMETERS_7, word h
#define PARAMETERS_9 PARAMETERS_8, word i
#define PARAMETERS_12 PARAMETERS_9, word j, word k, word l
#define ARGUMENTS_1 a
#define ARGUMENTS_2 ARGUMENTS_1, b
#define ARGUMENTS_3 ARGUMENTS_2, c
#define ARGUMENTS_4 ARGUMENTS_3, d
#define ARGUMENTS_5 ARGUMENTS_4, e
#define ARGUMENTS_6 ARGUMENTS_5, f
#define ARGUMENTS_7 ARGUMENTS_6, g
#define ARGUMENTS_8 ARGUMENTS_7, h
#define ARGUMENTS_9 ARGUMENTS_8, i
#define ARGUMENTS_12 ARGUMENTS_9, j, k, l

/* `before` may declare variables for `after`, which may read `result`. Both run only in the
 * outermost wrapper. A depth that an error handler leaves behind, by jumping out, only makes this
 * thread's later calls pass straight through. */
#define WRAPPER(symbol, narrow, fits, arity, before, after)                                        \
    EXPORT int symbol(PARAMETERS_##arity) {                                                        \
        static struct next next;                                                                   \
        int (*function)(PARAMETERS_##arity) = LOAD(next.function);                                 \
        if (__builtin_expect(!function, 0))                                                        \
            function = mpi_next(&next, #symbol, narrow);                                           \
        if (LOAD(next.is_narrow) && !(fits))                                                       \
            return MPI_ERR_COUNT;                                                                  \
        int result;                                                                                \
        if (mpi_is_outermost()) {                                                                  \
            before;                                                                                \
            result = function(ARGUMENTS_##arity);                                                  \
            after;                                                                                 \
        } else {                                                                                   \
            result = function(ARGUMENTS_##arity);                                                  \
        }                                                                                          \
        mpi_depth--;                                                                               \
        return result;                                                                             \
    }

/* Both names, since Fortran bindings and some tools call the second directly. */
#define WRAP(name, arity, before, after)                                                           \
    WRAPPER(MPI_##name, NULL, true, arity, before, after)                                          \
    WRAPPER(PMPI_##name, NULL, true, arity, before, after)

/* The large-count form. mpi4py calls it wherever it is exported, even if the MPI has none. */
#define WRAP_LARGE(name, fits, arity, before, after)                                               \
    WRAPPER(MPI_##name##_c, "MPI_" #name, fits, arity, before, after)                              \
    WRAPPER(PMPI_##name##_c, "PMPI_" #name, fits, arity, before, after)

#define FITS(count) ((int64_t)(count) == (int)(count))

#endif
