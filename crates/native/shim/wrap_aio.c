/* POSIX AIO. glibc's helper threads do the work out of our sight, so a request waits for its turn
 * when it is submitted, and is counted when the program first finds it done. One whose end is notified
 * may never be looked at again, so it is counted at once, and corrected if it is. */
#include "tally.h"

#include <limits.h>
#include <sys/resource.h>

#define REQUESTS 4096
#define PROBES 32

static struct request {
    _Atomic(const struct aiocb *) control;
    struct thread_counter *thread_counter;
    unsigned channel;
    int fd;
    off_t offset;
    size_t size;
    uint64_t began; /* zero unless it is timed */
    long blocks;    /* that the process had moved by then */
    bool is_counted;
} requests[REQUESTS];
static _Atomic bool has_requests;

static long blocks_moved(unsigned channel) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return channel % 2 == WRITE ? usage.ru_oublock : usage.ru_inblock;
}

/* Whether a helper thread slept cannot be seen, so this goes by the descriptor. A FUSE server may
 * have reads bypass the page cache unasked. */
static bool has_waited(const struct request *request) {
    const uint32_t fuse_magic = 0x65735546;
    const struct file *file = file_entry(request->fd);
    if (syscall(SYS_fcntl, request->fd, F_GETFL) & (O_DIRECT | O_DSYNC))
        return true;
    if (request->channel % 2 == WRITE && file && LOAD(file->cache))
        return LOAD(file->cache) == CACHE_CLIENT;
    return (request->channel % 2 == READ && blocks_moved(request->channel) > request->blocks) ||
           file_system_type(request->channel, request->fd) == fuse_magic;
}

static void count_stored(const struct request *request, size_t moved) {
    KEEP_ERRNO;
    /* Requests overlap, and each stretch of time is stalled only once. */
    const uint64_t began = larger(LOAD(request->thread_counter->stored_at), request->began);
    if (request->channel % 2 == WRITE)
        cache_wrote(&(struct write){request->thread_counter, request->channel, request->fd, request->offset, moved, moved, began,
                                    true, has_waited(request), blocks_moved(request->channel) > request->blocks});
    else if (has_waited(request))
        thread_counter_stored(request->thread_counter, moved, began);
}

static struct request *slot(const struct aiocb *control, unsigned probe) {
    return &requests[(((uintptr_t)control * 0x9e3779b97f4a7c15ull >> 40) + probe) % REQUESTS];
}

static void settle(const struct aiocb *control, ssize_t result) {
    for (unsigned probe = 0; is_in_job() && probe < PROBES; probe++) {
        struct request *place = slot(control, probe);
        if (LOAD(place->control) != control)
            continue;
        const struct request request = {NULL,        place->thread_counter,  place->channel, place->fd,        place->offset,
                                        place->size, place->began, place->blocks,  place->is_counted};
        if (!atomic_compare_exchange_strong(&place->control, &control, NULL))
            return;
        const uint64_t moved = result > 0 ? smaller((size_t)result, request.size) : 0;
        ADD(request.thread_counter->moved, moved - (request.is_counted ? request.size : 0));
        if (request.began && moved)
            count_stored(&request, moved);
        ADD(request.thread_counter->pending, request.is_counted ? 0 : -(uint64_t)request.size);
        return;
    }
}

/* glibc's aio_return only reads a field, so asking early takes nothing from the program. */
static void settle_if_done(const struct aiocb *control) {
    KEEP_ERRNO;
    if (control && REAL(aio_error)(control) != EINPROGRESS)
        settle(control, REAL(aio_return)((struct aiocb *)control));
}

static bool notifies(const struct sigevent *event) {
    /* A request that was merely zeroed asks for signal 0. */
    return event && event->sigev_notify != SIGEV_NONE && (event->sigev_notify != SIGEV_SIGNAL || event->sigev_signo);
}

