#include "capture/kernel/file_names.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/hang/wait.h"

static void append_address(struct buffer *out, int family, const void *address, uint16_t port)
{
    char text[INET6_ADDRSTRLEN] = "";
    inet_ntop(family, address, text, sizeof text);
    buffer_format(out, family == AF_INET6 ? "[%s]:%u" : "%s:%u", text, port);
}

void socket_address_name(const void *address, size_t size, struct buffer *out)
{
    union {
        struct sockaddr_in in;
        struct sockaddr_in6 in6;
        struct sockaddr_un un;
    } copy;
    memset(&copy, 0, sizeof copy);
    memcpy(&copy, address, min_u64(size, sizeof copy));
    const char *path = copy.un.sun_path;
    if (copy.in.sin_family == AF_INET)
        append_address(out, AF_INET, &copy.in.sin_addr, ntohs(copy.in.sin_port));
    else if (copy.in.sin_family == AF_INET6)
        append_address(out, AF_INET6, &copy.in6.sin6_addr, ntohs(copy.in6.sin6_port));
    else if (copy.in.sin_family == AF_UNIX && (path[0] || path[1]))
        buffer_format(out, "%s%.*s", *path ? "" : "@", (int)sizeof copy.un.sun_path - !*path,
                      path + !*path);
}

static void name_socket(const struct file_record *record, const char *unix_name, struct buffer *out)
{
    bool is_inet = record->family == AF_INET || record->family == AF_INET6;
    bool is_stream = record->socket_type == SOCK_STREAM;
    if (record->family == AF_UNIX && unix_name) {
        buffer_append_text(out, unix_name);
    } else if (is_inet && record->local_port && (is_stream || record->socket_type == SOCK_DGRAM)) {
        buffer_append_text(out, is_stream ? "TCP socket " : "UDP socket ");
        append_address(out, record->family, record->local_address, record->local_port);
        if (record->peer_port) {
            buffer_append_text(out, " to ");
            append_address(out, record->family, record->peer_address, ntohs(record->peer_port));
        }
    } else {
        buffer_format(out, "socket:[%" PRIu64 "]", record->inode);
    }
}

void file_record_name(const struct file_record *record, size_t size, const char *unix_name,
                      struct buffer *out)
{
    const char *names = (const char *)(record + 1);
    size_t left = size - sizeof *record;
    int first_length = (int)strnlen(names, left);
    if (record->flags & FILE_IS_SOCKET) {
        name_socket(record, unix_name, out);
    } else if (record->flags & FILE_IS_PIPE) {
        buffer_format(out, "pipe:[%" PRIu64 "]", record->inode);
    } else if (record->flags & FILE_HAS_NO_PATH) {
        buffer_format(out,
                      text_starts_with(left ? names : "", "memfd:") ? "/%.*s (deleted)"
                                                                    : "anon_inode:%.*s",
                      first_length, names);
    } else {
        buffer_append_text(out, record->flags & FILE_PATH_IS_CUT ? "..." : left ? "" : "/");
        while (left) {
            const char *nul = memrchr(names, 0, left - 1);
            size_t start = nul ? (size_t)(nul - names) + 1 : 0;
            vector_push(out, '/');
            buffer_append(out, names + start, left - 1 - start);
            left = start;
        }
    }
}

void descriptors_read(uint32_t pid, uint64_t deadline_ns, struct descriptor_table *table)
{
    SCOPED(vector) u64_vector fds = {0};
    proc_list_descriptors((pid_t)pid, &fds);
    VECTOR_EACH(fd, &fds) {
        SCOPED(memory) char *target = proc_descriptor_target((pid_t)pid, (int)*fd);
        SCOPED(memory) char *facts = file_text("/proc/%" PRIu32 "/fdinfo/%d", pid, (int)*fd);
        SCOPED(memory) char *flags = facts ? text_field(facts, "flags") : NULL;
        if (!target || !flags)
            continue;
        SCOPED(memory)
        char *socket =
            text_starts_with(target, "socket:[") && clock_now_ns() < deadline_ns
                ? socket_describe((pid_t)pid, strtoull(strchr(target, '[') + 1, NULL, 10))
                : NULL;
        struct descriptor_event change = {.fd = (int64_t)*fd,
                                          .close_on_exec = strtoull(flags, NULL, 8) & O_CLOEXEC};
        descriptor_table_change(table, &change, socket ?: target);
    }
}
