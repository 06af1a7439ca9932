#include "agent/meeting.h"

#include <errno.h>
#include <poll.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/link.h"

enum {
    WORD_DIGITS = 16
};

// Some programs have their own getenv(), which does not work this early.
static const char *find_variable(const char *name)
{
    for (char **entry = environ; entry && *entry; entry++) {
        size_t same = 0;
        while (name[same] && name[same] == (*entry)[same])
            same++;
        if (!name[same] && (*entry)[same] == '=')
            return *entry + same + 1;
    }
    return NULL;
}

static struct wire_invitation read_invitation(void)
{
    const char *text = getauxval(AT_SECURE) ? NULL : find_variable(link_settings.variable);
    uint64_t words[3] = {0};
    for (size_t i = 0; text && i < COUNT_OF(words) * WORD_DIGITS; i++) {
        bool is_letter = text[i] >= 'a' && text[i] <= 'f';
        if (!is_letter && (text[i] < '0' || text[i] > '9'))
            return (struct wire_invitation){0};
        uint64_t *word = &words[i / WORD_DIGITS];
        *word = *word << 4 | (uint64_t)(text[i] - (is_letter ? 'a' - 10 : '0'));
    }
    return (struct wire_invitation){words[0], words[1], words[2]};
}

struct wire_invitation meeting_invitation(void)
{
    static struct wire_invitation first;
    if (!first.name)
        first = read_invitation();
    return first;
}

static char *spell(char *digits, uint64_t word)
{
    for (size_t i = WORD_DIGITS; i-- > 0; word >>= 4)
        digits[i] = "0123456789abcdef"[word & 15];
    return digits + WORD_DIGITS;
}

char *meeting_spell(char *out, const struct wire_invitation *invitation)
{
    return spell(spell(spell(out, invitation->name), invitation->password), invitation->answer);
}

static bool reach(int fd, uint64_t name)
{
    struct sockaddr_un address = {AF_UNIX, "\0" WIRE_NAME_PREFIX};
    const char *end = spell(address.sun_path + sizeof WIRE_NAME_PREFIX, name);
    struct timespec patience = timespec_from_ns(link_settings.patience_ns);
    struct timeval timeout = {patience.tv_sec, patience.tv_nsec / 1000};
    syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return TEMP_FAILURE_RETRY(syscall(SYS_connect, fd, &address, end - (char *)&address)) == 0;
}

static bool hand_over(int fd, uint64_t password, int segment_fd)
{
    union {
        struct cmsghdr header;
        int words[CMSG_SPACE(sizeof(int)) / sizeof(int)];
    } rights = {.words = {0}};
    rights.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    rights.words[CMSG_LEN(0) / sizeof(int)] = segment_fd;
    struct msghdr message = {
        .msg_iov = &(struct iovec){&password, sizeof password},
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = sizeof rights,
    };
    return TEMP_FAILURE_RETRY(syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL)) > 0;
}

static bool hear_answer(int fd, uint64_t expected)
{
    // The system call counts this down, so signals do not prolong the wait.
    struct timespec left = timespec_from_ns(link_settings.patience_ns);
    uint64_t answer = 0;
    TEMP_FAILURE_RETRY(syscall(SYS_ppoll, &(struct pollfd){fd, POLLIN}, 1, &left, NULL, 0L));
    // From here on an answer cannot be sent, so the recorder knows whether it was heard.
    syscall(SYS_shutdown, fd, SHUT_RD);
    return syscall(SYS_recvfrom, fd, &answer, sizeof answer, MSG_DONTWAIT, NULL, NULL) ==
               sizeof answer &&
           answer == expected;
}

enum meeting_end meeting_hold(const struct wire_invitation *invitation, int segment_fd)
{
    int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return MEETING_NOBODY;
    enum meeting_end end = MEETING_NOBODY;
    if (reach(fd, invitation->name) && hand_over(fd, invitation->password, segment_fd))
        end = hear_answer(fd, invitation->answer) ? MEETING_ACCEPTED : MEETING_FAILED;
    syscall(SYS_close, fd);
    return end;
}
