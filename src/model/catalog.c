#include "model/catalog.h"

#include "base/file.h"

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

stack_id catalog_intern_stack(struct catalog *catalog, stack_id parent, frame_id frame)
{
    return pool_intern(&catalog->stacks, &(struct stack_node){parent, frame});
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
