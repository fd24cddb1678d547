/* Solves a dense system by Jacobi's method, with collective checkpoints of the matrix and solution.
 *
 *     ebbtide mpicc -O2 jacobi.c -o jacobi
 *     ebbtide run --name jacobi --size 2 -- mpiexec -n 8 ./jacobi -n 4000 -i 100000 -c 1000 &
 *     ebbtide resize jacobi 6
 *
 * Each row's sum is formed in one order, so the answer does not depend on the job's size. */
#include "solver.h"

static void fill(const ebbtide_job *job, double *matrix, double *right) {
    for (int i = 0, n = job->rows; i < job->count; i++) {
        double *row = matrix + (size_t)i * n, rest = 0;
        const int own = job->first + i;
        for (int j = 0; j < n; j++)
            rest += row[j] = j == own ? 0 : 1.0 / (1 + abs(own - j));
        row[own] = 1 + 1.01 * rest;
        for (int j = 0; j < n; j++)
            right[i] += row[j] * truth(j);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const struct options options = read_options(argc, argv);
    const int n = options.rows;
    double *matrix, *right, *next, *x = zeroed(n, sizeof *x);

    ebbtide_job *job = ebbtide_start(argv, n);
    ebbtide_distribute(job, &matrix, n * sizeof *matrix);
    ebbtide_distribute(job, &right, sizeof *right);
    ebbtide_distribute(job, &next, sizeof *next);
    ebbtide_replicate(job, x, n * sizeof *x);
    fill(job, matrix, right);

    while (ebbtide_control_point(job) && job->iteration < options.iterations) {
        for (int i = 0; i < job->count; i++) {
            const double *row = matrix + (size_t)i * n;
            double residual = right[i];
            for (int j = 0; j < n; j++)
                residual -= row[j] * x[j];
            next[i] = x[job->first + i] + residual / row[job->first + i];
        }
        pace(job, &options);
        ebbtide_computed(job);
        MPI_Allgatherv(next, job->count, MPI_DOUBLE, x, job->counts, job->firsts, MPI_DOUBLE, job->comm);
        checkpoint(job, &options, matrix, n, next);
    }

    if (job->rank == 0)
        print_answer(job, x);
    ebbtide_stop(job);
    free(x);
    return MPI_Finalize();
}
