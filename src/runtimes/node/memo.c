#include "runtimes/node/memo.h"

enum {
    MAX_KEPT_OBJECTS = 1 << 17,
    MAX_KEPT_ARRAY_BYTES = 32 << 20,
};

static void free_blocks(struct map *map)
{
    MAP_EACH(entry, map)
        free(entry->value.pointer);
    map_cleanup(map);
}

void v8_memo_cleanup(struct v8_memo *memo)
{
    MAP_EACH(entry, &memo->arrays)
        buffer_cleanup(entry->value.pointer);
    free_blocks(&memo->arrays);
    free_blocks(&memo->objects);
    free_blocks(&memo->functions);
    map_cleanup(&memo->owners);
    map_cleanup(&memo->bytecodes);
    map_cleanup(&memo->pages);
    vector_free(&memo->extents);
    memo->array_bytes = 0;
}

bool v8_memo_is_full(const struct v8_memo *memo)
{
    return memo->objects.count + memo->functions.count > MAX_KEPT_OBJECTS ||
           memo->array_bytes > MAX_KEPT_ARRAY_BYTES;
}

const struct v8_object *v8_memo_object(struct v8_memo *memo, struct v8_objects *objects,
                                       v8_value value)
{
    static const struct v8_object none = {V8_NO_TYPE};
    if (!v8_is_object(value))
        return &none;
    const struct v8_object *known = map_pointer(&memo->objects, value);
    if (known)
        return known;
    struct v8_object object = v8_object_read(objects, value);
    if (object.type == V8_NO_TYPE)
        return &none;
    return map_put(&memo->objects, value)->pointer = memory_copy(&object, sizeof object);
}

struct cursor v8_memo_bytes(struct v8_memo *memo, const struct v8_objects *objects, v8_value array,
                            size_t header)
{
    if (!v8_is_object(array))
        return cursor_over(NULL, 0);
    struct buffer *bytes = map_pointer(&memo->arrays, array);
    if (!bytes) {
        bytes = map_put(&memo->arrays, array)->pointer = NEW(struct buffer);
        v8_read_bytes(objects, array, header, bytes);
        memo->array_bytes += bytes->capacity;
    }
    return cursor_over(bytes->items, bytes->count);
}

struct v8_code_extent v8_memo_find_extent(const struct v8_memo *memo, uint64_t address)
{
    size_t rank = vector_rank(&memo->extents, address);
    return rank && address < memo->extents.items[rank - 1].end ? memo->extents.items[rank - 1]
                                                               : (struct v8_code_extent){0};
}

void v8_memo_add_extent(struct v8_memo *memo, struct v8_code_extent extent)
{
    size_t rank = vector_rank(&memo->extents, extent.start);
    vector_reserve(&memo->extents, 1);
    struct v8_code_extent *place = memo->extents.items + rank;
    memmove(place + 1, place, (memo->extents.count++ - rank) * sizeof *place);
    *place = extent;
}
