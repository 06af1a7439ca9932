// A hash map from 64-bit keys to a number or a pointer. All zeros is an empty map.
// Any key but UINT64_MAX is allowed. Pointers to values last until the next put or remove.
#pragma once

#include "base/memory.h"

union map_value {
    uint64_t number;
    void *pointer;
};

struct map_entry {
    uint64_t key_plus_one; // 0 marks a free slot
    union map_value value;
};

struct map {
    struct map_entry *entries;
    size_t capacity;
    size_t count;
};

static inline uint64_t hash_u64(uint64_t key)
{
    key *= UINT64_C(0x9e3779b97f4a7c15);
    key ^= key >> 32;
    key *= UINT64_C(0xd6e8feb86659fd93);
    return key ^ (key >> 32);
}

static inline uint64_t key_pair(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

// NULL if absent.
union map_value *map_find(const struct map *map, uint64_t key);
// The pointer stored under `key`, or NULL.
void *map_pointer(const struct map *map, uint64_t key);
// Finds the value, or adds a zero one.
NEVER_NULL union map_value *map_put(struct map *map, uint64_t key);
void map_remove(struct map *map, uint64_t key);
// Leaves an empty, usable map.
void map_cleanup(struct map *map);

static inline uint64_t map_entry_key(const struct map_entry *entry)
{
    return entry->key_plus_one - 1;
}

static inline struct map_entry *map_next(const struct map *map, const struct map_entry *after)
{
    for (size_t i = after ? (size_t)(after - map->entries) + 1 : 0; i < map->capacity; i++) {
        if (map->entries[i].key_plus_one)
            return &map->entries[i];
    }
    return NULL;
}

// The loop's body must not put or remove.
#define MAP_EACH(entry, map) \
    for (struct map_entry(*(entry)) = map_next(map, NULL); (entry); (entry) = map_next(map, entry))
