/* Makes a long AIO request in pieces, each submitted when a poll finds the last one done.
 *
 * Open MPI writes a collective as requests of 16 MiB or more, which nothing could pause. This is
 * done only inside a blocking MPI-IO call, where the request is sure to be polled until it ends. */
#include "mpi.h"
#include "tally.h"

#define CHAINS 16
/* Each piece costs a hand-over to glibc's helper thread. */
#define SHORTEST_PIECE (2 * MIB)

static struct chain {
    _Atomic(struct aiocb *) whole;
    struct aiocb piece;
    enum direction direction;
    size_t done;
} chains[CHAINS];

static size_t piece_size(int fd, enum direction direction) {
    const size_t piece = split_piece_size(channel_of(fd, direction));
    return piece < SHORTEST_PIECE ? SHORTEST_PIECE : piece;
}

static int submit_piece(struct chain *chain, const struct aiocb *whole) {
    chain->piece = (struct aiocb){
        .aio_fildes = whole->aio_fildes,
        .aio_reqprio = whole->aio_reqprio,
        .aio_buf = (volatile char *)whole->aio_buf + chain->done,
        .aio_offset = whole->aio_offset + (off_t)chain->done,
        .aio_nbytes = smaller(whole->aio_nbytes - chain->done, piece_size(whole->aio_fildes, chain->direction)),
        .aio_sigevent.sigev_notify = SIGEV_NONE,
    };
    is_in_piece = true;
    const int result = aio_submit(&chain->piece, chain->direction);
    is_in_piece = false;
    return result;
}

bool chain_start(struct aiocb *whole, enum direction direction) {
    if (!mpi_blocks_on_file || whole->aio_sigevent.sigev_notify != SIGEV_NONE || whole->aio_offset < 0 ||
        whole->aio_nbytes > LONGEST_CALL || whole->aio_nbytes <= piece_size(whole->aio_fildes, direction) ||
        !split_is_safe(whole->aio_fildes, direction, whole->aio_nbytes, false))
        return false;
    KEEP_ERRNO;
    for (struct chain *chain = chains; chain < chains + CHAINS; chain++) {
        struct aiocb *nothing = NULL;
        if (!atomic_compare_exchange_strong(&chain->whole, &nothing, whole))
            continue;
        chain->direction = direction;
        chain->done = 0;
        if (submit_piece(chain, whole) != 0) {
            atomic_store(&chain->whole, NULL);
            return false;
        }
        tally_size(channel_of(whole->aio_fildes, direction), (ssize_t)whole->aio_nbytes);
        /* glibc's aio_error and aio_return read these two fields, and nothing else. */
        whole->__error_code = EINPROGRESS;
        whole->__return_value = 0;
        return true;
    }
    return false;
}

/* Returns whether the chain has ended. */
static bool advance(struct chain *chain, struct aiocb *whole) {
    int error = aio_poll(&chain->piece);
    if (error == EINPROGRESS)
        return false;
    const size_t moved = error ? 0 : (size_t)REAL(aio_return)(&chain->piece);
    chain->done += moved;
    if (moved == chain->piece.aio_nbytes && chain->done < whole->aio_nbytes) {
        if (submit_piece(chain, whole) == 0)
            return false;
        error = errno;
    }
    /* As the kernel does, report the progress and not the error. */
    whole->__return_value = chain->done || !error ? (ssize_t)chain->done : -1;
    whole->__error_code = chain->done ? 0 : error;
    atomic_store(&chain->whole, NULL);
    return true;
}

void chain_poll(const struct aiocb *whole, bool to_the_end) {
    for (struct chain *chain = chains; whole && chain < chains + CHAINS; chain++)
        if (LOAD(chain->whole) == whole) {
            KEEP_ERRNO;
            while (!advance(chain, (struct aiocb *)whole) && to_the_end)
                REAL(aio_suspend)(&(const struct aiocb *){&chain->piece}, 1, NULL);
            return;
        }
}
