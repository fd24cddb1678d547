// Generated from src/mailbox.rs by `EBBTIDE_UPDATE=1 cargo test -p ebbtide-native`. Make changes there.

#ifndef EBBTIDE_MAILBOX_LAYOUT_H
#define EBBTIDE_MAILBOX_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>

#define MAILBOX_TEXT 8192

// The size is lent.
#define ORDER_LOAN 0

// The size is the job's own from now on.
#define ORDER_OWN 1

#define ORDER_STOP 2

// The verdicts on an order.
#define DONE 0

#define BAD_SIZE 1

#define NO_MEMORY 2

#define NO_SPAWN 3

#define OTHER_DATA 4

#define OVERRULED 5

// Programs that have been built hold this layout, so it never changes. Another would be found by another
// name than `ebbtide_shim_desk_1`. The agent writes the order and its places, and the program the rest.
struct mailbox {
    // The first rank's process.
    _Atomic uint32_t owner;
    // Zero when no malleable program runs.
    _Atomic uint32_t size;
    _Atomic uint32_t own_size;
    _Atomic uint32_t max_size;
    _Atomic uint32_t resizes;
    _Atomic uint32_t verdict;
    // The last order that is over. It is written last.
    _Atomic uint32_t answered;
    // Even, and odd while the rest is being written. An order replaces what is left of the one before.
    _Atomic uint32_t order;
    _Atomic uint32_t order_kind;
    _Atomic uint32_t order_size;
    // An iteration.
    _Atomic uint64_t order_at;
    // After this many iterations, go back; zero to stay.
    _Atomic uint64_t order_span;
    // But by this one at the latest, unless it is zero.
    _Atomic uint64_t order_back_by;
    _Atomic uint64_t iteration;
    // Times are the usual ones at this size, and zero until they are known.
    _Atomic uint64_t iteration_ns;
    _Atomic uint64_t compute_ns;
    _Atomic uint64_t resize_ns;
    // The launched ranks in order, as lines of "host cores ranks".
    char placement[MAILBOX_TEXT];
    // The same for all the ranks of the order, which places spawned ones.
    char places[MAILBOX_TEXT];
};

#endif  /* EBBTIDE_MAILBOX_LAYOUT_H */

_Static_assert(sizeof(struct mailbox) == 16480, "as in Rust");
