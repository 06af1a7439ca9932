// Growable bytes for building binary output or text. All zeros is an empty buffer.
#pragma once

#include "base/vector.h"

struct buffer {
    uint8_t *items;
    size_t count;
    size_t capacity;
};

enum {
    VARINT_MAX_BYTES = 10
};

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
// The low `size` bytes of `value`, little-endian.
void buffer_fixed(struct buffer *buffer, uint64_t value, size_t size);
// Unsigned LEB128.
void buffer_varint(struct buffer *buffer, uint64_t value);
// The contents as a C string, valid until the buffer changes.
char *buffer_text(struct buffer *buffer);

// Writes unsigned LEB128 into room that the caller reserved; returns the end.
static inline uint8_t *varint_write(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline void buffer_cleanup(struct buffer *buffer)
{
    vector_free(buffer);
}
