/* An MPI job for the benchmarks: it computes, and writes files with one collective call each.
 *
 * Arguments: a path to put numbers after; the moment to start, on the monotonic clock; phases;
 * iterations before each; files in each; MiB in each file; and `plain`, `hinted` or `unbroken`.
 * It prints its phases as `ebbtide workload --json` does. */
#define _GNU_SOURCE
#include <ebbtide.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double now(void) {
    return seconds(CLOCK_MONOTONIC);
}

/* A millisecond of processor time, however fast the processor is just now, and a reduction. */
static void iterate(void) {
    double own = 1, sum;
    for (const double until = seconds(CLOCK_THREAD_CPUTIME_ID) + 1e-3; seconds(CLOCK_THREAD_CPUTIME_ID) < until;)
        own++;
    MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 8)
        return 2;
    const double start = atof(argv[2]);
    const int phases = atoi(argv[3]), iterations = atoi(argv[4]), files = atoi(argv[5]);
    const int part = atoi(argv[6]) * (1 << 20) / ranks, is_hinted = strcmp(argv[7], "plain") != 0;
    const int flags = EBBTIDE_WRITE | (strcmp(argv[7], "unbroken") == 0 ? EBBTIDE_UNBROKEN : 0);
    char *data = memset(malloc((size_t)part), 'a' + rank, (size_t)part), path[4096];

    /* Each rank's blocks of 1 MiB take turns in the file, so the call has to be truly collective. */
    MPI_Datatype block, stripe;
    MPI_Type_contiguous(1 << 20, MPI_BYTE, &block);
    MPI_Type_create_resized(block, 0, (MPI_Aint)ranks << 20, &stripe);
    MPI_Type_commit(&stripe);
    MPI_File *file = calloc((size_t)files, sizeof *file);
    for (int i = 0; i < files; i++) {
        snprintf(path, sizeof path, "%s.%d", argv[1], i);
        if (MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file[i]))
            return 1;
        MPI_File_set_view(file[i], (MPI_Offset)rank << 20, MPI_BYTE, stripe, "native", MPI_INFO_NULL);
    }
    if (now() > start)
        fputs("the job was not ready in time\n", stderr);
    const struct timespec until = {(time_t)start, (long)((start - (double)(time_t)start) * 1e9)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);

    double io_time = 0;
    for (int phase = 0; phase < phases; phase++) {
        for (int i = 0; i < iterations; i++)
            iterate();
        const double began = now();
        if (is_hinted)
            ebbtide_prepare(part, files, 1, path);
        for (int i = 0; i < files; i++) {
            if (is_hinted && (ebbtide_inform(flags) || ebbtide_wait()))
                return 1;
            if (MPI_File_write_at_all(file[i], 0, data, part, MPI_BYTE, MPI_STATUS_IGNORE))
                return 1;
            if (is_hinted)
                ebbtide_release();
            MPI_Barrier(MPI_COMM_WORLD);
        }
        if (is_hinted)
            ebbtide_complete();
        io_time += now() - began;
        if (rank == 0)
            printf("%s{\"start_s\": %f, \"end_s\": %f, \"bytes\": %ld}", phase ? ", " : "{\"phases\": [",
                   began - start, now() - start, (long)part * ranks * files);
    }
    if (rank == 0)
        printf("], \"io_time_s\": %f}\n", io_time);
    for (int i = 0; i < files; i++)
        MPI_File_close(&file[i]);
    MPI_Type_free(&stripe);
    MPI_Type_free(&block);
    return MPI_Finalize();
}
