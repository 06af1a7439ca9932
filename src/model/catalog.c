#include "model/catalog.h"

#include "base/file.h"
#include "base/huge_memory.h"
#include "base/map.h"

struct catalog *catalog_create(void)
{
    struct catalog *catalog = NEW(struct catalog);
    pool_init(&catalog->modules, sizeof(struct module));
    pool_init(&catalog->threads, sizeof(struct thread));
    pool_init(&catalog->frames, sizeof(struct frame));
    pool_init(&catalog->stacks, sizeof(struct stack_node));
    return catalog;
}

void catalog_destroy(struct catalog *catalog)
{
    string_pool_cleanup(&catalog->strings);
    pool_cleanup(&catalog->modules);
    pool_cleanup(&catalog->threads);
    pool_cleanup(&catalog->frames);
    pool_cleanup(&catalog->stacks);
    vector_free(&catalog->locations);
    vector_free(&catalog->names);
    free(catalog);
}

string_id catalog_intern_string(struct catalog *catalog, const char *text)
{
    return text ? string_pool_intern(&catalog->strings, text) : 0;
}

module_id catalog_intern_module(struct catalog *catalog, const char *path, const char *identity)
{
    struct module module = {.path = catalog_intern_string(catalog, path)};
    module.identity = catalog_intern_string(catalog, identity);
    return pool_intern(&catalog->modules, &module);
}

thread_id catalog_intern_thread(struct catalog *catalog, struct thread thread)
{
    return pool_intern(&catalog->threads, &thread);
}

static void name_source_frame(struct catalog *catalog, frame_id id, const struct frame *frame)
{
    const char *file = catalog_string(catalog, frame->file);
    SCOPED(memory)
    char *place = frame->generation ? string_format("%s:%u", file, frame->generation) : NULL;
    struct location_text name = {catalog_string(catalog, frame->name), place ?: file, file,
                                 (uint32_t)frame->offset};
    catalog_name_frame(catalog, id, &name, 1);
}

frame_id catalog_intern_frame(struct catalog *catalog, struct frame frame)
{
    uint32_t known = catalog->frames.count;
    frame_id id = pool_intern(&catalog->frames, &frame);
    if (id >= known && frame_kind_is_source(frame.kind))
        name_source_frame(catalog, id, &frame);
    return id;
}

frame_id catalog_intern_marker(struct catalog *catalog, const char *name)
{
    struct frame frame = {.kind = FRAME_SYNTHETIC, .name = catalog_intern_string(catalog, name)};
    return catalog_intern_frame(catalog, frame);
}

// The table's slots are followed by how many are in use.
static uint32_t *listed_stacks(const struct id_table *table)
{
    return &table->slots[table->capacity];
}

// The slot that has the node's id, or the empty one where it belongs.
static uint32_t *find_stack_slot(const struct catalog *catalog, struct stack_node node)
{
    const struct id_table *table = &catalog->stacks.table;
    for (size_t at = hash_u64(key_pair(node.parent, node.frame));; at++) {
        uint32_t *slot = &table->slots[at & (table->capacity - 1)];
        if (!*slot || !memcmp(catalog_stack(catalog, *slot), &node, sizeof node))
            return slot;
    }
}

static void grow_stack_table(struct catalog *catalog)
{
    struct id_table *table = &catalog->stacks.table;
    uint32_t listed = table->slots ? *listed_stacks(table) : 0;
    free(table->slots);
    table->capacity = max_u64(64, 2 * table->capacity);
    table->slots = NEW_ARRAY(uint32_t, table->capacity + 1);
    huge_memory_advise(table->slots, (table->capacity + 1) * sizeof *table->slots);
    *listed_stacks(table) = listed;
    for (stack_id id = 1; id < catalog->stacks.count; id++) {
        struct stack_node node = *catalog_stack(catalog, id);
        if (node.parent + 1 == id)
            continue;
        size_t at = hash_u64(key_pair(node.parent, node.frame));
        while (table->slots[at & (table->capacity - 1)])
            at++;
        table->slots[at & (table->capacity - 1)] = id;
    }
}

// This does what pool_intern() does, with far fewer misses of the cache. A new stack is a run of
// new nodes, so most come just after their parents. Those are found there, and are not in the
// table.
stack_id catalog_intern_stack(struct catalog *catalog, stack_id parent, frame_id frame)
{
    struct pool *stacks = &catalog->stacks;
    const struct stack_node node = {parent, frame};
    stack_id next = parent + 1;
    if (next < stacks->count && !memcmp(catalog_stack(catalog, next), &node, sizeof node))
        return next;
    if (next != stacks->count) {
        if (!stacks->table.slots || *listed_stacks(&stacks->table) >= stacks->table.capacity / 4)
            grow_stack_table(catalog);
        uint32_t *slot = find_stack_slot(catalog, node);
        if (*slot)
            return *slot;
        *slot = stacks->count;
        ++*listed_stacks(&stacks->table);
    }
    if (stacks->count == stacks->capacity) {
        stacks->records =
            vector_grow(stacks->records, &stacks->capacity, stacks->count + 1, sizeof node);
        huge_memory_advise(stacks->records, stacks->capacity * sizeof node);
    }
    memcpy(stacks->records + stacks->count * sizeof node, &node, sizeof node);
    return stacks->count++;
}

void catalog_name_frame(struct catalog *catalog, frame_id frame, const struct location_text *names,
                        size_t count)
{
    vector_extend(&catalog->names, (size_t)frame + 1);
    struct location_range *range = &catalog->names.items[frame];
    // Every epoch names its frames again, so reusing the room keeps memory flat.
    if (count > range->count) {
        range->first = (uint32_t)catalog->locations.count;
        vector_extend(&catalog->locations, catalog->locations.count + count);
    }
    range->count = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        struct location *location = &catalog->locations.items[range->first + i];
        location->symbol = catalog_intern_string(catalog, names[i].symbol);
        location->unit = catalog_intern_string(catalog, names[i].unit);
        location->file = catalog_intern_string(catalog, names[i].file);
        location->line = names[i].line;
        location->flags = names[i].flags;
    }
}

struct locations catalog_locations(const struct catalog *catalog, frame_id frame)
{
    if (frame >= catalog->names.count || !catalog->names.items[frame].count)
        return (struct locations){0};
    struct location_range range = catalog->names.items[frame];
    return (struct locations){catalog->locations.items + range.first, range.count};
}

const char *catalog_module_name(const struct catalog *catalog, module_id id)
{
    const char *path = catalog_string(catalog, catalog_module(catalog, id)->path);
    // Node's own scripts, such as node:internal/fs/utils, are in no folder.
    return strncmp(path, "node:", strlen("node:")) == 0 ? path : path_base(path);
}
