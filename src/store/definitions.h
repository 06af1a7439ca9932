// Definition chunks, in both directions: the strings, schemas, modules, threads, frames and stacks
// of one epoch. Ids in a file count from 1 in each epoch; a reader maps them into its own catalog.
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "model/event.h"
#include "store/block.h"

enum {
    MAX_SCHEMAS = 4096
};

// How many of each have been written. All zeros at the start of an epoch.
struct definition_counts {
    size_t strings;
    size_t schemas;
    size_t modules;
    size_t threads;
    size_t frames;
    size_t stacks;
};

// A schema's id is its index.
typedef VECTOR(const struct schema *) schema_vector;

// Appends a chunk's worth of what is not yet written. Call it until it appends nothing.
void definitions_encode(struct buffer *out, struct definition_counts *written,
                        const struct catalog *catalog, const schema_vector *schemas);

// Appends a block of the pool's strings past `*written`, up to a few megabytes. Returns whether
// that was all of them.
bool strings_encode(struct buffer *out, const struct string_pool *pool, size_t *written);

// A schema as a file has it, matched by name with the one that readers see.
struct stored_schema {
    const struct schema *schema;
    size_t column_count;
    int16_t *slots; // for each stored column, its place among the event's values; -1 to skip it
};

// Owns the schemas that readers see, and shares equal ones between epochs. All zeros is empty.
struct schema_set {
    VECTOR(struct schema *) schemas;
};

void schema_set_cleanup(struct schema_set *set);

// For each kind of definition, the catalog's id by the file's id.
struct epoch_ids {
    u32_vector strings;
    u32_vector modules;
    u32_vector threads;
    u32_vector frames;
    u32_vector stacks;
    u32_vector name_strings; // name chunks have strings of their own
    VECTOR(struct stored_schema) schemas;
};

void epoch_ids_init(struct epoch_ids *ids);
void epoch_ids_cleanup(struct epoch_ids *ids);

// Replaces a file's id with the catalog's. False if it is not defined.
static inline bool id_translate(const u32_vector *ids, uint64_t *id)
{
    if (UNLIKELY(*id >= ids->count))
        return false;
    *id = ids->items[*id];
    return true;
}

MUST_USE struct error *definitions_decode(struct cursor in, struct epoch_ids *ids,
                                          struct catalog *catalog, struct schema_set *schemas);
bool strings_decode(struct block *block, u32_vector *ids, struct catalog *catalog);
