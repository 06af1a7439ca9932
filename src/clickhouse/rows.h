// ClickHouse's RowBinary format: little-endian numbers, and a varint count before each string and
// array. Users' text travels in it, or in hex, and never as a part of the SQL.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/pool.h"
#include "base/text.h"

static inline void row_number(struct buffer *rows, uint64_t number)
{
    buffer_fixed(rows, number, sizeof number);
}

static inline void row_text(struct buffer *rows, const char *text)
{
    buffer_varint(rows, strlen(text));
    buffer_append(rows, text, strlen(text));
}

// It lasts as long as `strings`.
static inline const char *row_read_text(struct cursor *in, struct string_pool *strings)
{
    struct cursor bytes = cursor_slice(in, cursor_varint(in));
    SCOPED(memory)
    char *text =
        string_copy_part(cursor_left(&bytes) ? (const char *)bytes.at : "", cursor_left(&bytes));
    return string_pool_keep(strings, text);
}

// Appends an SQL expression for the text.
static inline void sql_text(struct buffer *sql, const char *text)
{
    SCOPED(memory) char *hex = text_hex(text, strlen(text));
    buffer_format(sql, "unhex('%s')", hex);
}
