#include "store/chunk.h"

#include <assert.h>
#include <xxhash.h>

#include "base/cursor.h"
#include "base/file.h"
#include "store/block.h"

static const char file_magic[8] = {'\x89', 'S', 'O', 'N', 'D', 'E', '\r', '\n'};
static const char chunk_magic[4] = {'S', 'N', 'C', 'K'};
static const char trailer_magic[8] = {'S', 'O', 'N', 'D', 'E', 'E', 'N', 'D'};

enum {
    COMPRESSION_LEVEL = 3,
    DENSE_LEVEL = -200,
    SEARCH_BYTES = 16384
};

static uint32_t checksum_of(const void *data, size_t size)
{
    return (uint32_t)XXH3_64bits(data, size);
}

void file_header_append(struct buffer *out)
{
    buffer_append(out, file_magic, sizeof file_magic);
    buffer_fixed(out, FORMAT_VERSION, 4);
    buffer_fixed(out, 0, 4);
}

struct error *file_header_check(int fd, uint64_t file_bytes)
{
    if (!file_bytes)
        return error_new("the file is empty");
    uint8_t header[FILE_HEADER_BYTES];
    size_t size = min_u64(file_bytes, sizeof header);
    TRY(fd_read_at(fd, header, size, 0));
    if (memcmp(header, file_magic, min_u64(size, sizeof file_magic)) != 0)
        return error_new("this is not a sonde recording");
    if (size < sizeof header)
        return error_new("the recording was cut inside its header, so it holds nothing");
    struct cursor in = cursor_over(header + sizeof file_magic, 4);
    uint32_t version = cursor_u32(&in);
    if (version > FORMAT_VERSION)
        return error_new("the recording has format version %u, and this sonde reads up to version "
                         "%d; use a newer sonde",
                         version, FORMAT_VERSION);
    return version ? NULL : error_new("the recording's header is damaged");
}

static void header_append(struct buffer *out, const struct chunk *chunk)
{
    size_t start = out->count;
    buffer_append(out, chunk_magic, sizeof chunk_magic);
    buffer_fixed(out, chunk->type, 2);
    buffer_fixed(out, chunk->flags, 2);
    buffer_fixed(out, chunk->epoch, 4);
    buffer_fixed(out, chunk->stream, 4);
    buffer_fixed(out, chunk->stored_bytes, 4);
    buffer_fixed(out, chunk->raw_bytes, 4);
    buffer_fixed(out, chunk->begin_ns, 8);
    buffer_fixed(out, chunk->end_ns, 8);
    buffer_fixed(out, chunk->schemas, 8);
    buffer_fixed(out, chunk->checksum, 4);
    buffer_fixed(out, checksum_of(out->items + start, out->count - start), 4);
}

static bool is_plausible(const struct chunk *chunk)
{
    return chunk->raw_bytes <= MAX_CHUNK_BYTES &&
           chunk->stored_bytes <= ZSTD_COMPRESSBOUND((size_t)MAX_CHUNK_BYTES) &&
           chunk->begin_ns <= chunk->end_ns && chunk->end_ns <= INT64_MAX &&
           chunk->epoch < UINT32_MAX && chunk->stream < UINT32_MAX;
}

static bool header_read(int fd, uint64_t offset, struct chunk *chunk)
{
    uint8_t header[CHUNK_HEADER_BYTES];
    if (error_discard(fd_read_at(fd, header, sizeof header, offset)) ||
        memcmp(header, chunk_magic, sizeof chunk_magic) != 0)
        return false;
    struct cursor in = cursor_over(header, sizeof header);
    cursor_bytes(&in, sizeof chunk_magic);
    chunk->offset = offset;
    chunk->type = cursor_u16(&in);
    chunk->flags = cursor_u16(&in);
    chunk->epoch = cursor_u32(&in);
    chunk->stream = cursor_u32(&in);
    chunk->stored_bytes = cursor_u32(&in);
    chunk->raw_bytes = cursor_u32(&in);
    chunk->begin_ns = cursor_u64(&in);
    chunk->end_ns = cursor_u64(&in);
    chunk->schemas = cursor_u64(&in);
    chunk->checksum = cursor_u32(&in);
    return cursor_u32(&in) == checksum_of(header, sizeof header - 4) && is_plausible(chunk);
}

void chunk_append(struct buffer *out, ZSTD_CCtx *zstd, struct chunk *chunk,
                  const struct buffer *raw)
{
    assert(raw->count <= MAX_CHUNK_BYTES);
    size_t room = ZSTD_compressBound(raw->count);
    SCOPED(memory) void *stored = memory_resize(NULL, room, 1);
    bool is_dense = chunk->flags & CHUNK_DENSE;
    chunk->flags &= ~(uint64_t)CHUNK_DENSE;
    // Noisy times have only short repeats, which are slow to find and save little over entropy
    // coding. The fastest levels leave that out unless they are told otherwise.
    ZSTD_CCtx_reset(zstd, ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel,
                           is_dense ? DENSE_LEVEL : COMPRESSION_LEVEL);
    if (is_dense)
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_experimentalParam5, 1); // literalCompressionMode: on
    size_t size = ZSTD_compress2(zstd, stored, room, raw->items, raw->count);
    assert(!ZSTD_isError(size));
    chunk->raw_bytes = raw->count;
    chunk->stored_bytes = size;
    chunk->checksum = checksum_of(stored, size);
    header_append(out, chunk);
    buffer_append(out, stored, size);
}

