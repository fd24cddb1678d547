/* Tells which calls concern the drainer, and asks it about them over a connection that lasts for one call. */
#include "behind.h"

#include <sys/socket.h>
#include <sys/un.h>

/* A drainer that has died is started again by `run`, within this long. */
#define RESTART_PATIENCE (30000 * MILLISECOND)

static bool fits(const _Atomic uint8_t *key, const char *name, const char *end) {
    const _Atomic uint8_t *star = NULL;
    for (const char *retry = name; name < end;) {
        if (LOAD(*key) == '*') {
            star = ++key;
            retry = name;
        } else if (LOAD(*key) == (uint8_t)*name) {
            key++, name++;
        } else if (star) {
            key = star;
            name = ++retry;
        } else {
            return false;
        }
    }
    while (LOAD(*key) == '*')
        key++;
    return !LOAD(*key);
}

static bool may_match(const char *name, const char *end) {
    for (const _Atomic uint8_t *key = behind->keys; LOAD(*key); key += strlen((const char *)key) + 1)
        if (fits(key, name, end))
            return true;
    return false;
}

static bool is_pending(const char *name, const char *end) {
    uint64_t hash = 0xcbf29ce484222325ull;
    for (; name < end; name++)
        hash = (hash ^ (uint8_t)*name) * 0x100000001b3ull;
    return atomic_load(&behind->names[hash % NAME_MARKS]);
}

static bool has_part(const char *path, bool (*is_wanted)(const char *, const char *)) {
    for (const char *end; *(path += strspn(path, "/")); path = end)
        if (is_wanted(path, end = strchrnul(path, '/')))
            return true;
    return false;
}

static bool is_link(struct place place) {
    KEEP_ERRNO;
    char first;
    return syscall(SYS_readlinkat, place.dir, place.path, &first, 1) >= 0;
}

bool is_concerned(uint32_t kind, int flags, struct place place) {
    if (!is_behind() || !place.path || (!*place.path && kind != ASK_LIST))
        return false;
    const bool has_pending = atomic_load(&behind->pending), is_wide = LOAD(behind->is_wide);
    const bool writes = kind == ASK_OPEN && ((flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC)));
    const char *slash = strrchr(place.path, '/'), *name = slash ? slash + 1 : place.path;
    if (writes && may_match(name, strchr(name, '\0')))
        return true;
    if (kind > ASK_OPEN || kind == ASK_CHANGE || (writes && (flags & (O_CREAT | O_TRUNC))))
        return has_pending || is_wide;
    if (!has_pending && !is_wide)
        return false;
    const bool follows = !(flags & (kind == ASK_OPEN ? O_NOFOLLOW : AT_SYMLINK_NOFOLLOW));
    return LOAD(behind->asks_all) || has_part(place.path, is_pending) || (is_wide && has_part(place.path, may_match)) ||
           (follows && is_link(place));
}

static void close_if_open(int fd) {
    if (fd >= 0)
        syscall(SYS_close, fd);
}

static int connected(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, (const void *)behind->socket, sizeof address.sun_path - 1);
    const int line = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (line < 0 || syscall(SYS_connect, line, &address, sizeof address) == 0)
        return line;
    KEEP_ERRNO;
    syscall(SYS_close, line);
    return -1;
}

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(2 * sizeof(int))];
};

