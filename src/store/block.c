#include "store/block.h"

#include <assert.h>

enum encoding {
    ENCODING_PLAIN = 0,
    ENCODING_DELTA = 1,
    ENCODING_TEXT = 2,
    ENCODING_CONSTANT = 3,
};

enum {
    JUDGED_ROWS = 512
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
    return value < 0x80 ? 1 : (size_t)(70 - __builtin_clzll(value)) / 7;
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

struct column_sizes {
    bool delta; // is smaller
    bool is_tiny;
};

// Judges a long column by some of its rows. The step is odd, so as not to fall in with a cycle.
static struct column_sizes judge_column(const uint64_t *values, size_t rows, size_t stride)
{
    size_t plain_size = 0;
    size_t delta_size = 0;
    size_t judged = 0;
    for (size_t row = 0; row < rows; row += rows / JUDGED_ROWS | 1, judged++) {
        uint64_t value = values[row * stride];
        plain_size += varint_size(value);
        delta_size += varint_size(zigzag(value - (row ? values[(row - 1) * stride] : 0)));
    }
    return (struct column_sizes){delta_size < plain_size,
                                 min_u64(delta_size, plain_size) <= judged + judged / 16};
}

// Lengths are mixed at random, so up to four bytes this does not branch between them.
static inline uint8_t *write_number(uint8_t *at, uint64_t value)
{
    if (UNLIKELY(value >= 1 << 28))
        return varint_write(at, value);
    int extra = (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21);
    uint32_t bytes = (uint32_t)((value & 0x3fff) | (value >> 14) << 16);
    bytes = (bytes & 0x007f007f) | (bytes & 0x3f803f80) << 1 | 0x00808080U >> (24 - 8 * extra);
    memcpy(at, &bytes, sizeof bytes);
    return at + 1 + extra;
}

void block_append_numbers(struct buffer *out, const uint64_t *values, size_t rows, size_t stride)
{
    struct column_sizes sizes = judge_column(values, rows, stride);
    bool delta = sizes.delta;
    buffer_varint(out, delta ? ENCODING_DELTA : ENCODING_PLAIN);
    vector_reserve(out, (rows + 1) * VARINT_MAX_BYTES);
    uint8_t *start = out->items + out->count + VARINT_MAX_BYTES;
    uint8_t *at = start;
    uint64_t previous = 0;
    // Where nearly all take one byte, a branch is faster.
    for (size_t row = 0; row < rows; previous = values[row++ * stride]) {
        uint64_t value = delta ? zigzag(values[row * stride] - previous) : values[row * stride];
        at = sizes.is_tiny ? varint_write(at, value) : write_number(at, value);
    }
    size_t size = (size_t)(at - start);
    uint8_t *place = varint_write(out->items + out->count, size);
    memmove(place, start, size);
    out->count = (size_t)(place - out->items) + size;
}

void block_append_constant(struct buffer *out, uint64_t value)
{
    buffer_varint(out, ENCODING_CONSTANT);
    buffer_varint(out, varint_size(value));
    buffer_varint(out, value);
}

void block_append_varints(struct buffer *out, const void *varints, size_t size,
                          bool are_differences)
{
    buffer_varint(out, are_differences ? ENCODING_DELTA : ENCODING_PLAIN);
    buffer_varint(out, size);
    buffer_append(out, varints, size);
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

// The reverse of write_number().
static inline uint64_t read_number(struct cursor *in)
{
    uint32_t bytes = UINT32_MAX;
    if (LIKELY(in->end - in->at >= (ptrdiff_t)sizeof bytes))
        memcpy(&bytes, in->at, sizeof bytes);
    uint32_t ends = ~bytes & 0x80808080;
    if (UNLIKELY(!ends))
        return cursor_varint(in);
    in->at += __builtin_ctz(ends) / 8 + 1;
    bytes &= ends ^ (ends - 1);
    bytes = (bytes & 0x007f007f) | (bytes & 0x7f007f00) >> 1;
    return (bytes & 0x3fff) | (bytes >> 16) << 14;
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
    if (encoding == ENCODING_PLAIN && cursor_left(&in) == rows) {
        uint8_t all = 0;
        for (size_t row = 0; row < rows; row++)
            all |= (uint8_t)(values[row * stride] = in.at[row]);
        return all < 0x80;
    }
    if (encoding == ENCODING_PLAIN) {
        for (size_t row = 0; row < rows; row++)
            values[row * stride] = read_number(&in);
    } else if (encoding == ENCODING_DELTA) {
        uint64_t value = 0;
        for (size_t row = 0; row < rows; row++) {
            value += unzigzag(in.at < in.end && *in.at < 0x80 ? *in.at++ : cursor_varint(&in));
            values[row * stride] = value;
        }
    } else if (encoding == ENCODING_CONSTANT) {
        uint64_t value = cursor_varint(&in);
        for (size_t row = 0; row < rows; row++)
            values[row * stride] = value;
    } else {
        return false;
    }
    return !in.overrun && !cursor_left(&in);
}

bool block_read_varints(struct block *block, struct cursor *varints)
{
    uint64_t encoding = ENCODING_TEXT;
    if (block->columns_left)
        *varints = take_column(block, &encoding);
    return encoding == ENCODING_PLAIN;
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
