/* Which target each descriptor belongs to. The table is only a cache: an entry is dropped when its
 * descriptor is opened or closed, and filled on first use, so inherited descriptors work too. */
#include "tally.h"

#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#define ATTRIBUTE_MOUNT_ROOT 0x2000 /* from Linux 5.8 on */

struct file files[FILES];
static _Atomic unsigned files_end; /* past the highest entry in use */

/* Returns false if the kernel will not say. A plain stat could cost a round trip, and a flush, on a
 * network file system. */
static bool ask_facts(int dir, const char *path, int flags, struct file_facts *facts) {
    struct statx x;
    if (syscall(SYS_statx, dir, path, flags | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_SIZE, &x) != 0)
        return false;
    *facts = (struct file_facts){S_ISREG(x.stx_mode), S_ISDIR(x.stx_mode), x.stx_attributes & ATTRIBUTE_MOUNT_ROOT,
                                 makedev(x.stx_dev_major, x.stx_dev_minor), x.stx_ino, x.stx_size};
    return true;
}

struct file_facts file_facts(int fd) {
    struct file_facts facts = {0};
    struct stat s;
    if (!ask_facts(fd, "", AT_EMPTY_PATH, &facts) && syscall(SYS_newfstatat, fd, "", &s, AT_EMPTY_PATH) == 0)
        facts = (struct file_facts){S_ISREG(s.st_mode), S_ISDIR(s.st_mode), false, s.st_dev, s.st_ino, (uint64_t)s.st_size};
    return facts;
}

uint64_t file_size(int fd) {
    struct statx x;
    return syscall(SYS_statx, fd, "", AT_EMPTY_PATH, STATX_SIZE, &x) == 0 ? x.stx_size : file_facts(fd).size;
}

uint32_t file_system_type(unsigned channel, int fd) {
    static _Atomic uint32_t types[CHANNELS];
    struct statfs fs;
    if (!LOAD(types[channel]) && syscall(SYS_fstatfs, fd, &fs) == 0)
        STORE(types[channel], (uint32_t)fs.f_type);
    return LOAD(types[channel]);
}

static bool is_real_storage(int fd) {
    static const uint32_t in_memory[] = {
        TMPFS_MAGIC,        RAMFS_MAGIC,         HUGETLBFS_MAGIC,  PROC_SUPER_MAGIC,
        SYSFS_MAGIC,        CGROUP_SUPER_MAGIC,  DEBUGFS_MAGIC,    TRACEFS_MAGIC,
        SECURITYFS_MAGIC,   CGROUP2_SUPER_MAGIC, SELINUX_MAGIC,    BPF_FS_MAGIC,
        EFIVARFS_MAGIC,     PSTOREFS_MAGIC,      NSFS_MAGIC,       ANON_INODE_FS_MAGIC,
        BINFMTFS_MAGIC,     0x19800202 /* mqueue */, 0x62656570 /* configfs */,
        0x50494446 /* pidfs */, 0x65735543 /* fusectl */, DEVPTS_SUPER_MAGIC, AUTOFS_SUPER_MAGIC,
    };
    struct statfs fs;
    if (syscall(SYS_fstatfs, fd, &fs) != 0)
        return false;
    for (size_t i = 0; i < sizeof in_memory / sizeof *in_memory; i++)
        if ((uint32_t)fs.f_type == in_memory[i])
            return false;
    return true;
}

static uint64_t device_key(uint64_t device) {
    return device << 2 | KEY_DEVICE;
}

/* A new device gets an entry only among the first `room`. */
static unsigned target_by_device(int fd, uint64_t device, unsigned room) {
    const uint64_t wanted = device_key(device);
    for (unsigned i = 0; i < TARGETS; i++) {
        uint64_t key = LOAD(job->targets[i].key);
        if (key == 0 && (i >= room || !is_real_storage(fd)))
            break;
        if ((key == 0 && atomic_compare_exchange_strong(&job->targets[i].key, &key, wanted)) ||
            key == wanted)
            return i;
    }
    return ELSEWHERE;
}

void descriptor_name(int fd, char name[40]) {
    char *end = stpcpy(name, "/proc/thread-self/fd/");
    for (int rest = fd / 10; rest; rest /= 10)
        end++;
    end[1] = '\0';
    do
        *end-- = (char)('0' + fd % 10);
    while (fd /= 10);
}

