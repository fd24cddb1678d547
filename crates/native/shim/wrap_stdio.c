/* stdio, whose own calls to read and write no wrapper can see.
 *
 * glibc reaches them through a table of functions, and replacing two entries there counts every
 * byte exactly, at no cost to calls that only fill a buffer. That leans on glibc's internals, so it
 * is checked and tested at each start. If it fails, fread and fwrite are counted instead, and the
 * rest of stdio shows up as unscheduled. */
#include "shim.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

enum { READ_SLOT = 14, WRITE_SLOT = 15 };
enum { NOT_CANCELLABLE = 2 }; /* in _flags2 */

static stream_function *libc_function[2]; /* by direction */
stream_function *real_stream[2];
bool counts_stream_calls;

/* A stream on no descriptor, for the self-test. glibc keeps the table's address after the FILE. */
static struct {
    FILE stream;
    void **table;
} probe;

/* As glibc marks a stream whose write has failed. */
static ssize_t fail(FILE *stream) {
    stream->_flags |= _IO_ERR_SEEN;
    return 0;
}

static ssize_t move_whole(FILE *stream, enum direction direction, void *data, size_t size) {
    struct call call;
    if (!call_begin(&call, stream->_fileno, direction, size, AT_CURSOR))
        return fail(stream);
    return call_end(&call, real_stream[direction](stream, data, (ssize_t)size));
}

static bool move_split(FILE *stream, enum direction direction, void *data, size_t size, ssize_t *result) {
    return size > SMALL_CALL && !(stream->_flags2 & NOT_CANCELLABLE) &&
           split_unseen(stream->_fileno, direction, data, size, result);
}

static ssize_t stream_read(FILE *stream, void *data, ssize_t size) {
    ssize_t result;
    return move_split(stream, READ, data, (size_t)size, &result) ? result
                                                                 : move_whole(stream, READ, data, (size_t)size);
}

/* glibc's write goes on after a short count. What the pieces leave over is left to it, so that it
 * meets the error itself and marks the stream. */
static ssize_t stream_write(FILE *stream, void *data, ssize_t size) {
    if (stream == &probe.stream)
        return size;
    ssize_t done = 0, result;
    while (move_split(stream, WRITE, (char *)data + done, (size_t)(size - done), &result) && result > 0) {
        if (stream->_offset >= 0)
            stream->_offset += result;
        if ((done += result) == size)
            return done;
    }
    return done + move_whole(stream, WRITE, (char *)data + done, (size_t)(size - done));
}

struct page_query {
    uintptr_t page, page_size;
    int protection;
};

/* Kept from the start, since searching again takes a lock that a fork can leave held. */
static struct dl_phdr_info libc_object;

static int find_protection(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    struct page_query *query = context;
    bool found = false, sealed = false;
    for (const ElfW(Phdr) *h = object->dlpi_phdr; h < object->dlpi_phdr + object->dlpi_phnum; h++) {
        const uintptr_t start = object->dlpi_addr + h->p_vaddr, end = start + h->p_memsz;
        if (query->page < (start & -query->page_size) || query->page >= end)
            continue;
        /* The loader seals only the pages that RELRO covers to their end. */
        sealed |= h->p_type == PT_GNU_RELRO && query->page + query->page_size <= end;
        if (h->p_type == PT_LOAD) {
            found = true;
            query->protection = PROT_READ | (h->p_flags & PF_W ? PROT_WRITE : 0) | (h->p_flags & PF_X ? PROT_EXEC : 0);
        }
    }
    if (sealed)
        query->protection &= ~PROT_WRITE;
    if (found)
        libc_object = (struct dl_phdr_info){.dlpi_addr = object->dlpi_addr,
                                            .dlpi_phdr = object->dlpi_phdr,
                                            .dlpi_phnum = object->dlpi_phnum};
    return found;
}

