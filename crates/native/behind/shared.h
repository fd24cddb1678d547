// Generated from src/behind.rs by `EBBTIDE_UPDATE=1 cargo test -p ebbtide-native`. Make changes there.

#ifndef EBBTIDE_BEHIND_LAYOUT_H
#define EBBTIDE_BEHIND_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>

// Its last byte is the version of all that is defined here.
#define BEHIND_MAGIC 4999666788341213185

// So many files may be on local storage at once.
#define SLOTS 1024

#define NAME_MARKS 65536

#define KEY_BYTES 8192

#define PREFIX_BYTES 32

#define SOCKET_BYTES 108

#define LOCAL_BYTES 4096

// These take a path, under the directory that comes with the question. Their flags are those of `fstatat`.
// A change lasts until the asker hangs up. To settle is to wait until the kernel would find the same file.
#define ASK_LOOK 1

#define ASK_CHANGE 2

#define ASK_SETTLE 3

// These stand for the calls of the same names. The next two have a second path.
#define ASK_OPEN 4

#define ASK_REMOVE 5

#define ASK_MKDIR 6

#define ASK_LIST 7

#define ASK_RENAME 8

#define ASK_SYMLINK 9

// For any other call that makes a name, out of the second path if there is one.
#define ASK_FENCE 10

// These take a local inode. Room is for `size` bytes, and following comes with the descriptor.
#define ASK_CLOSED 11

#define ASK_SYNC 12

#define ASK_ROOM 13

#define ASK_FOLLOW 14

// These two wait until all has landed. After the second, the job is on other nodes too.
#define ASK_WAIT 15

#define ASK_WIDEN 16

// From a `run`, as its command starts and ends. The flags of the second are set if it has failed.
#define ASK_JOIN 17

#define ASK_END 18

// The program's own call is to be made, or it has been dealt with, or it has failed.
#define VERDICT_DIRECT 0

#define VERDICT_DONE 1

#define VERDICT_FAILED 2

// These come with a descriptor: the call's result, or the file on which to make the call.
#define VERDICT_OPENED 3

#define VERDICT_ELSEWHERE 4

// A file that is on local storage.
struct ALIGNED(64) slot {
    // Of the local file; zero when free.
    _Atomic uint64_t inode;
    // Those that it will have once it has landed.
    _Atomic uint64_t shown_device;
    _Atomic uint64_t shown_inode;
    // The calls that are under way on it. Each is counted here before it reads the next field.
    _Atomic uint32_t calls;
    // It is being demoted, or has been, so each descriptor must follow it before its next call.
    _Atomic uint32_t is_demoted;
    // It is written in a way that cannot follow it, as through a mapping.
    _Atomic uint32_t is_fixed;
    // The last process to write it has ended normally, without closing it.
    _Atomic uint32_t is_left;
};

struct behind {
    _Atomic uint64_t magic;
    // Tells this job's memory from that of an earlier one with the same key.
    _Atomic uint64_t token;
    // Of the local storage.
    _Atomic uint64_t device;
    // The changes that have yet to land.
    _Atomic uint32_t pending;
    // Other nodes may have some too.
    _Atomic uint32_t is_wide;
    // One of them is to a directory or a link, so any path may lead elsewhere.
    _Atomic uint32_t asks_all;
    // The drainer has gone for good.
    _Atomic uint32_t is_over;
    _Atomic uint32_t slots_used;
    // What may be written locally before the drainer is asked again.
    _Atomic int64_t room;
    // Running sums of local writes: their bytes, and the time in which any was blocked, which is counted up to
    // the moment that follows.
    _Atomic uint64_t written;
    _Atomic uint64_t writing_ns;
    _Atomic uint64_t writing_until;
    // A running sum of the files that have left local storage.
    _Atomic uint64_t retired_bytes;
    // When a process of the job last found that a child of its own had been killed.
    _Atomic uint64_t killed_at;
    struct slot slots[SLOTS];
    // Set for each name that a pending change concerns, by the low bits of its FNV-1a hash.
    _Atomic uint8_t names[NAME_MARKS];
    // What the names of matching files look like, with `*` as the only wildcard. Each is ended by a zero.
    _Atomic uint8_t keys[KEY_BYTES];
    // Of the names that the job's drainers make on shared storage.
    _Atomic uint8_t prefix[PREFIX_BYTES];
    // Where the drainer listens, and its directory.
    _Atomic uint8_t socket[SOCKET_BYTES];
    _Atomic uint8_t local[LOCAL_BYTES];
};

// Two paths follow it, each ended by a zero.
struct question {
    uint64_t token;
    // The same if it is asked again, of a drainer that has been restarted.
    uint64_t id;
    uint64_t inode;
    uint64_t size;
    uint32_t kind;
    uint32_t flags;
    uint32_t mode;
    // The file is being opened by several ranks together.
    uint32_t is_shared;
};

// Text may follow it.
struct response {
    uint32_t verdict;
    int32_t error;
};

#endif  /* EBBTIDE_BEHIND_LAYOUT_H */

_Static_assert(sizeof(struct behind) == 143680, "as in Rust");
