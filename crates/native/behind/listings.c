/* Listings, which show the names that the job has made and none of the drainer's own. */
#include "behind.h"

/* What the drainer has given in the place of a directory's own entries. */
static struct listing {
    bool has_asked;
    char *entries;
    size_t size, at;
} listings[FILES];

static struct listing *listing_of(DIR *directory) {
    return directory && (unsigned)dirfd(directory) < FILES ? &listings[dirfd(directory)] : NULL;
}

static DIR *fresh(DIR *directory) {
    struct listing *listing = behind ? listing_of(directory) : NULL;
    if (listing && listing->entries)
        syscall(SYS_munmap, listing->entries, listing->size + sizeof(struct dirent));
    if (listing && listing->has_asked)
        *listing = (struct listing){0};
    return directory;
}

/* Returns false, with errno set, if there is no listing to be had. */
static bool ask_for(struct listing *listing, int fd) {
    ANSWER = ask_if_concerned(ASK_LIST, 0, 0, (struct place){fd, ""}, NOWHERE);
    if (answer.verdict == VERDICT_FAILED)
        return failing(answer.error), false;
    if (answer.verdict == VERDICT_OPENED) {
        /* There is room after the last entry, since programs copy entries whole. */
        const size_t size = file_facts(answer.fd).size;
        char *entries = (char *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, answer.fd, 0);
        if (entries == MAP_FAILED)
            return false;
        *listing = (struct listing){true, entries, size - sizeof(struct dirent), 0};
    }
    return listing->has_asked = true;
}

static struct dirent *behind_readdir(DIR *directory) {
    struct listing *listing = listing_of(directory);
    if (listing && !listing->has_asked && !ask_for(listing, dirfd(directory)))
        return NULL;
    struct dirent *entry;
    if (listing && listing->entries) {
        entry = listing->at < listing->size ? (struct dirent *)(listing->entries + listing->at) : NULL;
        listing->at += entry ? entry->d_reclen : 0;
        return entry;
    }
    const char *prefix = (const char *)behind->prefix;
    while ((entry = NEXT(readdir)(directory)) && !strncmp(entry->d_name, prefix, strlen(prefix))) {
    }
    return entry;
}

EXPORT int listed_into(DIR *directory, struct dirent *copy, struct dirent **result) __asm__("readdir_r");

int listed_into(DIR *directory, struct dirent *copy, struct dirent **result) {
    KEEP_ERRNO;
    errno = 0;
    const struct dirent *entry = REAL(readdir)(directory);
    *result = entry ? memcpy(copy, entry, offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1) : NULL;
    return entry ? 0 : errno;
}

static DIR *behind_opendir(const char *path) {
    ANSWER = ask_if_concerned(ASK_LOOK, 0, 0, (struct place){AT_FDCWD, path}, NOWHERE);
    if (answer.verdict == VERDICT_FAILED)
        return failing(answer.error), NULL;
    return fresh(NEXT(opendir)(answer.verdict == VERDICT_DIRECT ? path : answer.path));
}

static DIR *behind_fdopendir(int fd) {
    return fresh(NEXT(fdopendir)(fd));
}

static int behind_closedir(DIR *directory) {
    return NEXT(closedir)(fresh(directory));
}

EXPORT void rewinddir(DIR *directory) {
    MORE(rewinddir)(fresh(directory));
}

EXPORT long telldir(DIR *directory) {
    const struct listing *listing = listing_of(directory);
    return listing && listing->entries ? (long)listing->at : MORE(telldir)(directory);
}

EXPORT void seekdir(DIR *directory, long at) {
    struct listing *listing = listing_of(directory);
    if (listing && listing->entries)
        listing->at = (size_t)at;
    else
        MORE(seekdir)(directory, at);
}

/* libc makes the listings of these four out of our sight, so they wait for all that is pending. */
static bool has_all_landed(void) {
    return !is_concerned(ASK_LIST, 0, NOWHERE) || ask_to_wait(ASK_WAIT) == 0;
}

static int behind_scandir(const char *path, struct dirent ***list, int (*select)(const struct dirent *),
                          int (*compare)(const struct dirent **, const struct dirent **)) {
    return has_all_landed() ? NEXT(scandir)(path, list, select, compare) : -1;
}

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    return has_all_landed() ? MORE(glob)(pattern, flags, on_error, found) : GLOB_ABORTED;
}

EXPORT int nftw(const char *path, __nftw_func_t visit, int descriptors, int flags) {
    return has_all_landed() ? MORE(nftw)(path, visit, descriptors, flags) : -1;
}

EXPORT int ftw(const char *path, __ftw_func_t visit, int descriptors) {
    return has_all_landed() ? MORE(ftw)(path, visit, descriptors) : -1;
}

void listings_start(void) {
#define X(name) real.name = behind_##name;
    X(opendir) X(fdopendir) X(readdir) X(closedir) X(scandir)
#undef X
}

ALIAS(readdir64_r, readdir_r);
ALIAS(glob64, glob);
ALIAS(nftw64, nftw);
ALIAS(ftw64, ftw);
