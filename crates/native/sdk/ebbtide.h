/* Ebbtide's coordination API: the six operations of CALCioM (Dorier et al. 2014).
 *
 * Unmodified programs are scheduled without it. Use it to state a phase's size before it begins,
 * to compute on while the storage is busy, or to keep a step of I/O in one piece.
 *
 *     ebbtide_prepare(bytes_per_file, 4, 0, "/scratch/run7");
 *     for (int file = 0; file < 4; file++) {
 *         ebbtide_inform(EBBTIDE_WRITE);
 *         ebbtide_wait();
 *         write_file(file);
 *         ebbtide_release();
 *     }
 *     ebbtide_complete();
 *
 * Each thread has hints and a step of its own. No call is collective: each process speaks of its
 * own part, and the parts of a job are added up. Outside `ebbtide run`, every call that is in order
 * succeeds at once. None changes errno, and none may be called from a signal handler.
 *
 * There is no lock. A thread that has its turn and moves no data lends it to the next in line. */
#ifndef EBBTIDE_H
#define EBBTIDE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every call returns one of these. A call that fails has changed nothing. */
enum {
    EBBTIDE_OK = 0,
    EBBTIDE_BAD_ARGUMENT = 1,
    EBBTIDE_OUT_OF_ORDER = 2,
    EBBTIDE_TOO_DEEP = 3, /* hints nest 16 deep at most */
    EBBTIDE_NOT_LANDED = 4
};

/* For ebbtide_inform: one of the first two, and the third if wanted. */
enum {
    EBBTIDE_WRITE = 1,
    EBBTIDE_READ = 2,
    /* Once it has its turn, the step is not interrupted, for up to 10 s. Without this, it can be
     * paused at any point. */
    EBBTIDE_NO_PREEMPT = 4,
    EBBTIDE_UNBROKEN = EBBTIDE_NO_PREEMPT /* its first name */
};

/* Stacks hints about the I/O to come: `files` files, each in `rounds` rounds, of `bytes` from this
 * thread. Zero or NULL leaves a hint to inner levels. The outermost `bytes` counts, times the files
 * and rounds of its own level and those outside it.
 *
 * `targets` is the directory that is used, which is otherwise taken to be the working directory; or
 * a list as for `ebbtide run --targets`, of up to 1000 bytes with paths made absolute. The innermost
 * counts. */
int ebbtide_prepare(int64_t bytes, int files, int rounds, const char *targets);

/* Unstacks the latest hints. The outermost cannot be completed during a step. */
int ebbtide_complete(void);

/* Begins a step of I/O, and joins the line. It does not wait. */
int ebbtide_inform(int flags);

/* Sets *authorised to 1 if the step may go ahead now, and to 0 if the thread should come back later.
 * The job keeps its place in line. It waits only for the daemon's answer, and never beyond 1 s. */
int ebbtide_check(int *authorised);

/* Sleeps until the step may go ahead. */
int ebbtide_wait(void);

/* Ends the step, whether or not it went ahead. */
int ebbtide_release(void);

/* In a job that writes behind, sleeps until all that it has written so far is on shared storage. Call it
 * before telling anything outside the job that a file is there. It needs no hints and no step. */
int ebbtide_drain(void);

/* A sentence about a code that a call has returned. */
const char *ebbtide_strerror(int code);

#ifdef __cplusplus
}
#endif

#endif