static bool send_question(int line, struct question *question, const struct place places[2], const int fds[2]) {
    struct iovec parts[] = {{question, sizeof *question},
                            {(void *)places[0].path, strlen(places[0].path) + 1},
                            {(void *)places[1].path, strlen(places[1].path) + 1}};
    const size_t count = (size_t)(fds[0] >= 0) + (fds[1] >= 0);
    union rights rights = {{CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), fds + (fds[0] < 0), count * sizeof(int));
    const struct msghdr message = {.msg_iov = parts,
                                   .msg_iovlen = 3,
                                   .msg_control = &rights,
                                   .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    return syscall(SYS_sendmsg, line, &message, MSG_NOSIGNAL) >= 0;
}

static bool receive_answer(struct answer *answer) {
    struct response response;
    union rights rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&response, sizeof response},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    long size;
    while ((size = syscall(SYS_recvmsg, answer->line, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) {
    }
    if (size != sizeof response)
        return false;
    if (message.msg_controllen && rights.header.cmsg_len >= CMSG_LEN(sizeof(int))) {
        memcpy(&answer->fd, CMSG_DATA(&rights.header), sizeof(int));
        descriptor_name(answer->fd, answer->path);
    }
    const bool is_short = response.verdict >= VERDICT_OPENED && answer->fd < 0;
    answer->verdict = is_short ? VERDICT_FAILED : response.verdict;
    answer->error = is_short ? EMFILE : response.error;
    return true;
}

/* A question that the drainer may have acted on must be put to the next one too. */
static void exchange(struct answer *answer, struct question *question, const struct place places[2], const int fds[2]) {
    bool is_sent = false;
    for (const uint64_t until = now_ns() + RESTART_PATIENCE;;) {
        answer->line = connected();
        const bool has_sent = answer->line >= 0 && send_question(answer->line, question, places, fds);
        const int error = errno;
        if (has_sent && receive_answer(answer))
            return;
        is_sent |= has_sent;
        close_if_open(answer->line);
        answer->line = NO_DESCRIPTOR;
        const bool is_over = atomic_load(&behind->is_over);
        if (!atomic_load(&behind->pending) && !question->inode && (is_over || (!is_sent && !LOAD(behind->is_wide))))
            return;
        const bool is_own_fault = !has_sent && (error == EMFILE || error == ENFILE || error == EBADF);
        if (is_own_fault || is_over || (!has_sent && now_ns() > until)) {
            answer->verdict = VERDICT_FAILED;
            answer->error = is_own_fault ? error : EIO;
            return;
        }
        syscall(SYS_nanosleep, (&(struct timespec){0, 5 * MILLISECOND}), NULL);
    }
}

static const struct answer direct = {VERDICT_DIRECT, 0, NO_DESCRIPTOR, NO_DESCRIPTOR, ""};

struct answer ask(struct question question, struct place first, struct place second) {
    KEEP_ERRNO;
    const struct place places[] = {first, second};
    struct answer answer = direct;
    int fds[2], here = NO_DESCRIPTOR;
    for (int i = 0; i < 2; i++) {
        if (!places[i].path || strnlen(places[i].path, PATH_MAX) == PATH_MAX)
            return close_if_open(here), direct;
        const bool needs_here = places[i].dir == AT_FDCWD && *places[i].path != '/';
        if (needs_here && here < 0 && (here = (int)syscall(SYS_openat, AT_FDCWD, ".", O_PATH | O_CLOEXEC, 0)) < 0)
            return (struct answer){VERDICT_FAILED, errno, NO_DESCRIPTOR, NO_DESCRIPTOR, ""};
        fds[i] = needs_here ? here : *places[i].path == '/' ? NO_DESCRIPTOR : places[i].dir;
    }
    question.token = LOAD(behind->token);
    question.id = now_ns() ^ (uint64_t)syscall(SYS_gettid) << 42;
    question.is_shared = is_opening_together;
    exchange(&answer, &question, places, fds);
    close_if_open(here);
    stopwatch.is_excused = true;
    return answer;
}

struct answer ask_if_concerned(uint32_t kind, int flags, mode_t mode, struct place first, struct place second) {
    return is_concerned(kind, flags, first) ? ask((struct question){.kind = kind, .flags = (uint32_t)flags, .mode = mode}, first, second)
                                            : direct;
}

int ask_to_wait(uint32_t kind) {
    ANSWER = ask((struct question){.kind = kind}, (struct place){AT_FDCWD, "."}, NOWHERE);
    return answer.verdict == VERDICT_FAILED ? failing(answer.error) : 0;
}

void answer_end(struct answer *answer) {
    if (LIKELY(answer->line < 0))
        return;
    KEEP_ERRNO;
    close_if_open(answer->fd);
    syscall(SYS_shutdown, answer->line, SHUT_RDWR); /* another thread may have forked */
    syscall(SYS_close, answer->line);
    answer->fd = answer->line = NO_DESCRIPTOR;
}

int answer_keep(struct answer *answer, int fd, bool closes_on_exec) {
    KEEP_ERRNO;
    answer->fd = fd == answer->fd ? NO_DESCRIPTOR : answer->fd;
    answer_end(answer);
    const int lowest = fd < 0 ? -1 : (int)syscall(SYS_fcntl, fd, closes_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
    if (lowest >= 0 && lowest < fd)
        return syscall(SYS_close, fd), lowest;
    close_if_open(lowest);
    syscall(SYS_fcntl, fd, F_SETFD, closes_on_exec ? FD_CLOEXEC : 0);
    return fd;
}
