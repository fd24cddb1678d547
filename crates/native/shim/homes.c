/* The target that a metadata call counts on, which is that of the directory that it works in. The kernel is
 * asked once for each directory, and the job's processes share the answers by a hash of the path. */
#include "tally.h"

#include <string.h>

#define TARGET_BITS 0xffull

_Atomic uint64_t working_directory;
static _Atomic uint64_t root_directory; /* processes in containers have different ones */

static uint64_t mix(uint64_t hash, uint64_t word) {
    const unsigned __int128 product = (unsigned __int128)(hash ^ word) * 0x9e3779b97f4a7c15ull;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t hash_of(uint64_t start, const char *path, size_t length) {
    uint64_t hash = start + length, word = 0;
    if (length < sizeof word) {
        for (size_t i = 0; i < length; i++)
            word = word << 8 | (uint8_t)path[i];
        return mix(hash, word);
    }
    for (size_t at = 0; at + sizeof word < length; at += sizeof word) {
        memcpy(&word, path + at, sizeof word);
        hash = mix(hash, word);
    }
    memcpy(&word, path + length - sizeof word, sizeof word);
    return mix(hash, word);
}

static __attribute__((noinline)) uint64_t ask_identity(int dir, _Atomic uint64_t *known) {
    KEEP_ERRNO;
    if (known == &root_directory) {
        uint64_t namespace[4] = {0};
        syscall(SYS_readlinkat, AT_FDCWD, "/proc/thread-self/ns/mnt", namespace, sizeof namespace);
        STORE(*known, hash_of(0, (const char *)namespace, sizeof namespace) | 1);
        return LOAD(*known);
    }
    const struct file_facts facts = file_facts(dir);
    if (known && facts.directory) {
        if (dir >= 0)
            home_of_descriptor(dir); /* so that closing it clears its entry */
        STORE(*known, file_identity(facts));
    }
    return file_identity(facts);
}

/* Stands for the directory that a path starts from. */
static uint64_t start_of(int dir, const char *path) {
    _Atomic uint64_t *known = *path == '/'      ? &root_directory
                              : dir == AT_FDCWD ? &working_directory
                              : file_entry(dir) ? &files[dir].identity
                                                : NULL;
    const uint64_t identity = known ? LOAD(*known) : 0;
    return (LIKELY(identity) ? identity : ask_identity(dir, known)) * (2 * LOAD(job->epoch) + 1);
}

static _Atomic uint64_t *slot_of(uint64_t hash) {
    return &job->directories[(hash >> 8) % DIRECTORY_SLOTS];
}

static unsigned recall(uint64_t hash) {
    const uint64_t entry = LOAD(*slot_of(hash));
    return (entry ^ hash) <= TARGET_BITS ? (unsigned)smaller(entry & TARGET_BITS, ELSEWHERE) : NO_TARGET;
}

/* Of the first `length` bytes of a path, without their last name and the slash before it. */
static size_t parent_length(const char *path, size_t length) {
    const char *slash = memrchr(path, '/', length);
    return slash ? larger((size_t)(slash - path), 1) : 0;
}

/* A directory that is missing, or too long to copy, counts as the nearest one above it. */
static __attribute__((noinline)) unsigned find(int dir, const char *path, size_t length, uint64_t start) {
    KEEP_ERRNO;
    char copy[PATH_BYTES];
    if (length >= sizeof copy)
        length = parent_length(path, sizeof copy);
    memcpy(copy, path, length);
    for (size_t above; length; length = above < length ? above : 0) {
        copy[length] = '\0';
        above = parent_length(copy, length);
        /* A name that ends in a dot or a slash may lead anywhere. */
        const bool is_child = above < length && copy[length - 1] != '.' && copy[length - 1] != '/';
        const unsigned parent = !is_child ? NO_TARGET
                                : above   ? recall(hash_of(start, copy, above))
                                          : home_of_path(dir, "", true);
        const unsigned target = target_of_directory(dir, copy, parent);
        if (target != NO_TARGET)
            return target;
    }
    return *path == '/' ? ELSEWHERE : (unsigned)smaller(target_of_descriptor(dir), ELSEWHERE);
}

unsigned home_of_path(int dir, const char *path, bool is_directory) {
    const char *end = is_directory ? path + strlen(path) : strrchr(path, '/');
    while (is_directory && end > path + 1 && end[-1] == '/')
        end--;
    const size_t length = end ? larger((size_t)(end - path), *path == '/') : 0;
    if (!length && dir != AT_FDCWD)
        return home_of_descriptor(dir);
    const uint64_t start = start_of(dir, path), hash = hash_of(start, path, length);
    unsigned target = recall(hash);
    if (!LIKELY(target != NO_TARGET)) {
        target = find(dir, path, length, start);
        STORE(*slot_of(hash), (hash & ~TARGET_BITS) | target);
    }
    return target;
}

unsigned known_home(int fd) {
    if (!file_entry(fd))
        return ELSEWHERE;
    const uint32_t home = LOAD(files[fd].home), kind = LOAD(files[fd].kind);
    return home ? home - 1 : kind & FILE_REGULAR ? kind & FILE_TARGET : ELSEWHERE;
}

unsigned home_of_descriptor(int fd) {
    if (LIKELY(file_entry(fd) && LOAD(files[fd].home)))
        return LOAD(files[fd].home) - 1u;
    KEEP_ERRNO;
    const unsigned target = fd < 0 ? NO_TARGET : target_of_descriptor(fd);
    if (target == NO_TARGET)
        return ELSEWHERE;
    file_set_home(fd, target);
    return target;
}
