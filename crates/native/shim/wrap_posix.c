/* read, write, and their positional and vector forms. */
#include "shim.h"

#include <limits.h>

/* Weak, since other libcs lack it; their programs never call the checked forms. */
void __chk_fail(void) __attribute__((noreturn, weak));

/* The body of every wrapper here. A `may_split` call is one that pread and pwrite can stand for. */
#define TRANSFER(direction, buffers, size, offset, may_split, real_call)                           \
    ssize_t result;                                                                                \
    if (__builtin_expect(size > SMALL_CALL, 0) && (may_split) &&                                   \
        split_buffers(fd, direction, buffers, size, offset, &result))                              \
        return result;                                                                             \
    return COUNTED(fd, direction, size, offset, real_call)

#define ONE_BUFFER (&(struct iovec){(void *)data, size})

EXPORT ssize_t read(int fd, void *data, size_t size) {
    TRANSFER(READ, ONE_BUFFER, size, AT_CURSOR, true, real.read(fd, data, size));
}

EXPORT ssize_t write(int fd, const void *data, size_t size) {
    TRANSFER(WRITE, ONE_BUFFER, size, AT_CURSOR, true, real.write(fd, data, size));
}

EXPORT ssize_t pread(int fd, void *data, size_t size, off_t at) {
    TRANSFER(READ, ONE_BUFFER, size, at, at >= 0, real.pread(fd, data, size, at));
}

EXPORT ssize_t pwrite(int fd, const void *data, size_t size, off_t at) {
    TRANSFER(WRITE, ONE_BUFFER, size, at, at >= 0, REAL(pwrite)(fd, data, size, at));
}

EXPORT ssize_t __read_chk(int fd, void *data, size_t size, size_t room) {
    if (size > room)
        __chk_fail();
    return read(fd, data, size);
}

EXPORT ssize_t __pread_chk(int fd, void *data, size_t size, off_t at, size_t room) {
    if (size > room)
        __chk_fail();
    return pread(fd, data, size, at);
}

/* A bad array must get EFAULT from the kernel, not a crash from us. Asked for an unknown change of
 * signal mask, Linux first reads the mask, which tells whether that memory can be read. */
bool is_readable(const void *start, size_t size) {
    const uintptr_t page_size = 4096, end = (uintptr_t)start + size;
    for (uintptr_t page = (uintptr_t)start & -page_size; page < end; page += page_size) {
        if (page == ((uintptr_t)__builtin_frame_address(0) & -page_size))
            continue;
        KEEP_ERRNO;
        if (!page || (syscall(SYS_rt_sigprocmask, -1, page, NULL, 8) && errno == EFAULT))
            return false;
    }
    return end > (uintptr_t)start;
}

size_t total_size(const struct iovec *buffers, int count) {
    if (!is_in_job() || count <= 0 || count > IOV_MAX || !is_readable(buffers, (size_t)count * sizeof *buffers))
        return 0;
    size_t size = 0;
    for (int i = 0; i < count; i++)
        if (__builtin_add_overflow(size, buffers[i].iov_len, &size))
            return 0;
    return size;
}

#define VECTOR(direction, offset, may_split, real_call)                                            \
    const size_t size = total_size(buffers, count);                                                \
    TRANSFER(direction, buffers, size, offset, may_split, real_call)

EXPORT ssize_t readv(int fd, const struct iovec *buffers, int count) {
    VECTOR(READ, AT_CURSOR, true, REAL(readv)(fd, buffers, count));
}

EXPORT ssize_t writev(int fd, const struct iovec *buffers, int count) {
    VECTOR(WRITE, AT_CURSOR, true, REAL(writev)(fd, buffers, count));
}

EXPORT ssize_t preadv(int fd, const struct iovec *buffers, int count, off_t at) {
    VECTOR(READ, at, at >= 0, REAL(preadv)(fd, buffers, count, at));
}

EXPORT ssize_t pwritev(int fd, const struct iovec *buffers, int count, off_t at) {
    VECTOR(WRITE, at, at >= 0, REAL(pwritev)(fd, buffers, count, at));
}

EXPORT ssize_t preadv2(int fd, const struct iovec *buffers, int count, off_t at, int flags) {
    VECTOR(READ, at, flags == 0, REAL(preadv2)(fd, buffers, count, at, flags));
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *buffers, int count, off_t at, int flags) {
    VECTOR(WRITE, at, flags == 0, REAL(pwritev2)(fd, buffers, count, at, flags));
}

ALIAS(pread64, pread);
ALIAS(pwrite64, pwrite);
ALIAS(__pread64_chk, __pread_chk);
ALIAS(preadv64, preadv);
ALIAS(pwritev64, pwritev);
ALIAS(preadv64v2, preadv2);
ALIAS(pwritev64v2, pwritev2);
