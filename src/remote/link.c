#include "remote/link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <zstd.h>

#include "base/file.h"
#include "base/units.h"

enum {
    HEADER_BYTES = 5,
    PACKING_LEVEL = 1
};
#define MAX_MESSAGE_BYTES MIB(65)

void link_init(struct link *link, int in, int out, uint64_t patience_ns)
{
    *link = (struct link){in, out, eventfd(0, EFD_CLOEXEC), patience_ns, PTHREAD_MUTEX_INITIALIZER};
    fcntl(in, F_SETFL, fcntl(in, F_GETFL) | O_NONBLOCK);
    fcntl(out, F_SETFL, fcntl(out, F_GETFL) | O_NONBLOCK);
}

void link_cleanup(struct link *link)
{
    if (link->out == link->in)
        link->out = -1;
    fd_cleanup(&link->out);
    fd_cleanup(&link->in);
    fd_cleanup(&link->broken_fd);
}

void link_break(struct link *link)
{
    eventfd_write(link->broken_fd, 1);
}

static struct error *await(const struct link *link, int fd, short events)
{
    struct pollfd watched[] = {{fd, events}, {link->broken_fd, POLLIN}};
    struct timespec patience = timespec_from_ns(link->patience_ns);
    if (!TEMP_FAILURE_RETRY(ppoll(watched, 2, link->patience_ns ? &patience : NULL, NULL)))
        return error_new("it was silent for %s", duration_text(link->patience_ns).text);
    return watched[1].revents ? error_new("it was closed") : NULL;
}

bool link_write(struct link *link, const void *data, size_t size)
{
    for (const char *at = data; size;) {
        if (error_discard(await(link, link->out, POLLOUT))) {
            link_break(link);
            return false;
        }
        // If the peer is gone, what it sent before can still be received, so that breaks nothing.
        ssize_t written = write(link->out, at, size);
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        at += written > 0 ? written : 0;
        size -= written > 0 ? (size_t)written : 0;
    }
    return true;
}

bool link_send(struct link *link, enum message_type type, const struct buffer *bytes)
{
    SCOPED(buffer) struct buffer whole = {0};
    buffer_fixed(&whole, type, 1);
    buffer_fixed(&whole, bytes->count, 4);
    buffer_append(&whole, bytes->items, bytes->count);
    pthread_mutex_lock(&link->sending);
    bool sent = link_write(link, whole.items, whole.count);
    pthread_mutex_unlock(&link->sending);
    return sent;
}

bool link_send_numbers(struct link *link, enum message_type type, const uint64_t *numbers,
                       size_t count)
{
    SCOPED(buffer) struct buffer bytes = {0};
    for (size_t i = 0; i < count; i++)
        buffer_varint(&bytes, numbers[i]);
    return link_send(link, type, &bytes);
}

struct error *link_read(struct link *link, uint8_t *data, size_t size)
{
    while (size) {
        TRY(await(link, link->in, POLLIN));
        ssize_t got = read(link->in, data, size);
        if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
            return error_new("it was closed");
        data += got > 0 ? got : 0;
        size -= got > 0 ? (size_t)got : 0;
    }
    return NULL;
}

static struct error *read_message(struct link *link, struct message *message)
{
    uint8_t header[HEADER_BYTES] = {0};
    TRY(link_read(link, header, sizeof header));
    struct cursor in = cursor_over(header, sizeof header);
    message->type = cursor_u8(&in);
    uint32_t size = cursor_u32(&in);
    if (message->type < MESSAGE_PING || message->type > MESSAGE_EXIT || size > MAX_MESSAGE_BYTES)
        return error_new("it garbles what it carries");
    message->bytes.count = 0;
    vector_reserve(&message->bytes, size);
    TRY(link_read(link, message->bytes.items, size));
    message->bytes.count = size;
    return NULL;
}

struct error *link_receive(struct link *link, struct message *message)
{
    struct error *error = read_message(link, message);
    if (error)
        link_break(link);
    return error;
}

void message_add_text(struct buffer *bytes, const char *text)
{
    buffer_append(bytes, text, strlen(text) + 1);
}

void message_add_packed(struct buffer *bytes, const void *data, size_t size)
{
    size_t room = ZSTD_compressBound(size);
    vector_reserve(bytes, room);
    size_t packed = ZSTD_compress(bytes->items + bytes->count, room, data, size, PACKING_LEVEL);
    bytes->count += ZSTD_isError(packed) ? 0 : packed;
}

bool message_unpack(struct cursor *in, size_t limit, struct buffer *data)
{
    size_t packed = cursor_left(in);
    const uint8_t *bytes = cursor_bytes(in, packed);
    uint64_t size = ZSTD_getFrameContentSize(bytes, packed);
    data->count = 0;
    if (in->overrun || size > limit)
        return false;
    vector_reserve(data, size);
    if (ZSTD_decompress(data->items, size, bytes, packed) != size)
        return false;
    data->count = size;
    return true;
}
