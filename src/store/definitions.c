#include "store/definitions.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    ROWS_PER_BLOCK = 1 << 17,
    STRING_BYTES_PER_BLOCK = 4 << 20
};

// How one pool of the catalog becomes rows, and back.
struct record_codec {
    enum block_type type;
    size_t columns;
    size_t pool_offset;    // in struct catalog
    size_t written_offset; // in struct definition_counts
    size_t ids_offset;     // in struct epoch_ids
    void (*encode)(const void *record, uint64_t id, uint64_t *row);
    // Returns the catalog's id, or 0 if the row refers to something undefined.
    uint32_t (*decode)(uint64_t *row, const struct epoch_ids *ids, struct catalog *catalog);
};

static void encode_module(const void *record, uint64_t id, uint64_t *row)
{
    const struct module *module = record;
    row[0] = module->path;
    row[1] = module->identity;
}

static uint32_t decode_module(uint64_t *row, const struct epoch_ids *ids, struct catalog *catalog)
{
    if (!id_translate(&ids->strings, &row[0]) || !id_translate(&ids->strings, &row[1]))
        return 0;
    return pool_intern(&catalog->modules, &(struct module){(string_id)row[0], (string_id)row[1]});
}

static void encode_thread(const void *record, uint64_t id, uint64_t *row)
{
    const struct thread *thread = record;
    row[0] = thread->pid;
    row[1] = thread->tid;
    row[2] = thread->generation;
    row[3] = thread->comm;
}

static uint32_t decode_thread(uint64_t *row, const struct epoch_ids *ids, struct catalog *catalog)
{
    if (!id_translate(&ids->strings, &row[3]))
        return 0;
    return catalog_intern_thread(catalog, (struct thread){(uint32_t)row[0], (uint32_t)row[1],
                                                          (uint32_t)row[2], (string_id)row[3]});
}

static void encode_frame(const void *record, uint64_t id, uint64_t *row)
{
    const struct frame *frame = record;
    row[0] = frame->kind;
    row[1] = frame->module;
    row[2] = frame->offset;
    row[3] = frame->generation;
    row[4] = frame->name;
    row[5] = frame->file;
    row[6] = frame->flags;
}

static uint32_t decode_frame(uint64_t *row, const struct epoch_ids *ids, struct catalog *catalog)
{
    if (!id_translate(&ids->modules, &row[1]) || !id_translate(&ids->strings, &row[4]) ||
        !id_translate(&ids->strings, &row[5]))
        return 0;
    return catalog_intern_frame(catalog, (struct frame){.kind = (uint32_t)row[0],
                                                        .module = (module_id)row[1],
                                                        .offset = row[2],
                                                        .generation = (uint32_t)row[3],
                                                        .name = (string_id)row[4],
                                                        .file = (string_id)row[5],
                                                        .flags = (uint32_t)row[6]});
}

// A new stack is mostly a run of nodes that each hang off the one before, so the distance to the
// parent is mostly 1.
static void encode_stack(const void *record, uint64_t id, uint64_t *row)
{
    const struct stack_node *node = record;
    row[0] = id - node->parent;
    row[1] = node->frame;
}

static uint32_t decode_stack(uint64_t *row, const struct epoch_ids *ids, struct catalog *catalog)
{
    uint64_t parent = ids->stacks.count - row[0];
    if (!id_translate(&ids->stacks, &parent) || !id_translate(&ids->frames, &row[1]))
        return 0;
    return catalog_intern_stack(catalog, (stack_id)parent, (frame_id)row[1]);
}

#define CODEC(type, columns, member, noun)                                                  \
    {                                                                                       \
        type, columns, offsetof(struct catalog, member),                                    \
            offsetof(struct definition_counts, member), offsetof(struct epoch_ids, member), \
            encode_##noun, decode_##noun                                                    \
    }

// Each refers only to those above it.
static const struct record_codec codecs[] = {
    CODEC(BLOCK_MODULES, 2, modules, module),
    CODEC(BLOCK_THREADS, 4, threads, thread),
    CODEC(BLOCK_FRAMES, 7, frames, frame),
    CODEC(BLOCK_STACKS, 2, stacks, stack),
};

