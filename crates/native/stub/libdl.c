/* Linked against, never loaded. glibc 2.34 moved these from libdl to libc under a new version, and
 * a shim that asked for that version would stop every program on an older glibc from starting.
 * Against this stub it asks for no version, and for libdl.so.2, which every glibc has. */
void dlsym(void) {}
void dlvsym(void) {}
void dlopen(void) {}
void dlerror(void) {}
void dladdr(void) {}
void dlclose(void) {}
