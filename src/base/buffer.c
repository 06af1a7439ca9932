#include "base/buffer.h"

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (!size)
        return;
    vector_reserve(buffer, size);
    memcpy(buffer->items + buffer->count, data, size);
    buffer->count += size;
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    char *text = FORMAT_ARGUMENTS(format);
    buffer_append_text(buffer, text);
    free(text);
}

void buffer_fixed(struct buffer *buffer, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        vector_push(buffer, (uint8_t)(value >> (8 * i)));
}

void buffer_varint(struct buffer *buffer, uint64_t value)
{
    vector_reserve(buffer, VARINT_MAX_BYTES);
    buffer->count = (size_t)(varint_write(buffer->items + buffer->count, value) - buffer->items);
}

char *buffer_text(struct buffer *buffer)
{
    vector_reserve(buffer, 1);
    buffer->items[buffer->count] = 0;
    return (char *)buffer->items;
}
