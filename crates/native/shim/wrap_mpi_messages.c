/* The MPI calls in which a rank waits for others, timed as communication. Calls that return at
 * once are left alone, so that they cost nothing. */
#include "mpi.h"

#define TIMED(name, arity) WRAP(name, arity, rank_enter(RANK_TALKING), rank_leave())
/* `fits` says whether the counts would fit the plain form. */
#define TIMED_BOTH(name, arity, fits)                                                              \
    TIMED(name, arity)                                                                             \
    WRAP_LARGE(name, fits, arity, rank_enter(RANK_TALKING), rank_leave())

TIMED_BOTH(Send, 6, FITS(b))
TIMED_BOTH(Ssend, 6, FITS(b))
TIMED_BOTH(Rsend, 6, FITS(b))
TIMED_BOTH(Recv, 7, FITS(b))
TIMED_BOTH(Mrecv, 5, FITS(b))
TIMED_BOTH(Sendrecv, 12, FITS(b) && FITS(g))
TIMED_BOTH(Sendrecv_replace, 9, FITS(b))
TIMED(Probe, 4)
TIMED(Mprobe, 5)

TIMED_BOTH(Bcast, 5, FITS(b))
TIMED_BOTH(Reduce, 7, FITS(c))
TIMED_BOTH(Allreduce, 6, FITS(c))
TIMED_BOTH(Reduce_scatter_block, 6, FITS(c))
TIMED_BOTH(Scan, 6, FITS(c))
TIMED_BOTH(Exscan, 6, FITS(c))
TIMED_BOTH(Gather, 8, FITS(b) && FITS(e))
TIMED_BOTH(Scatter, 8, FITS(b) && FITS(e))
TIMED_BOTH(Allgather, 7, FITS(b) && FITS(e))
TIMED_BOTH(Alltoall, 7, FITS(b) && FITS(e))
TIMED_BOTH(Neighbor_allgather, 7, FITS(b) && FITS(e))
TIMED_BOTH(Neighbor_alltoall, 7, FITS(b) && FITS(e))

/* The large-count forms of these take arrays of wider numbers, which the plain forms cannot. */
TIMED(Gatherv, 9)
TIMED(Scatterv, 9)
TIMED(Allgatherv, 8)
TIMED(Alltoallv, 9)
TIMED(Alltoallw, 9)
TIMED(Reduce_scatter, 6)
TIMED(Neighbor_alltoallv, 9)

TIMED(Win_fence, 2)

WRAP(Barrier, 1, rank_enter(RANK_AT_BARRIER), rank_leave())

static void await(word requests, int count) {
    unsigned channel;
    if (mpi_awaits_file(requests, count, &channel))
        rank_enter_file(channel, 0, 0);
    else
        rank_enter(RANK_TALKING);
}

WRAP(Wait, 2, await(a, 1), rank_leave())
WRAP(Waitall, 3, await(b, (int)a), rank_leave())
WRAP(Waitany, 4, await(b, (int)a), rank_leave())
WRAP(Waitsome, 5, await(b, (int)a), rank_leave())
