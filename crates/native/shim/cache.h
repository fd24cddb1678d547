/* What the parts of the shim that deal with write caches share.
 *
 * A buffered write returns before storage sees it, so holding writes would govern nothing. There are
 * two kinds of cache. The kernel's page cache keeps bytes until it is asked for them, so the shim
 * asks in pieces, and passes the gate before each. A client's own cache, as in many FUSE file
 * systems, sends at once and cannot be asked, so there the shim keeps the backlog short with syncs.
 * How much of either is done is the agent's decision, in `struct cache_control`. */
#ifndef EBBTIDE_CACHE_H
#define EBBTIDE_CACHE_H

#include "shim.h"

#define ANY_FILE UINT64_MAX

/* extents.c */

struct piece {
    uint64_t from, span; /* in the file */
    uint64_t bytes;      /* of that span that are dirty */
};

/* The extent that the descriptor is growing, or null. */
struct extent *extent_of(struct file *file);
struct extent *extent_add_pages(struct file *file, unsigned channel, uint64_t from, uint64_t to);
struct extent *extent_add_handed(struct file *file, unsigned channel, size_t size, bool is_stored);
/* Takes up to `most` bytes off the front. */
struct piece extent_take(struct extent *extent, uint64_t most);
/* Goes through the extents of a file or, with ANY_FILE, of a channel. `after` is null at first. */
struct extent *extent_next(struct extent *after, unsigned channel, uint64_t identity);

#define EACH_EXTENT(extent, channel, identity)                                                     \
    for (struct extent *extent = NULL; (extent = extent_next(extent, channel, identity));)

/* writeback.c */

bool may_write_back(unsigned channel);
/* Writes back all but the last piece of what the page cache holds of the file. */
void write_back_file(int fd, unsigned channel, uint64_t identity);
/* The bytes of the descriptor's piece in flight, which the caller is about to wait for. */
uint64_t write_back_hand_over(int fd);
/* Waits at the gate for bytes that are about to leave the page cache. */
void write_back_await_turn(int fd, unsigned channel, uint64_t bytes);
/* Syncs a file that is in a client's cache. */
void write_back_drain(int fd, unsigned channel);

/* probe.c */

void probe_mount(int fd, unsigned channel, struct extent *extent);

/* faults.c */

/* Linux reports a write-back error once. Having taken it, we owe it to the program. */
void fault_keep(uint64_t identity, int error);

#endif
