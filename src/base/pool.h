// Interning: equal values get equal, dense ids. One thread at a time. All zeros is an empty pool.
#pragma once

#include "base/vector.h"

struct id_table {
    uint32_t *slots;
    size_t capacity;
};

// Fixed-size records with no padding, a multiple of 8 bytes long. Ids start at 1, and id 0 reads
// as a zeroed record once pool_init() has run. Interning moves the records.
struct pool {
    uint8_t *records;
    size_t record_size;
    uint32_t count; // including id 0
    size_t capacity;
    struct id_table table;
};

void pool_init(struct pool *pool, size_t record_size);
uint32_t pool_intern(struct pool *pool, const void *record);
void pool_cleanup(struct pool *pool);

static inline const void *pool_get(const struct pool *pool, uint32_t id)
{
    return pool->records + (size_t)id * pool->record_size;
}

// C strings. Id 0 is "". Strings never move.
struct string_pool {
    text_vector strings; // strings.items[i] has id i + 1
    struct id_table table;
    string_list blocks;
    char *free_start;
    size_t free_bytes;
};

uint32_t string_pool_intern(struct string_pool *pool, const char *text);
// The pool's own copy of `text`.
const char *string_pool_keep(struct string_pool *pool, const char *text);
void string_pool_cleanup(struct string_pool *pool);

static inline const char *string_pool_get(const struct string_pool *pool, uint32_t id)
{
    return id ? pool->strings.items[id - 1] : "";
}

// One more than the highest id.
static inline uint32_t string_pool_count(const struct string_pool *pool)
{
    return (uint32_t)pool->strings.count + 1;
}
