// The container of a recording: a file header, then checksummed, compressed chunks, then an index
// and a trailer if the writer finished. docs/format.md is the specification.
#pragma once

#include <zstd.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    FORMAT_VERSION = 1,
    FILE_HEADER_BYTES = 16,
    CHUNK_HEADER_BYTES = 56,
    FILE_TRAILER_BYTES = 16,
    MAX_CHUNK_BYTES = 64 << 20,
    MAX_INDEXED_CHUNKS = 500000,
};

enum chunk_type {
    CHUNK_INFO = 1,
    CHUNK_DEFINITIONS = 2,
    CHUNK_NAMES = 3,
    CHUNK_EVENTS = 4,
    CHUNK_INDEX = 5,
};

enum chunk_flag {
    CHUNK_CHECKPOINT = 1, // the stream restates its live state from the start of this chunk
    CHUNK_DENSE = 2,      // never stored: asks for compression in haste
};

// Every member is 64 bits wide because the index stores them as columns, in this order.
struct chunk {
    uint64_t offset; // of the header in the file
    uint64_t type;
    uint64_t flags;
    uint64_t epoch; // 0 for chunks about the whole file
    uint64_t stream;
    uint64_t stored_bytes;
    uint64_t raw_bytes;
    uint64_t begin_ns;
    uint64_t end_ns;
    uint64_t schemas; // see schema_bit()
    uint64_t checksum;
};

typedef VECTOR(struct chunk) chunk_vector;

static inline uint64_t schema_bit(uint64_t schema_id)
{
    return BIT(min_u64(schema_id, 63));
}

static inline uint64_t chunk_total_bytes(const struct chunk *chunk)
{
    return CHUNK_HEADER_BYTES + chunk->stored_bytes;
}

void file_header_append(struct buffer *out);
MUST_USE struct error *file_header_check(int fd, uint64_t file_bytes);

// Compresses `raw` and appends the whole chunk, filling in its sizes and checksum.
void chunk_append(struct buffer *out, ZSTD_CCtx *zstd, struct chunk *chunk,
                  const struct buffer *raw);
// Appends the index chunk and the trailer of a file that is `file_bytes` long so far. With no
// chunks, or too many, the index is left empty and readers scan.
void chunk_append_index(struct buffer *out, ZSTD_CCtx *zstd, const chunk_vector *chunks,
                        uint64_t file_bytes);
// Replaces `raw` with the chunk's verified contents.
MUST_USE struct error *chunk_read(int fd, ZSTD_DCtx *zstd, const struct chunk *chunk,
                                  struct buffer *raw);

// Finds every whole chunk by its header, stepping over damage. Returns how many stretches it
// stepped over. An unfinished last chunk is not damage.
uint64_t chunks_scan(int fd, uint64_t file_bytes, chunk_vector *chunks);
// Returns whether the file has its trailer. `chunks` stays empty if there is no usable index.
bool chunks_from_index(int fd, ZSTD_DCtx *zstd, uint64_t file_bytes, chunk_vector *chunks);
