#include "store/block.h"

#include <assert.h>

enum encoding {
    ENCODING_PLAIN = 0,
    ENCODING_DELTA = 1,
    ENCODING_TEXT = 2
};

static uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ (0 - (difference >> 63));
}

static uint64_t unzigzag(uint64_t code)
{
    return code >> 1 ^ (0 - (code & 1));
}

static size_t varint_size(uint64_t value)
{
    return (size_t)(70 - __builtin_clzll(value | 1)) / 7;
}

void block_append_head(struct buffer *out, enum block_type type, uint64_t key, size_t rows,
                       size_t columns)
{
    assert(rows <= MAX_BLOCK_ROWS);
    buffer_varint(out, type);
    buffer_varint(out, key);
    buffer_varint(out, rows);
    buffer_varint(out, columns);
}

void block_append_numbers(struct buffer *out, const uint64_t *values, size_t rows, size_t stride)
{
    size_t plain_size = 0;
    size_t delta_size = 0;
    uint64_t previous = 0;
    for (size_t row = 0; row < rows; row++) {
        uint64_t value = values[row * stride];
        plain_size += varint_size(value);
        delta_size += varint_size(zigzag(value - previous));
        previous = value;
    }
    bool delta = delta_size < plain_size;
    size_t size = delta ? delta_size : plain_size;
    buffer_varint(out, delta ? ENCODING_DELTA : ENCODING_PLAIN);
    buffer_varint(out, size);
    vector_reserve(out, size);
    uint8_t *at = out->items + out->count;
    previous = 0;
    for (size_t row = 0; row < rows; row++) {
        uint64_t value = values[row * stride];
        at = varint_write(at, delta ? zigzag(value - previous) : value);
        previous = value;
    }
    out->count += size;
}

void block_append_texts(struct buffer *out, const char *const *texts, size_t rows, size_t stride)
{
    size_t size = 0;
    for (size_t row = 0; row < rows; row++)
        size += strnlen(texts[row * stride], MAX_TEXT_BYTES) + 1;
    buffer_varint(out, ENCODING_TEXT);
    buffer_varint(out, size);
    for (size_t row = 0; row < rows; row++) {
        buffer_append(out, texts[row * stride], strnlen(texts[row * stride], MAX_TEXT_BYTES));
        vector_push(out, 0);
    }
}

void block_append_rows(struct buffer *out, enum block_type type, uint64_t key, const void *records,
                       size_t rows, size_t columns)
{
    if (!rows)
        return;
    block_append_head(out, type, key, rows, columns);
    for (size_t column = 0; column < columns; column++)
        block_append_numbers(out, (const uint64_t *)records + column, rows, columns);
}

bool block_next(struct cursor *in, struct block *block)
{
    if (!cursor_left(in))
        return false;
    block->type = cursor_varint(in);
    block->key = cursor_varint(in);
    block->rows = cursor_varint(in);
    block->columns_left = cursor_varint(in);
    const uint8_t *start = in->at;
    for (uint64_t column = 0; column < block->columns_left && !in->overrun; column++) {
        cursor_varint(in);
        cursor_bytes(in, cursor_varint(in));
    }
    block->columns = cursor_over(start, (size_t)(in->at - start));
    // Every row takes at least a byte, which keeps a decoder's work in proportion to its input.
    if (block->rows > MAX_BLOCK_ROWS || block->rows > cursor_left(&block->columns))
        cursor_fail(in);
    return !in->overrun;
}

static struct cursor take_column(struct block *block, uint64_t *encoding)
{
    block->columns_left--;
    *encoding = cursor_varint(&block->columns);
    return cursor_slice(&block->columns, cursor_varint(&block->columns));
}

void block_skip_column(struct block *block)
{
    uint64_t encoding;
    if (block->columns_left)
        take_column(block, &encoding);
}

bool block_read_numbers(struct block *block, uint64_t *values, size_t stride)
{
    size_t rows = block->rows;
    if (!block->columns_left) {
        for (size_t row = 0; row < rows; row++)
            values[row * stride] = 0;
        return true;
    }
    uint64_t encoding;
    struct cursor in = take_column(block, &encoding);
    if (encoding == ENCODING_PLAIN) {
        for (size_t row = 0; row < rows; row++)
            values[row * stride] = cursor_varint(&in);
    } else if (encoding == ENCODING_DELTA) {
        uint64_t value = 0;
        for (size_t row = 0; row < rows; row++) {
            value += unzigzag(cursor_varint(&in));
            values[row * stride] = value;
        }
    } else {
        return false;
    }
    return !in.overrun && !cursor_left(&in);
}

bool block_read_texts(struct block *block, text_vector *texts)
{
    texts->count = 0;
    if (!block->columns_left)
        return false;
    uint64_t encoding;
    struct cursor in = take_column(block, &encoding);
    for (size_t row = 0; row < block->rows; row++)
        vector_push(texts, cursor_string(&in));
    return encoding == ENCODING_TEXT && !in.overrun && !cursor_left(&in);
}

bool block_read_rows(struct block *block, void *records, size_t columns)
{
    for (size_t column = 0; column < columns; column++) {
        if (!block_read_numbers(block, (uint64_t *)records + column, columns))
            return false;
    }
    return true;
}
