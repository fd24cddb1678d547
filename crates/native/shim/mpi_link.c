/* Finds the MPI that the process has loaded, and learns which ABI it speaks. */
#include "mpi.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

THREAD_LOCAL unsigned mpi_depth;

enum abi { UNASKED, UNKNOWN, MPICH, OPEN_MPI, STANDARD };

static _Atomic enum abi abi;
static word null_datatype;
static int (*type_size)(word datatype, int64_t *size);
static int (*comm_size)(word comm, int *size);

struct search {
    unsigned skip;
    const char *name;
};

static int name_of_object(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    if (search->skip--)
        return 0;
    search->name = object->dlpi_name;
    return 1;
}

static bool is_ours(void *symbol) {
    Dl_info theirs, ours;
    return dladdr(symbol, &theirs) && dladdr((void *)is_ours, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/* An MPI that came with a plugin, as mpi4py's does, is out of RTLD_NEXT's sight. Such objects were
 * loaded after us; one from before would be a tool that is calling us. */
static void *find_in_plugins(const char *name) {
    bool is_after_us = false;
    for (unsigned index = 0;; index++) {
        struct search search = {index, NULL};
        if (!dl_iterate_phdr(name_of_object, &search))
            return NULL;
        void *object = *search.name ? dlopen(search.name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!object)
            continue;
        void *found = dlsym(object, name), *landmark = dlsym(object, "PMPI_Barrier");
        if (landmark && is_ours(landmark))
            is_after_us = true;
        else if (found && is_after_us)
            return found; /* and the object stays open, so that this stays valid */
        dlclose(object);
    }
}

static void *find(const char *name) {
    KEEP_ERRNO;
    void *found = dlsym(RTLD_NEXT, name);
    found = found ? found : find_in_plugins(name);
    dlerror(); /* the program must not find our error there */
    return found;
}

/* For a program that took our export as a sign that MPI is there. */
static int no_mpi(void) {
    return 16; /* MPI_ERR_OTHER or MPI_ERR_INTERN, by ABI */
}

void *mpi_next(struct next *next, const char *name, const char *narrow) {
    /* A serial program's stand-in for MPI does no I/O, and is not worth a warning. */
    if (job && strstr(name, "_File_") && !mpi_is_known())
        STORE(job->unknown_mpi, true);
    void *found = find(name);
    if (!found && narrow && (found = find(narrow)))
        atomic_store(&next->is_narrow, true);
    atomic_store(&next->function, found);
    return found ? found : (void *)no_mpi;
}

static bool is_of_the_mpich_family(void) {
    static char version[2 * 8192]; /* twice the longest that any known MPI gives */
    int (*get_version)(char *, int *) = find("PMPI_Get_library_version");
    int length;
    if (!get_version || get_version(version, &length) != MPI_SUCCESS)
        return false;
    static const char *const names[] = {"MPICH", "MVAPICH", "Intel(R) MPI", "ParaStation MPI"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strstr(version, names[i]))
            return true;
    return false;
}

static enum abi identify(void) {
    KEEP_ERRNO;
    type_size = find("PMPI_Type_size_x");
    comm_size = find("PMPI_Comm_size");
    if (!type_size || !comm_size)
        return UNKNOWN;
    int (*abi_version)(int *, int *) = find("PMPI_Abi_get_version");
    int major = -1, minor = -1;
    if (abi_version && abi_version(&major, &minor) == MPI_SUCCESS && major >= 1) {
        null_datatype = 0x200;
        return major == 1 ? STANDARD : UNKNOWN;
    }
    /* The program may hold the copy that counts, so it is asked first. */
    void *open_mpi_null = dlsym(RTLD_DEFAULT, "ompi_mpi_datatype_null");
    null_datatype = (word)(open_mpi_null ? open_mpi_null : find("ompi_mpi_datatype_null"));
    return null_datatype ? OPEN_MPI : is_of_the_mpich_family() ? MPICH : UNKNOWN;
}

bool mpi_is_known(void) {
    enum abi found = atomic_load(&abi);
    if (__builtin_expect(found == UNASKED, 0))
        atomic_store(&abi, found = identify());
    return found != UNKNOWN;
}

/* Asking the size of a bad datatype is fatal by default, where the I/O call would return an error. */
static bool is_datatype(word handle) {
    if (LOAD(abi) != MPICH)
        return handle && handle != null_datatype;
    /* Two bits say how the object is stored, none for a null handle, and four its kind. */
    return (uint32_t)handle >> 30 && ((uint32_t)handle >> 26 & 0xf) == 3;
}

uint64_t mpi_bytes(int64_t count, word datatype) {
    int64_t size, bytes;
    if (count <= 0 || !is_datatype(datatype) || type_size(datatype, &size) != MPI_SUCCESS)
        return 0;
    return size > 0 && !__builtin_mul_overflow(count, size, &bytes) ? (uint64_t)bytes : 0;
}

uint32_t mpi_comm_size(word comm) {
    int size;
    return comm_size(comm, &size) == MPI_SUCCESS ? (uint32_t)size : 1;
}

word mpi_request_at(word requests, int index) {
    return LOAD(abi) == MPICH ? ((const uint32_t *)requests)[index] : ((const word *)requests)[index];
}
