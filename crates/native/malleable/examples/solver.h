/* What the two example solvers share: their options, their checkpoints and their answer. */
#include <ebbtide_malleable.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct options {
    int rows, iterations, every, keeps;
    double pace;
    const char *file;
};

static void *zeroed(size_t count, size_t bytes) {
    void *memory = calloc(count + 1, bytes);
    if (!memory) {
        fputs("there is not enough memory\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return memory;
}

static struct options read_options(int argc, char **argv) {
    struct options options = {1000, 1000, 0, 0, 0, "checkpoint"};
    int is_sound = 1;
    for (int letter; (letter = getopt(argc, argv, "n:i:c:o:p:k")) != -1;) {
        switch (letter) {
        case 'n': options.rows = atoi(optarg); break;
        case 'i': options.iterations = atoi(optarg); break;
        case 'c': options.every = atoi(optarg); break;
        case 'o': options.file = optarg; break;
        case 'p': options.pace = atof(optarg); break;
        case 'k': options.keeps = 1; break;
        default: is_sound = 0;
        }
    }
    if (!is_sound || optind < argc || options.rows < 1 || options.every < 0 || options.pace < 0) {
        fprintf(stderr,
                "usage: %s [-n ROWS] [-i ITERATIONS] [-c EVERY] [-o FILE] [-k] [-p SECONDS]\n"
                "  -c  checkpoint every so many iterations; -k keeps each, as FILE.ITERATION\n"
                "  -p  also sleep this long in each iteration, shared out like the rows, to stand\n"
                "      in for computing on a machine with few cores\n",
                argv[0]);
        exit(2);
    }
    return options;
}

static void pace(const ebbtide_job *job, const struct options *options) {
    const double time = options->pace * job->count / job->rows;
    struct timespec left = {(time_t)time, (long)((time - (double)(time_t)time) * 1e9)};
    while (time > 0 && nanosleep(&left, &left)) {
    }
}

/* `rows` of `width` numbers each, if there are any, and then this rank's part of the solution. */
static void checkpoint(const ebbtide_job *job, const struct options *options, const double *rows,
                       int width, const double *solution) {
    if (!options->every || (job->iteration + 1) % options->every)
        return;
    char name[4096];
    snprintf(name, sizeof name, options->keeps ? "%s.%ld" : "%s", options->file, (long)job->iteration + 1);
    MPI_File file;
    MPI_Datatype row;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(job->comm, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    const MPI_Offset number = sizeof(double);
    if (rows) {
        MPI_Type_contiguous(width, MPI_DOUBLE, &row);
        MPI_Type_commit(&row);
        MPI_File_write_at_all(file, number * width * job->first, rows, job->count, row, MPI_STATUS_IGNORE);
        MPI_Type_free(&row);
    }
    MPI_File_write_at_all(file, number * width * job->rows + number * job->first, solution, job->count,
                          MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

/* Both systems have the solution 1, 2, 3, 1, 2, 3, … */
static double truth(int row) {
    return 1 + row % 3;
}

static void print_answer(const ebbtide_job *job, const double *x) {
    double error = 0, sum = 0;
    for (int row = 0; row < job->rows; row++) {
        const double off = x[row] > truth(row) ? x[row] - truth(row) : truth(row) - x[row];
        error = off <= error ? error : off;
        sum += x[row] * (row + 1);
    }
    printf("iterations %ld, error %.3e, checksum %a\n", (long)job->iteration, error, sum);
    printf("resizes %d, ranks at the end %d\n", job->resizes, job->size);
}