bool strings_encode(struct buffer *out, const struct string_pool *pool, size_t *written)
{
    size_t rows = 0;
    for (size_t bytes = 0; *written + rows < pool->strings.count && rows < ROWS_PER_BLOCK &&
                           bytes < STRING_BYTES_PER_BLOCK;
         rows++)
        bytes += strlen(pool->strings.items[*written + rows]);
    if (rows) {
        block_append_head(out, BLOCK_STRINGS, *written + 1, rows, 1);
        block_append_texts(out, pool->strings.items + *written, rows, 1);
        *written += rows;
    }
    return *written == pool->strings.count;
}

// The first row names the kind; the others are its fields.
static void encode_schema(struct buffer *out, const struct schema *schema, size_t id)
{
    const char *names[MAX_EVENT_FIELDS + 1] = {schema->name};
    uint64_t types[MAX_EVENT_FIELDS + 1] = {0};
    size_t rows = schema->field_count + 1;
    for (size_t row = 1; row < rows; row++) {
        names[row] = schema->fields[row - 1].name;
        types[row] = schema->fields[row - 1].type;
    }
    block_append_head(out, BLOCK_SCHEMA, id, rows, 2);
    block_append_texts(out, names, rows, 1);
    block_append_numbers(out, types, rows, 1);
}

static bool encode_records(struct buffer *out, const struct record_codec *codec,
                           struct definition_counts *counts, const struct catalog *catalog)
{
    const struct pool *pool = (const void *)((const char *)catalog + codec->pool_offset);
    size_t *written = (void *)((char *)counts + codec->written_offset);
    size_t first = *written + 1;
    size_t rows = min_u64(pool->count - first, ROWS_PER_BLOCK);
    SCOPED(memory) uint64_t *values = memory_resize(NULL, rows * codec->columns, sizeof *values);
    for (size_t row = 0; row < rows; row++)
        codec->encode(pool_get(pool, (uint32_t)(first + row)), first + row,
                      values + row * codec->columns);
    block_append_rows(out, codec->type, first, values, rows, codec->columns);
    *written += rows;
    return *written + 1 == pool->count;
}

void definitions_encode(struct buffer *out, struct definition_counts *written,
                        const struct catalog *catalog, const schema_vector *schemas)
{
    for (; written->schemas < schemas->count; written->schemas++)
        encode_schema(out, schemas->items[written->schemas], written->schemas);
    bool complete = strings_encode(out, &catalog->strings, &written->strings);
    for (size_t i = 0; complete && i < COUNT_OF(codecs); i++)
        complete = encode_records(out, &codecs[i], written, catalog);
}

void schema_set_cleanup(struct schema_set *set)
{
    VECTOR_EACH(schema, &set->schemas) {
        free((void *)(*schema)->fields);
        free(*schema);
    }
    vector_free(&set->schemas);
}

// Names are interned, so pointers can be compared.
static bool schema_equals(const struct schema *left, const struct schema *right)
{
    if (left->name != right->name || left->field_count != right->field_count)
        return false;
    for (size_t i = 0; i < left->field_count; i++) {
        if (left->fields[i].name != right->fields[i].name ||
            left->fields[i].type != right->fields[i].type)
            return false;
    }
    return true;
}

static const struct schema *schema_set_keep(struct schema_set *set, const struct schema *schema)
{
    VECTOR_EACH(known, &set->schemas) {
        if (schema_equals(*known, schema))
            return *known;
    }
    if (set->schemas.count >= MAX_SCHEMAS)
        return NULL;
    struct schema *copy = memory_copy(schema, sizeof *schema);
    copy->fields = memory_copy(schema->fields, schema->field_count * sizeof *schema->fields);
    vector_push(&set->schemas, copy);
    return copy;
}

static bool decode_schema(struct block *block, struct epoch_ids *ids, struct catalog *catalog,
                          struct schema_set *set)
{
    SCOPED(vector) text_vector names = {0};
    uint64_t types[MAX_EVENT_FIELDS + 1];
    if (block->key != ids->schemas.count || block->key >= MAX_SCHEMAS ||
        block->rows > COUNT_OF(types) || !block_read_texts(block, &names) || !names.count ||
        !block_read_numbers(block, types, 1))
        return false;

