#include "base/pool.h"

#include <assert.h>
#include <xxhash.h>

#include "base/map.h"

enum {
    STRING_BLOCK_BYTES = 32768
};

static bool table_is_full(const struct id_table *table, size_t count)
{
    return count * 2 >= table->capacity;
}

static void table_reset(struct id_table *table)
{
    free(table->slots);
    table->capacity = max_u64(64, table->capacity * 2);
    table->slots = NEW_ARRAY(uint32_t, table->capacity);
}

static void table_insert(struct id_table *table, uint64_t hash, uint32_t id)
{
    size_t mask = table->capacity - 1;
    size_t slot = hash & mask;
    while (table->slots[slot])
        slot = (slot + 1) & mask;
    table->slots[slot] = id;
}

static uint64_t word_at(const void *record, size_t offset)
{
    uint64_t word;
    memcpy(&word, (const char *)record + offset, sizeof word);
    return word;
}

static uint64_t record_hash(const void *record, size_t size)
{
    uint64_t hash = 0;
    for (size_t offset = 0; offset < size; offset += 8)
        hash = hash_u64(hash ^ word_at(record, offset));
    return hash;
}

static bool record_equals(const void *left, const void *right, size_t size)
{
    for (size_t offset = 0; offset < size; offset += 8) {
        if (word_at(left, offset) != word_at(right, offset))
            return false;
    }
    return true;
}

void pool_init(struct pool *pool, size_t record_size)
{
    assert(record_size % 8 == 0);
    *pool = (struct pool){
        .records = memory_zeroed(1, record_size),
        .record_size = record_size,
        .count = 1,
        .capacity = 1,
    };
}

uint32_t pool_intern(struct pool *pool, const void *record)
{
    size_t size = pool->record_size;
    struct id_table *table = &pool->table;
    if (table_is_full(table, pool->count)) {
        table_reset(table);
        for (uint32_t id = 1; id < pool->count; id++)
            table_insert(table, record_hash(pool_get(pool, id), size), id);
    }
    size_t mask = table->capacity - 1;
    size_t slot = record_hash(record, size) & mask;
    for (; table->slots[slot]; slot = (slot + 1) & mask) {
        if (record_equals(pool_get(pool, table->slots[slot]), record, size))
            return table->slots[slot];
    }
    if (pool->count == pool->capacity)
        pool->records = vector_grow(pool->records, &pool->capacity, pool->count + 1, size);
    memcpy(pool->records + (size_t)pool->count * size, record, size);
    table->slots[slot] = pool->count;
    return pool->count++;
}

void pool_cleanup(struct pool *pool)
{
    free(pool->records);
    free(pool->table.slots);
    *pool = (struct pool){0};
}

static const char *store_string(struct string_pool *pool, const char *text, size_t size)
{
    if (size > pool->free_bytes) {
        pool->free_bytes = max_u64(size, STRING_BLOCK_BYTES);
        pool->free_start = memory_resize(NULL, pool->free_bytes, 1);
        vector_push(&pool->blocks, pool->free_start);
    }
    char *copy = memcpy(pool->free_start, text, size);
    pool->free_start += size;
    pool->free_bytes -= size;
    return copy;
}

uint32_t string_pool_intern(struct string_pool *pool, const char *text)
{
    if (!*text)
        return 0;
    struct id_table *table = &pool->table;
    if (table_is_full(table, pool->strings.count)) {
        table_reset(table);
        for (uint32_t id = 1; id <= pool->strings.count; id++) {
            const char *known = string_pool_get(pool, id);
            table_insert(table, XXH3_64bits(known, strlen(known)), id);
        }
    }
    size_t length = strlen(text);
    size_t mask = table->capacity - 1;
    size_t slot = XXH3_64bits(text, length) & mask;
    for (; table->slots[slot]; slot = (slot + 1) & mask) {
        if (strcmp(string_pool_get(pool, table->slots[slot]), text) == 0)
            return table->slots[slot];
    }
    vector_push(&pool->strings, store_string(pool, text, length + 1));
    table->slots[slot] = (uint32_t)pool->strings.count;
    return table->slots[slot];
}

const char *string_pool_keep(struct string_pool *pool, const char *text)
{
    return string_pool_get(pool, string_pool_intern(pool, text));
}

void string_pool_cleanup(struct string_pool *pool)
{
    vector_free(&pool->strings);
    free(pool->table.slots);
    string_list_cleanup(&pool->blocks);
    *pool = (struct string_pool){0};
}
