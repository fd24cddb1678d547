/* The job's record of what it has left in caches: a table of extents, each a range of one file that
 * one descriptor has been writing. It is shared, since a sync by any process waits for them all.
 *
 * The record only guides write-back, and the program's own sync or close always follows. So races
 * here, and extents that are overwritten when the table is full, cost accuracy and never data. */
#include "cache.h"

/* A write this near an extent grows it. Others start a new one, a few times for each descriptor. */
#define NEAR (4 * MIB)
#define EXTENTS_EACH 8
/* By default Linux writes a dirty file back by itself after this long. */
#define EXPIRY (30000 * MILLISECOND)
#define PAGE (4 * KIB)

static void subtract(_Atomic uint64_t *count, uint64_t amount) {
    uint64_t old = LOAD(*count);
    while (!atomic_compare_exchange_weak(count, &old, old - smaller(old, amount))) {
    }
}

struct extent *extent_of(struct file *file) {
    const uint32_t number = LOAD(file->extent);
    struct extent *extent = number ? &job->extents[number - 1] : NULL;
    return extent && LOAD(extent->file) == LOAD(file->identity) ? extent : NULL;
}

static struct extent *extent_start(struct file *file, unsigned channel, uint32_t cache) {
    const uint32_t index = ADD(job->extents_started, 1) % EXTENTS;
    struct extent *extent = &job->extents[index];
    STORE(extent->from, 0);
    STORE(extent->to, 0);
    STORE(extent->bytes, 0);
    STORE(extent->written, 0);
    STORE(extent->channel, channel);
    STORE(extent->cache, cache);
    atomic_store(&extent->file, LOAD(file->identity));
    STORE(file->extent, (uint16_t)(index + 1));
    return extent;
}

struct extent *extent_add_pages(struct file *file, unsigned channel, uint64_t from, uint64_t to) {
    struct extent *extent = extent_of(file);
    if (!extent || LOAD(extent->cache) != CACHE_PAGES) {
        STORE(file->turns, 0);
        extent = extent_start(file, channel, CACHE_PAGES);
    } else if ((from > LOAD(extent->to) + NEAR || to + NEAR < LOAD(extent->from)) &&
               LOAD(extent->bytes) && LOAD(file->turns) < EXTENTS_EACH) {
        ADD(file->turns, 1);
        extent = extent_start(file, channel, CACHE_PAGES);
    }
    const uint64_t bytes = LOAD(extent->bytes);
    const uint64_t first = bytes ? smaller(from, LOAD(extent->from)) : from;
    const uint64_t last = bytes ? larger(to, LOAD(extent->to)) : to;
    STORE(extent->from, first);
    STORE(extent->to, last);
    /* What is written twice is stored once. */
    STORE(extent->bytes, smaller(bytes + (to - from), last - first));
    ADD(extent->written, to - from);
    STORE(extent->touched_at, now_ns());
    return extent;
}

struct extent *extent_add_handed(struct file *file, unsigned channel, size_t size, bool is_stored) {
    struct extent *extent = extent_of(file);
    if (!extent) {
        STORE(file->turns, 0);
        extent = extent_start(file, channel, CACHE_CLIENT);
    }
    ADD(extent->to, size);
    ADD(extent->bytes, is_stored ? 0 : size);
    ADD(extent->written, size);
    STORE(extent->touched_at, now_ns());
    return extent;
}

struct piece extent_take(struct extent *extent, uint64_t most) {
    for (uint64_t from = LOAD(extent->from);;) {
        const uint64_t to = LOAD(extent->to), span = to - smaller(to, from);
        const uint64_t bytes = smaller(LOAD(extent->bytes), span);
        /* Where only part of the range was written, a piece reaches further in proportion. */
        const uint64_t reach = bytes > most ? (uint64_t)((double)span / (double)bytes * (double)most) : span;
        const uint64_t end = reach < span ? smaller((from + reach + PAGE - 1) & -PAGE, to) : from + span;
        if (atomic_compare_exchange_weak(&extent->from, &from, end)) {
            subtract(&extent->bytes, bytes > most ? most : UINT64_MAX);
            return (struct piece){from, end - from, smaller(bytes, most)};
        }
    }
}

struct extent *extent_next(struct extent *after, unsigned channel, uint64_t identity) {
    const struct extent *end = job->extents + smaller(LOAD(job->extents_started), EXTENTS);
    for (struct extent *extent = after ? after + 1 : job->extents; extent < end; extent++) {
        const uint64_t file = LOAD(extent->file);
        if (file && (identity == ANY_FILE ? LOAD(extent->channel) == channel : file == identity) &&
            now_ns() < LOAD(extent->touched_at) + EXPIRY)
            return extent;
    }
    return NULL;
}
