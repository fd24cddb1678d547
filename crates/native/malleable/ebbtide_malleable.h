/* Lets an iterative MPI program grow and shrink while it runs, after Singh and Carretero,
 * "Combining malleability and I/O control mechanisms" (2019). Build with `ebbtide mpicc`.
 *
 *     MPI_Init(&argc, &argv);
 *     ebbtide_job *job = ebbtide_start(argv, n);
 *     ebbtide_distribute(job, &matrix, n * sizeof(double));
 *     ebbtide_replicate(job, x, n * sizeof(double));
 *     fill(matrix, job->first, job->count);
 *     while (ebbtide_control_point(job) && job->iteration < 1000) {
 *         compute(matrix, x, job->first, job->count);
 *         ebbtide_computed(job);
 *         exchange(x, job->counts, job->firsts, job->comm);
 *     }
 *     ebbtide_stop(job);
 *     MPI_Finalize();
 *
 * Use job->comm in the place of MPI_COMM_WORLD. A spare or newly spawned rank runs the same code up
 * to its first control point with no rows and no communicator, and waits there until it is needed.
 * It then has the registered data and nothing else of what the loop has changed.
 *
 * Call these from one thread. Misuse, or a lack of memory at the start, aborts with a message. */
#ifndef EBBTIDE_MALLEABLE_H
#define EBBTIDE_MALLEABLE_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Read-only. Any control point may change it, and the addresses of distributed data. */
typedef struct ebbtide_job {
    MPI_Comm comm;  /* MPI_COMM_NULL on a rank that is not at work */
    int rank, size; /* -1 and 0 there */
    int max_size;
    int rows;                   /* of the whole job */
    int first, count;           /* this rank's; it may have none */
    const int *firsts, *counts; /* every rank's, as MPI_Allgatherv takes them */
    int64_t iteration;          /* 0 after the job's first control point */
    /* The last control point has changed the communicator or the rows, or was the first. Whatever
     * was derived from them must be made again. */
    int changed;
    int resizes;
    int64_t sent_bytes; /* by this rank, in the last change */
} ebbtide_job;

/* This rank's rows of a sparse matrix. Row i has the entries from starts[i] up to starts[i + 1], and
 * starts[0] is 0. Columns are the whole matrix's. */
typedef struct ebbtide_csr {
    int64_t *starts;
    int *columns;
    double *values;
} ebbtide_csr;

/* Every rank calls this, after MPI_Init. `argv` is main's, for spawned ranks, and may be NULL. */
ebbtide_job *ebbtide_start(char **argv, int rows);

/* Every rank registers the same data in the same order, before its first control point. */

/* Memory that is the same on every rank, and stays where it is. */
void ebbtide_replicate(ebbtide_job *job, void *data, size_t bytes);

/* A vector or a dense matrix. `pointer` is the address of a pointer, which is set to this rank's
 * rows, zeroed. The library owns them. */
void ebbtide_distribute(ebbtide_job *job, void *pointer, size_t row_bytes);

/* Fill `matrix` with arrays from malloc before the first control point; a rank without rows may
 * leave them NULL. The library then owns them. Rows are balanced by their entries. */
void ebbtide_distribute_csr(ebbtide_job *job, ebbtide_csr *matrix);

/* Collective, at the top of each iteration, with no message or file open on job->comm. Returns 0 on
 * a rank that should leave the loop: one that is needed no more, or all when a profile is complete. */
int ebbtide_control_point(ebbtide_job *job);

/* Optional: marks the end of this iteration's computing, before any waiting for other ranks. With
 * it, rows are shared out by each rank's speed. */
void ebbtide_computed(ebbtide_job *job);

/* Asks for a size at the control point that begins this iteration or, if that is past, at the next.
 * Every rank at work makes the same call. Returns 0, or -1 with a message on standard error if the
 * size is not from 1 to job->max_size or 256 requests are waiting. */
int ebbtide_resize(ebbtide_job *job, int size, int64_t iteration);

/* Every rank calls this, before MPI_Finalize. It frees the job and its distributed data. */
void ebbtide_stop(ebbtide_job *job);

#ifdef __cplusplus
}
#endif

#endif
