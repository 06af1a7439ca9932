// Messages over a pair of descriptors: a type byte, a 32-bit size, and that many bytes.
// Any thread may send, and one may receive. Limit: a message holds 65 MiB.
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/cursor.h"
#include "remote/protocol.h"

struct link {
    int in;
    int out;
    int broken_fd;        // readable once the link is broken
    uint64_t patience_ns; // with nothing moving for this long, it breaks; 0 is never
    pthread_mutex_t sending;
};

struct message {
    enum message_type type;
    struct buffer bytes;
};

// Takes both descriptors, which may be the same one.
void link_init(struct link *link, int in, int out, uint64_t patience_ns);
void link_cleanup(struct link *link);

// From now on nothing is sent or received, and whatever waits for that returns.
void link_break(struct link *link);
// Bare bytes, for before there are messages.
bool link_write(struct link *link, const void *data, size_t size);
MUST_USE struct error *link_read(struct link *link, uint8_t *data, size_t size);

// A failure need not be handled: whoever receives finds out too.
bool link_send(struct link *link, enum message_type type, const struct buffer *bytes);
bool link_send_numbers(struct link *link, enum message_type type, const uint64_t *numbers,
                       size_t count);
#define LINK_SEND(link, type, ...)                                 \
    link_send_numbers(link, type, (const uint64_t[]){__VA_ARGS__}, \
                      sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

// Replaces `message`. A failure breaks the link.
MUST_USE struct error *link_receive(struct link *link, struct message *message);

static inline struct cursor message_cursor(const struct message *message)
{
    return cursor_over(message->bytes.items, message->bytes.count);
}

static inline void message_cleanup(struct message *message)
{
    buffer_cleanup(&message->bytes);
}

void message_add_text(struct buffer *bytes, const char *text);
// Compresses. This must be the last part of a message.
void message_add_packed(struct buffer *bytes, const void *data, size_t size);
// Replaces `data`. False if it is malformed, or would be over `limit` bytes.
bool message_unpack(struct cursor *in, size_t limit, struct buffer *data);
