/* Lets the shim load under a libc that is not glibc, as in an Alpine container, where a missing
 * symbol would stop the program. It then only passes calls on. */
#include "shim.h"

/* glibc's pthread_atfork is a stub that is linked in, and calls this. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));
void *dlvsym(void *, const char *, const char *) __attribute__((weak));

bool is_glibc(void) {
    return __register_atfork && dlvsym;
}

void after_fork(void (*in_both)(void), void (*in_child)(void)) {
    __register_atfork(in_both, NULL, in_child, NULL);
}
