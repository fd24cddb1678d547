/* Shows the agent which of Lustre's object servers a file is on, by copying its layout to the shared memory.
 *
 * The client has the layout of a file that it has read or written, so no server is asked. On other file systems
 * the attribute is asked for once, and no file is asked about before it has moved a MiB. */
#include "shim.h"

#define LUSTRE_MAGIC 0x0bd00bd0u
/* A file's later parts may lie elsewhere. So it is looked at each time that it doubles, and at intervals. */
#define FIRST_LOOK MIB
#define LOOK_EVERY (100 * MILLISECOND)

static bool is_due(const struct file *file, uint64_t moved) {
    const uint64_t seen = LOAD(file->moved_at_look);
    return moved >= larger(FIRST_LOOK, 2 * seen) || (seen && now_ns() >= LOAD(file->looked_at) + LOOK_EVERY);
}

/* Returns whether the file has a layout. */
static bool fill(unsigned index, int fd, unsigned channel, off_t end) {
    struct layout_sample *sample = &job->layout_samples[index];
    const long size = syscall(SYS_fgetxattr, fd, "lustre.lov", job->layouts[index], (size_t)LAYOUT_BYTES);
    if (size <= 0)
        return false;
    if (end == AT_CURSOR)
        end = syscall(SYS_lseek, fd, (off_t)0, SEEK_CUR);
    STORE(sample->channel, channel);
    STORE(sample->size, (uint64_t)size);
    STORE(sample->file, LOAD(files[fd].identity));
    STORE(sample->offset, end > 0 ? (uint64_t)end - 1 : 0);
    return true;
}

void layout_note(int fd, unsigned channel, size_t size, off_t end) {
    _Atomic uint32_t *layouts = &job->caches[channel].layouts;
    struct file *file = file_entry(fd);
    if (LIKELY(LOAD(*layouts) == LAYOUTS_MISSING) || !file)
        return;
    const uint64_t moved = ADD(file->moved, size) + size;
    for (unsigned index = is_due(file, moved) ? 0 : LAYOUT_SAMPLES; index < LAYOUT_SAMPLES; index++) {
        uint32_t state = SAMPLE_FREE;
        if (!atomic_compare_exchange_strong(&job->layout_samples[index].state, &state, SAMPLE_FILLING))
            continue;
        STORE(file->moved_at_look, moved);
        STORE(file->looked_at, now_ns());
        const bool has_layout = fill(index, fd, channel, end);
        if (!LOAD(*layouts))
            STORE(*layouts, has_layout || file_system_type(channel, fd) == LUSTRE_MAGIC ? LAYOUTS_FOUND : LAYOUTS_MISSING);
        atomic_store(&job->layout_samples[index].state, has_layout ? SAMPLE_READY : SAMPLE_FREE);
        return;
    }
}

bool layout_is_clear(int fd) {
    const uint64_t identity = file_entry(fd) ? LOAD(files[fd].identity) : 0;
    for (unsigned i = 0; i < CLEAR_FILES && LOAD(job->clear_files[i]); i++)
        if (LOAD(job->clear_files[i]) == identity)
            return true;
    return false;
}
