/* Where a malleable program's first rank and its agent leave word for each other, in the job's shared
 * memory. Programs that have been built hold this layout, so it never changes: another would be
 * found by another name than `ebbtide_shim_desk_1`. */
#ifndef EBBTIDE_DESK_H
#define EBBTIDE_DESK_H

#include <stdatomic.h>
#include <stdint.h>

#define DESK_TEXT 8192

enum order_kind {
    ORDER_LOAN, /* the size is lent */
    ORDER_OWN,  /* it is the job's own from now on */
    ORDER_STOP
};

enum verdict { DONE, BAD_SIZE, NO_MEMORY, NO_SPAWN, OTHER_DATA, OVERRULED };

struct desk {
    /* From the program. */
    _Atomic uint32_t owner; /* the first rank's process */
    _Atomic uint32_t size;  /* zero when no malleable program runs */
    _Atomic uint32_t own_size;
    _Atomic uint32_t max_size;
    _Atomic uint32_t resizes;
    _Atomic uint32_t verdict;
    _Atomic uint32_t answered; /* the last order that is over; written last */
    /* From the agent. An order replaces what is left of the one before. */
    _Atomic uint32_t order; /* even, and odd while the rest is being written */
    _Atomic uint32_t order_kind;
    _Atomic uint32_t order_size;
    _Atomic uint64_t order_at;      /* an iteration */
    _Atomic uint64_t order_span;    /* after this many iterations, go back; zero to stay */
    _Atomic uint64_t order_back_by; /* but by this one at the latest, unless it is zero */
    /* From the program. Times are the usual ones at this size, and zero until they are known. */
    _Atomic uint64_t iteration;
    _Atomic uint64_t iteration_ns;
    _Atomic uint64_t compute_ns;
    _Atomic uint64_t resize_ns;
    /* From the program: the launched ranks in order, as lines of "host cores ranks". */
    char seats[DESK_TEXT];
    /* From the agent: the same for all the ranks of the order, which places spawned ones. */
    char places[DESK_TEXT];
};

#endif