static void submit(const struct aiocb *control, enum direction direction, bool is_notified) {
    if (!is_in_job())
        return;
    KEEP_ERRNO;
    settle(control, SSIZE_MAX); /* used again by a program that never asked how it went */
    const int fd = control->aio_fildes;
    size_t size = smaller(control->aio_nbytes, LONGEST_CALL);
    is_notified |= notifies(&control->aio_sigevent);
    if (is_notified && direction == READ && (file_kind(fd) & FILE_REGULAR)) {
        const uint64_t end = file_size(fd);
        size = smaller(size, end - smaller(end, (size_t)control->aio_offset));
    }
    const unsigned channel = channel_of(fd, direction);
    if (!is_in_piece)
        tally_size(channel, (ssize_t)size);
    const bool timed = is_scheduled(channel) && size >= SMALL_CALL;
    if (is_scheduled(channel)) {
        if (direction == WRITE) {
            write_back_if_due(fd, channel);
            ways[channel].is_caching = file_entry(fd) && LOAD(files[fd].cache) == CACHE_PAGES &&
                                       !(syscall(SYS_fcntl, fd, F_GETFL) & (O_DIRECT | O_DSYNC));
        }
        if (!is_spared(channel))
            gate_pass(channel, fd, size);
        wake_agent();
        limit_if_any(channel / 2, LIMIT_BYTES, (ssize_t)size, 0);
    }
    if (!ways[channel].async_thread_counter)
        ways[channel].async_thread_counter = thread_counter_take(channel, THREAD_COUNTER_ASYNC);
    struct thread_counter *thread_counter = &job->thread_counters[ways[channel].async_thread_counter - 1];
    for (unsigned probe = 0; probe < PROBES; probe++) {
        struct request *place = slot(control, probe);
        const struct aiocb *nothing = NULL;
        if (atomic_compare_exchange_strong(&place->control, &nothing, control)) {
            place->thread_counter = thread_counter;
            place->channel = channel;
            place->fd = fd;
            place->offset = control->aio_offset;
            place->size = size;
            place->blocks = timed ? blocks_moved(channel) : 0;
            place->began = timed ? now_ns() : 0;
            place->is_counted = is_notified;
            STORE(has_requests, true);
            ADD(*(is_notified ? &thread_counter->moved : &thread_counter->pending), size);
            return;
        }
    }
    ADD(thread_counter->moved, size); /* too many to follow */
}

int aio_submit(struct aiocb *control, enum direction direction) {
    submit(control, direction, false);
    const int result = direction == READ ? REAL(aio_read)(control) : REAL(aio_write)(control);
    if (result != 0)
        settle(control, 0);
    return result;
}

EXPORT int aio_read(struct aiocb *control) {
    return chain_start(control, READ) ? 0 : aio_submit(control, READ);
}

EXPORT int aio_write(struct aiocb *control) {
    return chain_start(control, WRITE) ? 0 : aio_submit(control, WRITE);
}

static bool moves_data(const struct aiocb *control) {
    return control && (control->aio_lio_opcode == LIO_READ || control->aio_lio_opcode == LIO_WRITE);
}

EXPORT int lio_listio(int mode, struct aiocb *const list[restrict], int count, struct sigevent *restrict event) {
    const int accepted = mode == LIO_WAIT || mode == LIO_NOWAIT ? count : 0;
    for (int i = 0; i < accepted; i++)
        if (moves_data(list[i]))
            submit(list[i], list[i]->aio_lio_opcode == LIO_READ ? READ : WRITE, mode == LIO_NOWAIT && notifies(event));
    const int result = REAL(lio_listio)(mode, list, count, event);
    /* Without LIO_WAIT, a notification may have freed the requests already. */
    for (int i = 0; mode == LIO_WAIT && i < count; i++)
        settle_if_done(list[i]);
    return result;
}

int aio_poll(const struct aiocb *control) {
    const int result = REAL(aio_error)(control);
    if (result != EINPROGRESS)
        settle_if_done(control);
    return result;
}

EXPORT int aio_error(const struct aiocb *control) {
    chain_poll(control, false);
    return aio_poll(control);
}

EXPORT ssize_t aio_return(struct aiocb *control) {
    settle_if_done(control);
    return REAL(aio_return)(control);
}

EXPORT int aio_suspend(const struct aiocb *const list[], int count, const struct timespec *restrict timeout) {
    for (int i = 0; i < count; i++)
        chain_poll(list[i], true);
    const int result = REAL(aio_suspend)(list, count, timeout);
    for (int i = 0; i < count; i++)
        settle_if_done(list[i]);
    return result;
}

/* A child inherits none of its parent's requests. */
void aio_after_fork(void) {
    if (atomic_exchange(&has_requests, false))
        for (struct request *place = requests; place < requests + REQUESTS; place++)
            STORE(place->control, NULL);
}

/* Those that the program never asked about, as after an aio_fsync, are taken to have gone whole. */
__attribute__((destructor)) static void settle_the_rest(void) {
    for (struct request *place = requests; LOAD(has_requests) && place < requests + REQUESTS; place++)
        if (LOAD(place->control))
            settle(LOAD(place->control), SSIZE_MAX);
}

ALIAS(aio_read64, aio_read);
ALIAS(aio_write64, aio_write);
ALIAS(lio_listio64, lio_listio);
ALIAS(aio_error64, aio_error);
ALIAS(aio_return64, aio_return);
ALIAS(aio_suspend64, aio_suspend);
