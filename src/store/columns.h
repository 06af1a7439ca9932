// Columns that a source encodes as it goes, for writer_emit_columns(). Thousands of events at a
// time cost far less that way than one by one.
#pragma once

#include "base/buffer.h"

enum {
    MAX_COLUMN_ROWS = 16384,
    MIN_DENSE_EVENTS = 2048, // to make a chunk of their own
};

// Varints. All zeros is empty.
struct number_column {
    size_t size;
    uint8_t bytes[MAX_COLUMN_ROWS * VARINT_MAX_BYTES + 64]; // not a multiple of the cache's sets
};

// As varint_write(), but with no branch between one byte and two. It may write one byte more.
static inline uint8_t *number_write(uint8_t *at, uint64_t value)
{
    if (UNLIKELY(value >= 1 << 14))
        return varint_write(at, value);
    unsigned is_long = value >= 0x80;
    uint16_t bytes = (uint16_t)(value + (value & ~UINT64_C(0x7f)) + (is_long << 7));
    memcpy(at, &bytes, sizeof bytes);
    return at + 1 + is_long;
}

static inline void number_column_add(struct number_column *column, uint64_t value, size_t rows)
{
    uint8_t *at = column->bytes + column->size;
    if (value < 0x80 && rows > 1) {
        at = (uint8_t *)memset(at, (int)value, rows) + rows;
    } else {
        while (rows--)
            at = number_write(at, value);
    }
    column->size = (size_t)(at - column->bytes);
}

// What a column of times holds for a time that is not before the last one. The first follows 0.
static inline uint64_t time_step(uint64_t last_ns, uint64_t time_ns)
{
    return (time_ns - last_ns) << 1;
}

// Events of one schema, in time order.
struct event_columns {
    size_t count;
    uint64_t last_ns; // 0 while there are none
    struct number_column time_steps;
    struct number_column threads;
};
