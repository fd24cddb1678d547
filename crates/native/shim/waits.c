/* The calls in which a program waits for its cached writes: the syncs and, on some mounts, close. */
#include "cache.h"

#include <linux/magic.h>
#include <sys/sysmacros.h>

/* Waiting for less than this is small I/O, such as a log's. */
#define BULK SMALL_CALL

/* A short first burst can reach its close before the agent has run at all. */
static bool close_waits(int fd, unsigned channel, uint32_t cache) {
    const uint32_t flags = LOAD(job->caches[channel].flags);
    if (flags & CACHE_UNSEEN)
        return cache == CACHE_PAGES && file_system_type(channel, fd) == NFS_SUPER_MAGIC;
    return flags & (cache == CACHE_PAGES ? CACHE_PAGES_AT_CLOSE : CACHE_CLIENT_AT_CLOSE);
}

/* Takes up to `most` bytes off the record, and waits for the turn to move them. */
static void take_backlog(struct wait *wait, int fd, uint64_t identity, uint64_t most) {
    uint64_t pages = 0;
    EACH_EXTENT(extent, wait->channel, identity) {
        const uint64_t bytes = extent_take(extent, most - wait->bytes).bytes;
        pages += LOAD(extent->cache) == CACHE_PAGES ? bytes : 0;
        wait->bytes += bytes;
        wait->written += atomic_exchange(&extent->written, 0);
        if (!LOAD(extent->bytes))
            STORE(extent->file, 0);
    }
    /* What is on its way already cannot be held. */
    if (pages && !(LOAD(job->caches[wait->channel].flags) & CACHE_SENDS_AT_ONCE))
        write_back_await_turn(fd, wait->channel, pages);
    wait->bytes += write_back_hand_over(fd);
    ADD(job->caches[wait->channel].awaited, wait->written);
}

static struct wait start(struct wait wait) {
    if (wait.bytes >= BULK && wait.is_sure)
        thread_counter_syncing(wait.thread_counter, wait.bytes);
    else
        STORE(wait.thread_counter->pending, (wait.is_close ? wait.written : wait.bytes) + 1);
    if (wait.written >= BULK)
        wake_agent();
    wait.switches = wait.bytes ? thread_switches() : 0;
    wait.began = now_ns();
    return wait;
}

static struct wait wait_on(unsigned channel) {
    return (struct wait){.thread_counter = thread_counter_of(channel), .channel = channel, .is_sure = true};
}

struct wait wait_begin_sync(int fd, uint64_t most) {
    const unsigned channel = is_in_job() ? channel_of(fd, WRITE) : 2 * ELSEWHERE;
    KEEP_ERRNO;
    const uint64_t identity = is_in_job() && (is_scheduled(channel) || LOAD(job->faults_kept)) ? file_identity(file_facts(fd)) : 0;
    if (!is_scheduled(channel))
        return (struct wait){.identity = identity};
    struct wait wait = wait_on(channel);
    wait.identity = identity;
    if (most == UINT64_MAX && file_entry(fd) && LOAD(files[fd].identity) == identity)
        write_back_file(fd, channel, identity);
    take_backlog(&wait, fd, identity, most);
    return start(wait);
}

struct wait wait_begin_sync_all(int fd) {
    unsigned channel = is_in_job() && fd >= 0 ? channel_of(fd, WRITE) : 2 * ELSEWHERE;
    KEEP_ERRNO;
    uint64_t most = 0;
    for (unsigned other = WRITE; is_in_job() && fd < 0 && is_scheduled(other); other += 2) {
        uint64_t bytes = 0;
        EACH_EXTENT(extent, other, ANY_FILE)
            bytes += LOAD(extent->bytes);
        if (bytes > most)
            most = bytes, channel = other;
    }
    if (!is_scheduled(channel))
        return (struct wait){0};
    /* Files that have been closed cannot be reached, and go whole. */
    for (int open = 0; open < files_in_use(); open++)
        if (extent_of(&files[open]) && channel_of(open, WRITE) == channel)
            write_back_file(open, channel, file_identity(file_facts(open)));
    struct wait wait = wait_on(channel);
    take_backlog(&wait, NO_DESCRIPTOR, ANY_FILE, UINT64_MAX);
    return start(wait);
}

struct wait wait_begin_close(int fd) {
    struct file *file = is_in_job() ? file_entry(fd) : NULL;
    if (LIKELY(!file || (!LOAD(file->extent) && !LOAD(job->faults_kept))))
        return (struct wait){0};
    KEEP_ERRNO;
    /* Only a descriptor that is open for writing waits, or hears of errors. */
    if ((syscall(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return (struct wait){0};
    const struct file_facts facts = file_facts(fd);
    const uint64_t identity = file_identity(facts);
    const unsigned channel = channel_of(fd, WRITE);
    struct extent *own = is_scheduled(channel) && LOAD(file->identity) == identity ? extent_of(file) : NULL;
    if (!own)
        return (struct wait){.identity = identity, .is_close = true};
    struct wait wait = wait_on(channel);
    wait.identity = identity;
    wait.is_close = true;
    /* ext4 starts to write back at the close of a file that was truncated, and of no other. */
    wait.is_telling = !major(facts.device);
    wait.cache = LOAD(own->cache);
    wait.is_sure = close_waits(fd, channel, wait.cache);
    if (wait.is_sure) {
        write_back_file(fd, channel, identity);
        take_backlog(&wait, fd, identity, UINT64_MAX);
    } else {
        wait.bytes = LOAD(own->bytes);
        wait.written = LOAD(own->written);
    }
    return start(wait);
}

static void note_end(struct wait wait) {
    KEEP_ERRNO;
    if (wait.is_telling) {
        struct cache_control *control = &job->caches[wait.channel];
        ADD(control->closed_ns, now_ns() - wait.began);
        ADD(control->closed_bytes, wait.bytes || wait.cache == CACHE_PAGES ? wait.bytes : wait.written);
    }
    if (wait.bytes >= BULK && wait.is_sure) {
        thread_counter_synced(wait.channel, thread_switches() != wait.switches ? wait.bytes : 0, wait.began);
    } else {
        thread_counter_stored(wait.thread_counter, 0, wait.began);
        STORE(wait.thread_counter->pending, 0);
    }
}

void wait_end(struct wait wait) {
    if (wait.thread_counter)
        note_end(wait);
    if (wait.is_owed)
        limit_if_any(wait.home, LIMIT_CALLS, 1, wait.took);
}

int wait_result(struct wait wait, int result) {
    wait_end(wait);
    const int error = wait.identity && LOAD(job->faults_kept)
                          ? fault_take(wait.identity, wait.is_close ? OWED_TO_CLOSE : OWED_TO_SYNC)
                          : 0;
    if (!error || result != 0)
        return result;
    errno = error;
    return -1;
}

/* The kernel closes what is left open, and on some mounts waits there. So this wait has no end, and the
 * agent sees it for as long as the process lives. */
__attribute__((destructor)) static void write_back_at_exit(void) {
    for (int fd = 0; is_in_job() && fd < files_in_use(); fd++) {
        const struct extent *extent = extent_of(&files[fd]);
        if (extent && close_waits(fd, LOAD(extent->channel) % CHANNELS, LOAD(extent->cache)))
            wait_begin_close(fd);
    }
}
