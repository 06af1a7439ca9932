// The contents of every chunk are blocks: small tables stored column by column, so that like
// values lie together. Readers skip unknown blocks and extra columns; a missing column reads as 0.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum block_type {
    BLOCK_INFO = 1,
    BLOCK_STRINGS = 2,
    BLOCK_SCHEMA = 3,
    BLOCK_MODULES = 4,
    BLOCK_THREADS = 5,
    BLOCK_FRAMES = 6,
    BLOCK_STACKS = 7,
    BLOCK_LOCATIONS = 8,
    BLOCK_EVENTS = 9,
    BLOCK_FIELDS = 10,
    BLOCK_INDEX = 11,
    BLOCK_ORDER = 12,
};

enum {
    MAX_BLOCK_ROWS = 1 << 20,
    MAX_TEXT_BYTES = 1 << 20, // longer strings are cut when written
};

// Starts a block. Exactly `columns` columns of `rows` values each must follow.
void block_append_head(struct buffer *out, enum block_type type, uint64_t key, size_t rows,
                       size_t columns);
// Values are `stride` apart. Stores them plain or as differences, whichever is shorter.
void block_append_numbers(struct buffer *out, const uint64_t *values, size_t rows, size_t stride);
// A column that is encoded already: of plain values, or of zigzagged differences.
void block_append_varints(struct buffer *out, const void *varints, size_t size,
                          bool are_differences);
void block_append_constant(struct buffer *out, uint64_t value);
void block_append_texts(struct buffer *out, const char *const *texts, size_t rows, size_t stride);
// A whole block from `rows` records of `columns` uint64_t each.
void block_append_rows(struct buffer *out, enum block_type type, uint64_t key, const void *records,
                       size_t rows, size_t columns);

struct block {
    uint64_t type;
    uint64_t key; // what it means depends on the type; often the id of the first row
    size_t rows;
    uint64_t columns_left;
    struct cursor columns;
};

// False at the end of the input, or, with `in` overrun, if the block is malformed.
bool block_next(struct cursor *in, struct block *block);

// Each of these takes the block's next column, and returns false if that is malformed.
bool block_read_numbers(struct block *block, uint64_t *values, size_t stride);
// The column as it is stored, if that is as plain varints.
bool block_read_varints(struct block *block, struct cursor *varints);
// Replaces `texts` with pointers into the input.
bool block_read_texts(struct block *block, text_vector *texts);
void block_skip_column(struct block *block);
// Fills records of `columns` uint64_t each.
bool block_read_rows(struct block *block, void *records, size_t columns);
