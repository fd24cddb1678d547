/* Finds out where a write's bytes have gone: to storage, the page cache, or a client's own cache. */
#include "cache.h"

#define SYS_CACHESTAT 451 /* on every architecture */

/* Linux 6.5 and later can be asked. Earlier ones count blocks only as pages are dirtied. */
static bool has_dirty_pages(int fd, uint64_t from, uint64_t size, bool counted_blocks) {
    static _Atomic bool is_missing;
    const uint64_t range[2] = {from, size};
    struct {
        uint64_t cached, dirty, in_write_back, evicted, recently_evicted;
    } pages;
    if (!LOAD(is_missing)) {
        if (syscall(SYS_CACHESTAT, fd, range, &pages, 0) == 0)
            return pages.dirty || pages.in_write_back;
        STORE(is_missing, errno == ENOSYS || errno == EPERM);
    }
    return counted_blocks;
}

static uint64_t end_of(const struct write *write) {
    const off_t end = write->offset == AT_CURSOR ? syscall(SYS_lseek, write->fd, (off_t)0, SEEK_CUR)
                                                 : write->offset + (off_t)write->size;
    return end > 0 ? (uint64_t)end : 0;
}

/* A write that sleeps has bypassed the page cache, or has been slowed to the pace of storage because
 * the cache is full. Either way storage has taken as much as it wrote. */
static size_t wrote_pages(const struct write *write, struct file *file) {
    const uint64_t end = end_of(write), from = end - smaller(end, write->unnoted);
    struct extent *extent = extent_add_pages(file, write->channel, from, end);
    const struct cache_control *control = &job->caches[write->channel];
    /* Lustre's writes also sleep for locks. Pieces that are waited for anyway are a surer count. */
    const bool is_waited_for = (LOAD(control->flags) & CACHE_SENDS_AT_ONCE) && LOAD(control->page_window);
    if (write->slept && is_waited_for)
        thread_counter_stored(write->thread_counter, 0, write->began);
    else if (write->slept)
        extent_take(extent, write->size);
    return write->slept && !is_waited_for ? write->size : 0;
}

static size_t wrote_to_client(const struct write *write, struct file *file) {
    const uint64_t took = now_ns() - write->began, cached_from = LOAD(job->caches[write->channel].cached_from);
    const bool is_fast = cached_from && (double)write->size * 1e9 >= (double)cached_from * (double)took;
    const bool is_stored = write->slept && !is_fast;
    extent_add_handed(file, write->channel, write->unnoted, is_stored);
    if (!is_stored) /* the client is sending already */
        thread_counter_stored(write->thread_counter, 0, write->began);
    return is_stored ? write->size : 0;
}

uint32_t cache_wrote(const struct write *write) {
    struct file *file = file_entry(write->fd);
    uint32_t cache = file ? LOAD(file->cache) : CACHE_UNKNOWN;
    if (file && cache != CACHE_PAGES && write->is_looked_into) {
        const uint64_t end = end_of(write), size = smaller(end, write->size);
        cache = has_dirty_pages(write->fd, end - size, size, write->counted_blocks) ? CACHE_PAGES : CACHE_CLIENT;
        STORE(file->cache, (uint8_t)cache);
    }
    const size_t stored = cache == CACHE_PAGES    ? wrote_pages(write, file)
                          : cache == CACHE_CLIENT ? wrote_to_client(write, file)
                                                  : write->slept * write->size;
    if (stored)
        thread_counter_stored(write->thread_counter, stored, write->began);
    if (cache && LOAD(job->caches[write->channel].latest) != cache)
        STORE(job->caches[write->channel].latest, cache);
    return cache;
}
