/* Prints the microseconds of a control point with nothing to do, and the milliseconds of a resize
 * with next to no data. Both are the slowest rank's medians. */
#include <ebbtide_malleable.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 200

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    static double times[3][ROUNDS];
    double *rows;
    ebbtide_job *job = ebbtide_start(argv, 100);
    ebbtide_distribute(job, &rows, sizeof *rows);
    for (double began = MPI_Wtime(); ebbtide_control_point(job) && job->iteration < 3 * ROUNDS; began = MPI_Wtime()) {
        const int64_t round = job->iteration - ROUNDS;
        double took = MPI_Wtime() - began;
        if (round < 0)
            MPI_Allreduce(&took, &times[0][job->iteration], 1, MPI_DOUBLE, MPI_MAX, job->comm);
        else
            times[1 + round % 2][round / 2] = took;
        while (MPI_Wtime() - began < 0.01) {
        }
        ebbtide_computed(job);
        MPI_Barrier(job->comm);
        if (round >= -1)
            ebbtide_resize(job, round % 2 ? 1 : job->max_size, 0);
    }
    for (int kind = 0; kind < 3 && job->rank == 0; kind++) {
        qsort(times[kind], ROUNDS, sizeof(double), rising);
        printf("%f\n", times[kind][ROUNDS / 2] * (kind ? 1e3 : 1e6));
    }
    ebbtide_stop(job);
    return MPI_Finalize();
}