/* Writes a table's two entries, and puts the page's protection back. */
static bool set_slots(void **table, void *on_read, void *on_write) {
    const uintptr_t page_size = (uintptr_t)getpagesize();
    struct page_query query = {(uintptr_t)&table[READ_SLOT] & -page_size, page_size, 0};
    const bool found = libc_object.dlpi_phdr ? find_protection(&libc_object, 0, &query)
                                             : dl_iterate_phdr(find_protection, &query);
    if (((uintptr_t)&table[WRITE_SLOT] & -page_size) != query.page || !found ||
        mprotect((void *)query.page, page_size, query.protection | PROT_WRITE) != 0)
        return false;
    table[READ_SLOT] = on_read;
    table[WRITE_SLOT] = on_write;
    mprotect((void *)query.page, page_size, query.protection);
    return true;
}

static bool hook(void **table) {
    return table && table[READ_SLOT] == (void *)libc_function[READ] &&
           table[WRITE_SLOT] == (void *)libc_function[WRITE] && set_slots(table, stream_read, stream_write);
}

/* A write to the probe succeeds only if it reaches stream_write. */
static bool passes_self_test(void **table) {
    int (*write_out)(FILE *, const char *, size_t) = dlsym(RTLD_NEXT, "_IO_do_write");
    probe.stream._fileno = -1;
    probe.table = table;
    return write_out && write_out(&probe.stream, "x", 1) == 0;
}

static bool hook_tables(void) {
    void **narrow = dlsym(RTLD_NEXT, "_IO_file_jumps");
    libc_function[READ] = dlsym(RTLD_NEXT, "_IO_file_read");
    libc_function[WRITE] = dlsym(RTLD_NEXT, "_IO_file_write");
    memcpy(real_stream, libc_function, sizeof real_stream);
    if (!libc_function[READ] || !libc_function[WRITE] || !hook(narrow))
        return false;
    if (!passes_self_test(narrow)) {
        set_slots(narrow, libc_function[READ], libc_function[WRITE]);
        return false;
    }
    hook(dlsym(RTLD_NEXT, "_IO_wfile_jumps"));
    return true;
}

void stdio_start(void) {
    const char *way = getenv("EBBTIDE_STDIO");
    counts_stream_calls = (way && strcmp(way, "calls") == 0) || !hook_tables();
    dlerror();
}

/* These streams have a table of their own, with no public name. Their bytes are never scheduled,
 * but left uncounted they would be taken for I/O that escaped. */
EXPORT FILE *popen(const char *command, const char *mode) {
    static atomic_flag hooked = ATOMIC_FLAG_INIT;
    withhold_the_shim_if_gone();
    FILE *stream = REAL(popen)(command, mode);
    KEEP_ERRNO;
    if (stream && is_in_job() && !counts_stream_calls && !atomic_flag_test_and_set(&hooked))
        hook(*(void ***)(stream + 1));
    return stream;
}

#undef fread_unlocked
#undef fwrite_unlocked

#define STREAM_CALL(name, direction)                                                               \
    if (__builtin_expect(!counts_stream_calls, 1))                                                        \
        return REAL(name)(data, size, count, stream);                                              \
    struct call call;                                                                              \
    if (!call_begin(&call, stream->_fileno, direction, size * count, AT_CURSOR))                   \
        return (size_t)fail(stream);                                                               \
    const size_t result = REAL(name)(data, size, count, stream);                                   \
    call_end(&call, (ssize_t)(size * result));                                                     \
    return result

EXPORT size_t fread(void *data, size_t size, size_t count, FILE *stream) {
    STREAM_CALL(fread, READ);
}

EXPORT size_t fwrite(const void *data, size_t size, size_t count, FILE *stream) {
    STREAM_CALL(fwrite, WRITE);
}

EXPORT size_t fread_unlocked(void *data, size_t size, size_t count, FILE *stream) {
    STREAM_CALL(fread_unlocked, READ);
}

EXPORT size_t fwrite_unlocked(const void *data, size_t size, size_t count, FILE *stream) {
    STREAM_CALL(fwrite_unlocked, WRITE);
}
