/* A program that computes on while the storage is busy, and checkpoints when it has its turn.
 *
 *     cc example.c $(pkg-config --cflags --libs ebbtide) -o example
 *     ebbtide run -- ./example */
#include <ebbtide.h>
#include <stdio.h>

#define CELLS (4 << 20)
#define MOST_PUT_OFF 20 /* iterations */

static double field[CELLS];
static int iteration;

static void compute(void) {
    iteration++;
    for (int cell = 0; cell < CELLS; cell++)
        field[cell] = 0.5 * field[cell] + iteration;
}

static int checkpoint(void) {
    FILE *file = fopen("checkpoint", "w");
    if (!file)
        return -1;
    const size_t written = fwrite(field, sizeof field, 1, file);
    return fclose(file) == 0 && written == 1 ? 0 : -1;
}

int main(void) {
    while (iteration < 100)
        compute();

    ebbtide_prepare(sizeof field, 1, 1, ".");
    ebbtide_inform(EBBTIDE_WRITE);
    int authorised = 0;
    for (int tries = 0; tries < MOST_PUT_OFF && !authorised; tries++)
        if (ebbtide_check(&authorised) == EBBTIDE_OK && !authorised)
            compute();
    ebbtide_wait();
    const int result = checkpoint();
    ebbtide_release();
    ebbtide_complete();

    if (result != 0)
        perror("checkpoint");
    else
        printf("wrote the checkpoint of iteration %d\n", iteration);
    return result != 0;
}
