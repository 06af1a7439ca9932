#include "remote/worker.h"

#include <poll.h>
#include <sys/socket.h>
#include <xxhash.h>

#include "base/file.h"
#include "elf/binary.h"
#include "symbols/kernel_file.h"

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static bool send_file(int files_fd, int fd)
{
    union control control = {
        {CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr packet = {.msg_iov = &(struct iovec){"", 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    return sendmsg(files_fd, &packet, MSG_NOSIGNAL) == 1;
}

int worker_receive_file(int files_fd)
{
    union control control = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){&(char){0}, 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    int fd = -1;
    if (recvmsg(files_fd, &packet, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) == 1 && packet.msg_controllen)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static struct error *send_message(struct worker *worker, enum message_type type,
                                  const struct buffer *bytes)
{
    return link_send(&worker->link, type, bytes) ? NULL : error_new("the link to the host is lost");
}

// `path` may be NULL.
static struct error *receive_reply(struct worker *worker, uint64_t *size, char **path)
{
    SCOPED(message) struct message reply = {0};
    TRY_IN(link_receive(&worker->link, &reply), "the link to the host is lost");
    struct cursor in = message_cursor(&reply);
    const char *failure = cursor_string(&in);
    if (*failure)
        return error_new("%s", failure);
    *size = cursor_varint(&in);
    if (path) {
        free(*path);
        *path = string_copy(cursor_string(&in));
    }
    return NULL;
}

static struct error *forward_chunk(struct forwarder *forwarder, const struct chunk *chunk,
                                   const struct buffer *raw)
{
    struct worker *worker = (struct worker *)forwarder;
    // A reply that nothing asked for says that the host cannot write.
    if (poll(&(struct pollfd){worker->link.in, POLLIN}, 1, 0) > 0)
        TRY(receive_reply(worker, &(uint64_t){0}, NULL));
    const uint64_t head[] = {chunk->type,     chunk->flags,  chunk->epoch,  chunk->stream,
                             chunk->begin_ns, chunk->end_ns, chunk->schemas};
    SCOPED(buffer) struct buffer bytes = {0};
    for (size_t i = 0; i < COUNT_OF(head); i++)
        buffer_varint(&bytes, head[i]);
    message_add_packed(&bytes, raw->items, raw->count);
    return send_message(worker, MESSAGE_CHUNK, &bytes);
}

static struct error *forward_publish(struct forwarder *forwarder)
{
    return send_message((struct worker *)forwarder, MESSAGE_PUBLISH, &(struct buffer){0});
}

static struct error *forward_copy(struct forwarder *forwarder, char **path)
{
    struct worker *worker = (struct worker *)forwarder;
    TRY(send_message(worker, MESSAGE_COPY, &(struct buffer){0}));
    return receive_reply(worker, &(uint64_t){0}, path);
}

static struct error *forward_finish(struct forwarder *forwarder, uint64_t *file_bytes)
{
    struct worker *worker = (struct worker *)forwarder;
    TRY(send_message(worker, MESSAGE_FINISH, &(struct buffer){0}));
    return worker->is_in_haste ? NULL : receive_reply(worker, file_bytes, NULL);
}

static uint64_t offer_file(struct worker *worker, int fd, uint64_t size, uint64_t code_offset,
                           const char *identity, const char *path)
{
    uint64_t number =
        XXH3_64bits_withSeed(path, strlen(path), XXH3_64bits(identity, strlen(identity))) >> 1 | 1;
    if (map_put(&worker->offered, number)->number++ || !send_file(worker->files_fd, fd))
        return number;
    SCOPED(buffer) struct buffer bytes = {0};
    buffer_varint(&bytes, number);
    buffer_varint(&bytes, size);
    buffer_varint(&bytes, code_offset);
    message_add_text(&bytes, identity);
    message_add_text(&bytes, path);
    link_send(&worker->link, MESSAGE_OFFER, &bytes);
    return number;
}

static uint64_t offer_binary(struct forwarder *forwarder, const struct binary *binary)
{
    return offer_file((struct worker *)forwarder, binary->fd, binary->file_bytes,
                      binary_code_offset(binary), binary->identity, binary->path);
}

static void offer_kernel(struct forwarder *forwarder)
{
    SCOPED(memory) char *name = kernel_file_name();
    SCOPED(fd) int fd = file_open_regular("/proc/kallsyms");
    if (name && fd >= 0)
        offer_file((struct worker *)forwarder, fd, 0, 0, name, OFFERED_KERNEL);
}

void worker_init(struct worker *worker, int link_fd, int files_fd)
{
    *worker = (struct worker){
        {forward_chunk, forward_publish, forward_copy, forward_finish, offer_binary, offer_kernel},
        .files_fd = files_fd};
    link_init(&worker->link, link_fd, link_fd, 0);
}

void worker_cleanup(struct worker *worker)
{
    link_cleanup(&worker->link);
    fd_cleanup(&worker->files_fd);
    map_cleanup(&worker->offered);
}