    const struct schema *known = schema_named(names.items[0]);
    if (!known)
        known = schema_of(EVENT_FOREIGN);
    struct field fields[2 * MAX_EVENT_FIELDS];
    struct schema schema = {string_pool_keep(&catalog->strings, names.items[0]), known->kind,
                            known->field_count, fields};
    for (size_t i = 0; i < known->field_count; i++)
        fields[i] = known->fields[i];

    SCOPED(memory) int16_t *slots = NEW_ARRAY(int16_t, names.count);
    for (size_t row = 1; row < names.count; row++) {
        int slot = schema_find_field(&schema, names.items[row]);
        if (slot < 0 && types[row] < FIELD_TYPE_COUNT) {
            slot = (int)schema.field_count++;
            fields[slot] = (struct field){string_pool_keep(&catalog->strings, names.items[row]),
                                          (enum field_type)types[row]};
        }
        slots[row - 1] = (int16_t)(slot >= 0 && fields[slot].type == types[row] ? slot : -1);
    }
    const struct schema *kept = schema_set_keep(set, &schema);
    if (kept)
        vector_push(&ids->schemas, (struct stored_schema){kept, names.count - 1, MOVE(slots)});
    return kept != NULL;
}

bool strings_decode(struct block *block, u32_vector *ids, struct catalog *catalog)
{
    SCOPED(vector) text_vector texts = {0};
    if (block->key != ids->count || !block_read_texts(block, &texts))
        return false;
    VECTOR_EACH(text, &texts)
        vector_push(ids, catalog_intern_string(catalog, *text));
    return true;
}

static bool decode_records(struct block *block, const struct record_codec *codec,
                           struct epoch_ids *ids, struct catalog *catalog)
{
    u32_vector *own = (void *)((char *)ids + codec->ids_offset);
    SCOPED(memory) uint64_t *values = memory_resize(NULL, block->rows * codec->columns, 8);
    if (block->key != own->count || !block_read_rows(block, values, codec->columns))
        return false;
    for (size_t row = 0; row < block->rows; row++) {
        uint32_t id = codec->decode(values + row * codec->columns, ids, catalog);
        if (!id)
            return false;
        vector_push(own, id);
    }
    return true;
}

static bool decode_block(struct block *block, struct epoch_ids *ids, struct catalog *catalog,
                         struct schema_set *schemas)
{
    if (block->type == BLOCK_STRINGS)
        return strings_decode(block, &ids->strings, catalog);
    if (block->type == BLOCK_SCHEMA)
        return decode_schema(block, ids, catalog, schemas);
    for (size_t i = 0; i < COUNT_OF(codecs); i++) {
        if (codecs[i].type == block->type)
            return decode_records(block, &codecs[i], ids, catalog);
    }
    return true;
}

struct error *definitions_decode(struct cursor in, struct epoch_ids *ids, struct catalog *catalog,
                                 struct schema_set *schemas)
{
    for (struct block block; block_next(&in, &block);) {
        if (!decode_block(&block, ids, catalog, schemas))
            return error_new("a block of type %" PRIu64 " is malformed or follows a lost one",
                             block.type);
    }
    return cursor_check(&in, "a block of definitions");
}

void epoch_ids_init(struct epoch_ids *ids)
{
    *ids = (struct epoch_ids){0};
    u32_vector *all[] = {&ids->strings, &ids->modules, &ids->threads,
                         &ids->frames,  &ids->stacks,  &ids->name_strings};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        vector_push(all[i], 0);
}

void epoch_ids_cleanup(struct epoch_ids *ids)
{
    vector_free(&ids->strings);
    vector_free(&ids->modules);
    vector_free(&ids->threads);
    vector_free(&ids->frames);
    vector_free(&ids->stacks);
    vector_free(&ids->name_strings);
    VECTOR_EACH(schema, &ids->schemas)
        free(schema->slots);
    vector_free(&ids->schemas);
}
