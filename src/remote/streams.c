#include "remote/streams.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/file.h"
#include "base/queue.h"

enum {
    BLOCK_BYTES = 64 << 10,
    WINDOW_BLOCKS = 16,
    FINISHING_BLOCKS = 32 // more than a pipe can hold
};

struct stream {
    struct link *link;
    unsigned number;
    int fd;
    pthread_t thread;
    bool is_running;
    atomic_int blocks_in_flight;

    struct queue *arrived; // of buffers; NULL at the sending end
    int nudge_fd;
    atomic_bool refused;
    atomic_bool finishing;
};

struct streams {
    struct stream items[STREAM_COUNT];
};

struct streams *streams_create(struct link *link)
{
    struct streams *streams = NEW(struct streams);
    for (unsigned number = 0; number < STREAM_COUNT; number++)
        streams->items[number] = (struct stream){link, number, .fd = -1, .nudge_fd = -1};
    return streams;
}

static void join(struct stream *stream)
{
    if (stream->is_running)
        pthread_join(stream->thread, NULL);
    stream->is_running = false;
}

void streams_destroy(struct streams *streams)
{
    for (struct stream *stream = streams->items; stream < streams->items + STREAM_COUNT; stream++) {
        if (stream->arrived)
            queue_close(stream->arrived);
        join(stream);
        if (stream->arrived)
            queue_destroy(stream->arrived);
        fd_cleanup(&stream->fd);
        fd_cleanup(&stream->nudge_fd);
    }
    free(streams);
}

// Waits for room in the window and for something to read. False if there will be no more.
static bool await_input(struct stream *stream)
{
    for (;;) {
        bool has_room = stream->blocks_in_flight < WINDOW_BLOCKS;
        struct pollfd watched[] = {{has_room ? stream->fd : -1, POLLIN},
                                   {stream->nudge_fd, POLLIN},
                                   {stream->link->broken_fd, POLLIN}};
        if (!poll(watched, COUNT_OF(watched), has_room && stream->finishing ? 0 : -1) ||
            watched[2].revents || stream->refused)
            return false;
        if (watched[0].revents)
            return true;
        eventfd_read(stream->nudge_fd, &(eventfd_t){0});
    }
}

static void *send_blocks(void *argument)
{
    struct stream *stream = argument;
    SCOPED(buffer) struct buffer block = {0};
    vector_push(&block, (uint8_t)stream->number);
    vector_reserve(&block, BLOCK_BYTES);
    for (int left = FINISHING_BLOCKS; left && await_input(stream); left -= stream->finishing) {
        ssize_t size = read(stream->fd, block.items + 1, BLOCK_BYTES);
        if (size < 0 && errno == EAGAIN)
            continue;
        if (size <= 0)
            break;
        block.count = 1 + (size_t)size;
        stream->blocks_in_flight++;
        link_send(stream->link, MESSAGE_STREAM_DATA, &block);
    }
    // With its reader gone, the writer gets SIGPIPE as it would have without us.
    fd_cleanup(&stream->fd);
    LINK_SEND(stream->link, MESSAGE_STREAM_DATA, stream->number);
    return NULL;
}

// The descriptor is shared with other programs, one of which may have made it non-blocking.
static bool write_block(int fd, const struct buffer *block)
{
    for (size_t done = 0; done < block->count;) {
        ssize_t written = write(fd, block->items + done, block->count - done);
        if (written < 0 && (errno != EAGAIN || poll(&(struct pollfd){fd, POLLOUT}, 1, -1) < 0))
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

static void *deliver_blocks(void *argument)
{
    struct stream *stream = argument;
    for (struct buffer *block; (block = queue_pop(stream->arrived)); free(block)) {
        if (!block->count || !write_block(stream->fd, block))
            fd_cleanup(&stream->fd);
        stream->blocks_in_flight--;
        if (block->count)
            LINK_SEND(stream->link, MESSAGE_STREAM_ACK, stream->number, stream->fd >= 0);
        buffer_cleanup(block);
    }
    return NULL;
}

static struct error *start(struct stream *stream, int fd, void *(*run)(void *))
{
    stream->fd = fd;
    TRY(thread_start(&stream->thread, "sonde-stream", run, stream));
    stream->is_running = true;
    return NULL;
}

struct error *streams_send_from(struct streams *streams, unsigned number, int fd)
{
    streams->items[number].nudge_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return start(&streams->items[number], fd, send_blocks);
}

struct error *streams_deliver_to(struct streams *streams, unsigned number, int fd)
{
    streams->items[number].arrived = queue_create(SIZE_MAX);
    return start(&streams->items[number], fd, deliver_blocks);
}

bool streams_take(struct streams *streams, const struct message *message)
{
    struct cursor in = message_cursor(message);
    uint8_t number = cursor_u8(&in);
    if (in.overrun || number >= STREAM_COUNT)
        return false;
    struct stream *stream = &streams->items[number];
    if (message->type == MESSAGE_STREAM_ACK) {
        if (!cursor_u8(&in))
            stream->refused = true;
        stream->blocks_in_flight--;
        return eventfd_write(stream->nudge_fd, 1) == 0;
    }
    if (!stream->arrived || cursor_left(&in) > BLOCK_BYTES ||
        stream->blocks_in_flight++ > WINDOW_BLOCKS)
        return false;
    struct buffer *block = NEW(struct buffer);
    buffer_append(block, in.at, cursor_left(&in));
    queue_push(stream->arrived, block, 0);
    return true;
}

void streams_finish_sending(struct streams *streams)
{
    for (struct stream *stream = streams->items; stream < streams->items + STREAM_COUNT; stream++) {
        if (stream->arrived || !stream->is_running)
            continue;
        stream->finishing = true;
        eventfd_write(stream->nudge_fd, 1);
        join(stream);
    }
}