enum {
    INDEX_COLUMNS = sizeof(struct chunk) / sizeof(uint64_t)
};

void chunk_append_index(struct buffer *out, ZSTD_CCtx *zstd, const chunk_vector *chunks,
                        uint64_t file_bytes)
{
    SCOPED(buffer) struct buffer raw = {0};
    if (chunks->count <= MAX_INDEXED_CHUNKS)
        block_append_rows(&raw, BLOCK_INDEX, 0, chunks->items, chunks->count, INDEX_COLUMNS);
    chunk_append(out, zstd, &(struct chunk){.type = CHUNK_INDEX}, &raw);
    buffer_fixed(out, file_bytes, 8);
    buffer_append(out, trailer_magic, sizeof trailer_magic);
}

struct error *chunk_read(int fd, ZSTD_DCtx *zstd, const struct chunk *chunk, struct buffer *raw)
{
    SCOPED(memory) void *stored = memory_resize(NULL, chunk->stored_bytes, 1);
    TRY(fd_read_at(fd, stored, chunk->stored_bytes, chunk->offset + CHUNK_HEADER_BYTES));
    if (checksum_of(stored, chunk->stored_bytes) != chunk->checksum)
        return error_new("its checksum is wrong");
    raw->count = 0;
    vector_reserve(raw, chunk->raw_bytes);
    size_t size =
        ZSTD_decompressDCtx(zstd, raw->items, chunk->raw_bytes, stored, chunk->stored_bytes);
    if (ZSTD_isError(size) || size != chunk->raw_bytes)
        return error_new("it does not decompress");
    raw->count = size;
    return NULL;
}

// The offset of the next valid header at or after `from`, or `file_bytes`.
static uint64_t search_header(int fd, uint64_t from, uint64_t file_bytes)
{
    uint8_t window[SEARCH_BYTES];
    while (from + CHUNK_HEADER_BYTES <= file_bytes) {
        size_t size = min_u64(sizeof window, file_bytes - from);
        if (error_discard(fd_read_at(fd, window, size, from)))
            break;
        for (const uint8_t *at = window;
             (at = memmem(at, size - (size_t)(at - window), chunk_magic, sizeof chunk_magic));
             at++) {
            struct chunk chunk;
            if (header_read(fd, from + (size_t)(at - window), &chunk))
                return chunk.offset;
        }
        from += size - (sizeof chunk_magic - 1);
    }
    return file_bytes;
}

uint64_t chunks_scan(int fd, uint64_t file_bytes, chunk_vector *chunks)
{
    uint64_t damaged = 0;
    for (uint64_t offset = FILE_HEADER_BYTES; offset + CHUNK_HEADER_BYTES <= file_bytes;) {
        struct chunk chunk;
        if (!header_read(fd, offset, &chunk)) {
            damaged++;
            offset = search_header(fd, offset + 1, file_bytes);
            continue;
        }
        offset += chunk_total_bytes(&chunk);
        if (offset > file_bytes)
            break;
        if (chunk.type == CHUNK_INDEX)
            return damaged + (offset + FILE_TRAILER_BYTES < file_bytes);
        vector_push(chunks, chunk);
    }
    return damaged;
}

static bool decode_index(const struct buffer *raw, uint64_t index_offset, chunk_vector *chunks)
{
    struct cursor in = cursor_over(raw->items, raw->count);
    struct block block;
    if (!block_next(&in, &block) || block.type != BLOCK_INDEX || block.rows > MAX_INDEXED_CHUNKS)
        return false;
    vector_extend(chunks, block.rows);
    if (!block_read_rows(&block, chunks->items, INDEX_COLUMNS))
        return false;
    uint64_t expected = FILE_HEADER_BYTES;
    VECTOR_EACH(chunk, chunks) {
        if (chunk->offset != expected || !is_plausible(chunk))
            return false;
        expected += chunk_total_bytes(chunk);
    }
    return expected == index_offset;
}

bool chunks_from_index(int fd, ZSTD_DCtx *zstd, uint64_t file_bytes, chunk_vector *chunks)
{
    uint8_t trailer[FILE_TRAILER_BYTES];
    if (file_bytes < FILE_HEADER_BYTES + sizeof trailer ||
        error_discard(fd_read_at(fd, trailer, sizeof trailer, file_bytes - sizeof trailer)) ||
        memcmp(trailer + 8, trailer_magic, sizeof trailer_magic) != 0)
        return false;
    struct cursor in = cursor_over(trailer, 8);
    struct chunk index;
    SCOPED(buffer) struct buffer raw = {0};
    if (!header_read(fd, cursor_u64(&in), &index) || index.type != CHUNK_INDEX ||
        index.offset + chunk_total_bytes(&index) + sizeof trailer != file_bytes ||
        error_discard(chunk_read(fd, zstd, &index, &raw)) ||
        !decode_index(&raw, index.offset, chunks))
        chunks->count = 0;
    return true;
}
