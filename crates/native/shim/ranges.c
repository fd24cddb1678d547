/* Keeps a split write whole against the job's other writes to the same bytes.
 *
 * The kernel does that for one call, and pieces are many calls. So a long write claims its range first.
 * A claim that has not been renewed for a while counts as none, so a process that is killed or stopped
 * holds nobody up for long. */
#include "shim.h"

#include <sys/stat.h>

#define WHOLE_FILE (UINT64_MAX / 2)
#define CLAIM_LASTS (2000 * MILLISECOND)

static THREAD_LOCAL struct {
    struct range *range;
    uint64_t renewed_at; /* also shows that the claim is still this thread's */
} own;

static bool is_live(uint64_t renewed_at, uint64_t now) {
    return renewed_at && renewed_at + CLAIM_LASTS > now && renewed_at < now + CLAIM_LASTS;
}

static struct range *take_range(uint64_t now) {
    for (uint32_t i = 0; i < RANGES; i++) {
        uint64_t renewed_at = LOAD(job->ranges[i].renewed_at);
        if (is_live(renewed_at, now) || !atomic_compare_exchange_strong(&job->ranges[i].renewed_at, &renewed_at, now))
            continue;
        for (uint32_t used = LOAD(job->ranges_used); used <= i;)
            if (atomic_compare_exchange_weak(&job->ranges_used, &used, i + 1))
                break;
        return &job->ranges[i];
    }
    return NULL;
}

static bool meets_another(const struct range *mine, uint64_t now) {
    const struct range *end = job->ranges + smaller(atomic_load(&job->ranges_used), RANGES);
    for (const struct range *other = job->ranges; other < end; other++)
        if (other != mine && atomic_load(&other->file) == LOAD(mine->file) &&
            (LOAD(other->is_split) || LOAD(mine->is_split)) && LOAD(other->from) < LOAD(mine->to) &&
            LOAD(mine->from) < LOAD(other->to) && is_live(LOAD(other->renewed_at), now))
            return true;
    return false;
}

/* `fd` is needed only for its cursor. */
static bool claim(uint64_t file, int fd, off_t offset, size_t size, bool is_split) {
    for (;;) {
        const uint64_t from = (uint64_t)(offset == AT_CURSOR ? syscall(SYS_lseek, fd, (off_t)0, SEEK_CUR) : offset);
        const uint64_t now = own.renewed_at = now_ns();
        if (!(own.range = take_range(now)))
            return false;
        STORE(own.range->from, from);
        STORE(own.range->to, from + size);
        STORE(own.range->is_split, is_split);
        /* Each shows its claim before it looks, so of two that meet at least one sees the other. */
        atomic_store(&own.range->file, file);
        if (!meets_another(own.range, now))
            return true;
        range_release();
        if (is_handler_due())
            return false;
        /* The clock's last digits keep two that back off together from meeting again. */
        syscall(SYS_nanosleep, (&(struct timespec){0, (long)(MILLISECOND + now % 1000 * 1000)}), NULL);
    }
}

bool range_claim(int fd, off_t offset, size_t size, bool is_split) {
    if (own.range)
        return false;
    KEEP_ERRNO;
    if (is_split && !LOAD(job->has_split))
        STORE(job->has_split, true);
    /* Where an append lands depends on every write before it. */
    const bool appends = !is_split && (syscall(SYS_fcntl, fd, F_GETFL) & O_APPEND);
    return claim(file_identity(file_facts(fd)), fd, appends ? 0 : offset, appends ? WHOLE_FILE : size, is_split);
}

static bool is_any_split(void) {
    for (uint32_t i = 0; i < smaller(LOAD(job->ranges_used), RANGES); i++)
        if (LOAD(job->ranges[i].is_split) && is_live(LOAD(job->ranges[i].renewed_at), now_ns()))
            return true;
    return false;
}

bool range_claim_for_truncation(int dir, const char *path) {
    KEEP_ERRNO;
    struct stat facts;
    if (!is_in_job() || own.range || !is_any_split() ||
        syscall(SYS_newfstatat, dir, path ? path : "", &facts, path ? 0 : AT_EMPTY_PATH) != 0)
        return false;
    const struct file_facts file = {.device = facts.st_dev, .inode = facts.st_ino};
    return claim(file_identity(file), NO_DESCRIPTOR, 0, WHOLE_FILE, false);
}

void range_renew(void) {
    const uint64_t now = own.range ? now_ns() : 0;
    if (now && !atomic_compare_exchange_strong(&own.range->renewed_at, &own.renewed_at, now))
        own.range = NULL;
    own.renewed_at = now;
}

void range_release(void) {
    range_renew();
    if (own.range) {
        STORE(own.range->file, 0);
        atomic_store(&own.range->renewed_at, 0);
        own.range = NULL;
    }
}
