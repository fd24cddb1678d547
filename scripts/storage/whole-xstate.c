/* Preloaded into User Mode Linux. Debian 12's build restores a process's vector registers from a buffer
 * of a fixed size, and the host refuses that as too short on a processor with AMX. So this pads the buffer.
 * The host takes as much of it as it needs, and the guest never uses the registers that the rest is for. */
#include <dlfcn.h>
#include <elf.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>

#define SET_REGISTERS 0x4205 /* PTRACE_SETREGSET, whose header declares ptrace as variadic */

long ptrace(int request, pid_t pid, void *address, void *data) {
    static long (*real)(int, pid_t, void *, void *);
    static char padded[1 << 16];
    if (!real)
        real = dlsym(RTLD_NEXT, "ptrace");
    const struct iovec *given = data;
    if (request != SET_REGISTERS || (long)address != NT_X86_XSTATE || given->iov_len > sizeof padded)
        return real(request, pid, address, data);
    memcpy(padded, given->iov_base, given->iov_len);
    return real(request, pid, address, &(struct iovec){padded, sizeof padded});
}
