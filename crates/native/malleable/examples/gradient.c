/* Solves a sparse system by conjugate gradients, with collective checkpoints of the solution. Later
 * rows have more entries, so equal blocks of rows would not be equal work.
 *
 * A reduction adds in an order that depends on the ranks. To give the very same answer at any size,
 * this gathers the one product that it needs, and every rank forms the sums. */
#include "solver.h"

#define WIDEST 12

/* Symmetric, and diagonally dominant by a little. */
static void fill(const ebbtide_job *job, ebbtide_csr *matrix) {
    const size_t most = (size_t)job->count * (2 * WIDEST + 1);
    *matrix = (ebbtide_csr){zeroed(job->count, sizeof(int64_t)), zeroed(most, sizeof(int)), zeroed(most, sizeof(double))};
    int64_t used = 0;
    for (int i = 0; i < job->count; i++) {
        const int own = job->first + i;
        double diagonal = 1e-3;
        for (int j = own - WIDEST; j <= own + WIDEST; j++) {
            const int reach = 1 + (int)((WIDEST - 1.0) * (own < j ? own : j) / job->rows);
            if (j >= 0 && j < job->rows && j != own && abs(j - own) <= reach) {
                matrix->columns[used] = j;
                diagonal -= matrix->values[used++] = -1.0 / abs(j - own);
            }
        }
        matrix->columns[used] = own;
        matrix->values[used++] = diagonal;
        matrix->starts[i + 1] = used;
    }
}

static double dot(const double *a, const double *b, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

static void multiply(const ebbtide_job *job, const ebbtide_csr *matrix, const double *by, double *product) {
    for (int i = 0; i < job->count; i++) {
        double sum = 0;
        for (int64_t entry = matrix->starts[i]; entry < matrix->starts[i + 1]; entry++)
            sum += matrix->values[entry] * by[matrix->columns[entry]];
        product[job->first + i] = sum;
    }
}

static void gather(const ebbtide_job *job, double *all) {
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DOUBLE, all, job->counts, job->firsts, MPI_DOUBLE, job->comm);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const struct options options = read_options(argc, argv);
    const int n = options.rows;
    double *residual = zeroed(n, sizeof(double)), *direction = zeroed(n, sizeof(double));
    double *product = zeroed(n, sizeof(double)), *x, squared = 0;
    ebbtide_csr matrix;

    ebbtide_job *job = ebbtide_start(argv, n);
    ebbtide_distribute_csr(job, &matrix);
    ebbtide_distribute(job, &x, sizeof *x);
    ebbtide_replicate(job, residual, n * sizeof(double));
    ebbtide_replicate(job, direction, n * sizeof(double));
    ebbtide_replicate(job, &squared, sizeof squared);
    fill(job, &matrix);
    if (job->comm != MPI_COMM_NULL) {
        for (int i = 0; i < n; i++)
            product[i] = truth(i);
        multiply(job, &matrix, product, residual);
        gather(job, residual);
        for (int i = 0; i < n; i++)
            direction[i] = residual[i];
        squared = dot(residual, residual, n);
    }

    while (ebbtide_control_point(job) && job->iteration < options.iterations) {
        multiply(job, &matrix, direction, product);
        pace(job, &options);
        ebbtide_computed(job);
        gather(job, product);
        if (squared > 1e-200) {
            const double step = squared / dot(direction, product, n), before = squared;
            for (int i = 0; i < job->count; i++)
                x[i] += step * direction[job->first + i];
            for (int i = 0; i < n; i++)
                residual[i] -= step * product[i];
            squared = dot(residual, residual, n);
            for (int i = 0; i < n; i++)
                direction[i] = residual[i] + squared / before * direction[i];
        }
        checkpoint(job, &options, NULL, 0, x);
    }

    if (job->comm != MPI_COMM_NULL)
        MPI_Gatherv(x, job->count, MPI_DOUBLE, product, job->counts, job->firsts, MPI_DOUBLE, 0, job->comm);
    if (job->rank == 0)
        print_answer(job, product);
    ebbtide_stop(job);
    free(residual);
    free(direction);
    free(product);
    return MPI_Finalize();
}
