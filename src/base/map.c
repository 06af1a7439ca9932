#include "base/map.h"

#include <assert.h>

static size_t home_of(const struct map *map, uint64_t key_plus_one)
{
    return hash_u64(key_plus_one) & (map->capacity - 1);
}

// The entry that holds the key, or the free one where it belongs.
static struct map_entry *probe(const struct map *map, uint64_t key_plus_one)
{
    size_t slot = home_of(map, key_plus_one);
    while (map->entries[slot].key_plus_one && map->entries[slot].key_plus_one != key_plus_one)
        slot = (slot + 1) & (map->capacity - 1);
    return &map->entries[slot];
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = max_u64(16, old.capacity * 2);
    map->entries = NEW_ARRAY(struct map_entry, map->capacity);
    MAP_EACH(entry, &old)
        *probe(map, entry->key_plus_one) = *entry;
    free(old.entries);
}

union map_value *map_find(const struct map *map, uint64_t key)
{
    if (!map->count)
        return NULL;
    struct map_entry *entry = probe(map, key + 1);
    return entry->key_plus_one ? &entry->value : NULL;
}

void *map_pointer(const struct map *map, uint64_t key)
{
    const union map_value *value = map_find(map, key);
    return value ? value->pointer : NULL;
}

union map_value *map_put(struct map *map, uint64_t key)
{
    assert(key != UINT64_MAX);
    if ((map->count + 1) * 4 > map->capacity * 3)
        grow(map);
    struct map_entry *entry = probe(map, key + 1);
    if (!entry->key_plus_one) {
        entry->key_plus_one = key + 1;
        map->count++;
    }
    return &entry->value;
}

void map_remove(struct map *map, uint64_t key)
{
    if (!map_find(map, key))
        return;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(probe(map, key + 1) - map->entries);
    // Entries behind the hole move into it unless that would put them before their home slot.
    for (size_t slot = (hole + 1) & mask; map->entries[slot].key_plus_one;
         slot = (slot + 1) & mask) {
        size_t home = home_of(map, map->entries[slot].key_plus_one);
        if (((slot - home) & mask) >= ((slot - hole) & mask)) {
            map->entries[hole] = map->entries[slot];
            hole = slot;
        }
    }
    map->entries[hole] = (struct map_entry){0};
    map->count--;
}

void map_cleanup(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}
