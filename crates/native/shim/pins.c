/* Keeps a descriptor on its file for as long as a split call uses it.
 *
 * The kernel holds on to the file for a whole call, whatever another thread closes. Pieces go by the
 * descriptor's number, so a close waits for them, and they are held no longer. */
#include "shim.h"

_Atomic unsigned waiting_closes;

/* Each side shows itself before it looks for the other. */
bool descriptor_pin(int fd) {
    struct file *file = file_entry(fd);
    if (!file)
        return false;
    atomic_fetch_add(&file->splits, 1);
    if (!atomic_load(&file->closes))
        return true;
    descriptor_unpin(fd);
    return false;
}

void descriptor_unpin(int fd) {
    atomic_fetch_sub(&files[fd].splits, 1);
}

void descriptor_close_begin(int fd) {
    if (!job || (unsigned)fd >= FILES)
        return;
    atomic_fetch_add(&files[fd].closes, 1);
    if (!atomic_load(&files[fd].splits) || !is_in_job())
        return;
    KEEP_ERRNO;
    atomic_fetch_add(&waiting_closes, 1);
    while (atomic_load(&files[fd].splits))
        syscall(SYS_nanosleep, (&(struct timespec){0, MILLISECOND}), NULL);
    atomic_fetch_sub(&waiting_closes, 1);
}

void descriptor_close_end(int fd) {
    if (job && (unsigned)fd < FILES && LOAD(files[fd].closes))
        atomic_fetch_sub(&files[fd].closes, 1);
}

/* The threads that were splitting or closing are not in the child. */
void pins_after_fork(void) {
    STORE(waiting_closes, 0);
    for (int fd = 0; fd < files_in_use(); fd++)
        if (LOAD(files[fd].splits) || LOAD(files[fd].closes))
            STORE(files[fd].splits, 0), STORE(files[fd].closes, 0);
}
