#include "capture/agents/reception.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"

// Anyone can connect, so silent callers may not use up the recorder's descriptors.
enum {
    MAX_SILENT_CALLERS = 256
};

static void watch(const struct reception *reception, int fd)
{
    epoll_ctl(reception->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN});
}

struct error *reception_open(struct reception *reception, int poller)
{
    *reception = (struct reception){.poller = poller};
    struct wire_invitation *invitation = &reception->invitation;
    reception->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (reception->listener < 0 || getrandom(invitation, sizeof *invitation, 0) < 0)
        return error_from_errno("cannot make a socket for agents");
    struct sockaddr_un address = {AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                          WIRE_NAME_PREFIX "%016" PRIx64, invitation->name);
    socklen_t size = (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
    if (bind(reception->listener, (struct sockaddr *)&address, size) < 0 ||
        listen(reception->listener, SOMAXCONN) < 0)
        return error_from_errno("cannot listen for agents");
    watch(reception, reception->listener);
    return NULL;
}

void reception_cleanup(struct reception *reception)
{
    VECTOR_EACH(caller, &reception->callers)
        close((int)*caller);
    vector_free(&reception->callers);
    fd_cleanup(&reception->listener);
}

char *agent_library_path(const char *kind)
{
    SCOPED(memory) char *program = realpath("/proc/self/exe", NULL);
    SCOPED(memory) char *folder = path_directory(program ?: "");
    SCOPED(memory) char *prefix = path_directory(folder);
    return string_format("%s/lib/sonde/libsonde-%s.so", prefix, kind);
}

struct error *reception_invite(const struct reception *reception, const char *variable,
                               const char *preloaded_kind, string_list *environment)
{
    const struct wire_invitation *invitation = &reception->invitation;
    vector_push(environment,
                string_format("%s=%016" PRIx64 "%016" PRIx64 "%016" PRIx64, variable,
                              invitation->name, invitation->password, invitation->answer));
    if (!preloaded_kind)
        return NULL;
    SCOPED(memory) char *library = agent_library_path(preloaded_kind);
    if (access(library, R_OK) < 0)
        return error_from_errno("sonde is not fully installed: %s", library);
    if (strpbrk(library, ": "))
        return error_new("cannot preload %s: LD_PRELOAD allows no space or colon in a path; "
                         "install sonde elsewhere",
                         library);
    vector_push(environment, string_format("LD_PRELOAD=%s", library));
    vector_push(environment, string_copy("ASAN_OPTIONS=verify_asan_link_order=0"));
    return NULL;
}

// False if the caller has said nothing yet. Otherwise the connection has been taken or closed.
static bool hear(const struct reception *reception, int connection, arrival_vector *arrivals)
{
    uint64_t password = 0;
    // There is room for exactly one descriptor; the kernel closes any more.
    _Alignas(struct cmsghdr) char rights[CMSG_LEN(sizeof(int))] = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&password, sizeof password},
        .msg_iovlen = 1,
        .msg_control = rights,
        .msg_controllen = sizeof rights,
    };
    ssize_t size = recvmsg(connection, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN)
        return false;
    SCOPED(fd) int segment_fd = -1;
    const struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == sizeof rights)
        memcpy(&segment_fd, CMSG_DATA(header), sizeof segment_fd);
    epoll_ctl(reception->poller, EPOLL_CTL_DEL, connection, NULL);
    struct ucred peer;
    if (segment_fd >= 0 && password == reception->invitation.password &&
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0)
        vector_push(arrivals, (struct arrival){peer.pid, fd_move(&segment_fd), connection});
    else
        close(connection);
    return true;
}

void reception_take(struct reception *reception, arrival_vector *arrivals)
{
    u64_vector *callers = &reception->callers;
    for (int fd, taken = 0; taken < MAX_SILENT_CALLERS &&
                            (fd = accept4(reception->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
         taken++) {
        watch(reception, fd);
        vector_push(callers, (uint64_t)fd);
    }
    size_t kept = 0;
    for (size_t i = 0; i < callers->count; i++) {
        if (hear(reception, (int)callers->items[i], arrivals))
            continue;
        if (callers->count - i > MAX_SILENT_CALLERS)
            close((int)callers->items[i]);
        else
            callers->items[kept++] = callers->items[i];
    }
    callers->count = kept;
}

bool reception_accept(const struct reception *reception, const struct arrival *arrival)
{
    const uint64_t *answer = &reception->invitation.answer;
    return send(arrival->connection, answer, sizeof *answer, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}