long file_path(int fd, char *path, size_t size) {
    char link[40] = "/proc/thread-self/cwd";
    if (fd != AT_FDCWD)
        descriptor_name(fd, link);
    return syscall(SYS_readlinkat, AT_FDCWD, link, path, size);
}

/* The deepest directory that holds the file. Only as much of the path is read as a directory's can
 * fill: this may run on a signal handler's small stack. */
static unsigned target_by_path(int fd) {
    char path[PATH_BYTES];
    const long length = file_path(fd, path, sizeof path);
    unsigned best = ELSEWHERE;
    long best_length = -1;
    for (unsigned i = 0; i < TARGETS; i++) {
        if (atomic_load(&job->targets[i].key) != KEY_DIRECTORY)
            continue;
        const char *directory = job->targets[i].path; /* with no slash at its end */
        long n = (long)strnlen(directory, PATH_BYTES);
        if (n > best_length && (n < length ? path[n] == '/' : n == length) && !memcmp(path, directory, (size_t)n)) {
            best = i;
            best_length = n;
        }
    }
    return best;
}

/* A container may show a scheduled directory under another name. If a directory is not where it
 * should be, any file of its device counts as its own. */
static unsigned target_by_other_name(uint64_t device) {
    for (unsigned i = 0; i < TARGETS; i++) {
        const struct target *target = &job->targets[i];
        if (LOAD(target->key) != KEY_DIRECTORY || LOAD(target->device) != device || !target->path[0])
            continue;
        static _Atomic uint32_t seen[TARGETS]; /* the epoch, and whether it was missing */
        const uint32_t epoch = LOAD(job->epoch);
        if (LOAD(seen[i]) >> 1 != epoch) {
            const int fd = (int)syscall(SYS_openat, AT_FDCWD, target->path, O_PATH | O_CLOEXEC, 0);
            const bool is_missing = fd < 0 ? errno == ENOENT : file_facts(fd).inode != LOAD(target->inode);
            if (fd >= 0)
                syscall(SYS_close, fd);
            STORE(seen[i], epoch << 1 | is_missing);
        }
        if (LOAD(seen[i]) & 1)
            return i;
    }
    return ELSEWHERE;
}

static void cover(int fd) {
    unsigned end = LOAD(files_end);
    while (end <= (unsigned)fd && !atomic_compare_exchange_weak(&files_end, &end, (unsigned)fd + 1)) {
    }
}

static void set_kind(int fd, uint32_t kind) {
    if (!file_entry(fd))
        return;
    cover(fd);
    STORE(files[fd].kind, kind);
}

static uint32_t ownership(int fd) {
    return file_entry(fd) ? LOAD(files[fd].kind) & FILE_OWN : 0;
}

static unsigned target_of(int fd, uint64_t device, unsigned room) {
    unsigned target = LOAD(job->by_directory) ? target_by_path(fd) : target_by_device(fd, device, room);
    if (target == ELSEWHERE && LOAD(job->by_directory))
        target = target_by_other_name(device);
    return target != ELSEWHERE && LOAD(job->striped) ? 0 : target;
}

/* Of a file or a directory. Closing an O_PATH descriptor drops none of the program's locks. */
unsigned target_of_path(const char *path) {
    KEEP_ERRNO;
    const int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
    if (fd < 0)
        return ELSEWHERE;
    const unsigned target = target_of(fd, file_facts(fd).device, TARGETS);
    syscall(SYS_close, fd);
    return target;
}

/* A walk over many mounts must leave entries for those that the job moves data on. */
#define ROOM_FOR_METADATA (TARGETS / 2)

unsigned target_of_descriptor(int fd) {
    const struct file_facts facts = file_facts(fd);
    if (!facts.regular && !facts.directory)
        return facts.inode ? ELSEWHERE : NO_TARGET;
    if (fd != AT_FDCWD || LOAD(job->by_directory))
        return target_of(fd, facts.device, ROOM_FOR_METADATA);
    return target_of_directory(AT_FDCWD, ".", NO_TARGET);
}

/* Most directories are settled by one call, with no descriptor: their device is known or, being no link
 * and no mount point, they are scheduled as their parent is. */
unsigned target_of_directory(int dir, const char *path, unsigned parent) {
    struct file_facts facts;
    if (ask_facts(dir, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, &facts) && facts.directory) {
        for (unsigned i = 0; i < TARGETS; i++) {
            const struct target *target = &job->targets[i];
            const uint64_t key = LOAD(target->key);
            const bool is_itself = key == KEY_DIRECTORY && LOAD(target->device) == facts.device && LOAD(target->inode) == facts.inode;
            if (LOAD(job->by_directory) ? is_itself : key == device_key(facts.device))
                return LOAD(job->striped) ? 0 : i;
        }
        if (LOAD(job->by_directory) && parent != NO_TARGET && !facts.mount_root)
            return parent;
    }
    const int fd = (int)syscall(SYS_openat, dir, path, O_PATH | O_CLOEXEC, 0);
    if (fd < 0)
        return NO_TARGET;
    const unsigned target = target_of_descriptor(fd);
    syscall(SYS_close, fd);
    return target;
}

void file_set_home(int fd, unsigned target) {
    if (!file_entry(fd))
        return;
    cover(fd);
    STORE(files[fd].home, (uint8_t)(target + 1));
}

uint32_t file_classify(int fd) {
    KEEP_ERRNO;
    uint32_t epoch = atomic_load(&job->epoch) << FILE_EPOCH_SHIFT;
    struct file_facts facts = fd >= 0 ? file_facts(fd) : (struct file_facts){0};
    if (!facts.regular) {
        if (facts.inode) /* else it is not open, and may become anything */
            set_kind(fd, epoch | ELSEWHERE);
        return ELSEWHERE;
    }
    const uint16_t slot = behind_slot(facts);
    if (file_entry(fd)) {
        const uint64_t identity = file_identity(facts);
        STORE(files[fd].slot, slot);
        if (LOAD(files[fd].kind) == FILE_OWN) /* it has not been used since it was opened */
            faults_reopened(identity);
        /* Nothing comes between a block device's file system and the page cache. */
        if (atomic_exchange(&files[fd].identity, identity) != identity)
            STORE(files[fd].cache, major(facts.device) ? CACHE_PAGES : CACHE_UNKNOWN);
    }
    /* Asking for a file's path costs more than opening it. */
    const bool is_at_home = file_entry(fd) && LOAD(files[fd].home_epoch) == epoch >> FILE_EPOCH_SHIFT &&
                            known_home(fd) < TARGETS && !facts.mount_root;
    const unsigned target = slot ? ELSEWHERE : is_at_home ? known_home(fd) : target_of(fd, facts.device, TARGETS);
    const uint32_t kind = epoch | ownership(fd) | FILE_REGULAR | target;
    set_kind(fd, kind);
    return kind;
}

int file_opened(int fd) {
    file_forget((unsigned)fd, (unsigned)fd);
    set_kind(fd, FILE_OWN);
    return fd;
}

/* Closing either of the two may wait for what was written through the other. */
int file_duplicated(int from, int to) {
    if (from != to && file_entry(from) && file_entry(to)) {
        files[to].flight.span = files[to].flight.bytes = 0;
        STORE(files[to].identity, LOAD(files[from].identity));
        STORE(files[to].extent, LOAD(files[from].extent));
        STORE(files[to].cache, LOAD(files[from].cache));
        STORE(files[to].home, LOAD(files[from].home));
    }
    set_kind(to, ownership(from) | FILE_DUPLICATE);
    return to;
}

void file_forget(unsigned first, unsigned last) {
    for (unsigned fd = first, end = LOAD(files_end); fd <= last && fd < end; fd++) {
        STORE(files[fd].kind, 0);
        STORE(files[fd].identity, 0);
        STORE(files[fd].extent, 0);
        STORE(files[fd].home, 0);
        STORE(files[fd].home_epoch, 0);
        STORE(files[fd].moved, 0);
        STORE(files[fd].moved_at_look, 0);
        files[fd].flight.span = files[fd].flight.bytes = 0;
    }
}

int files_in_use(void) {
    return (int)LOAD(files_end);
}

void files_disown(void) {
    for (unsigned fd = 0, end = LOAD(files_end); fd < end; fd++)
        if (LOAD(files[fd].kind) & FILE_OWN)
            atomic_fetch_and(&files[fd].kind, ~FILE_OWN);
}
