#include "symbols/late_names.h"

#include "base/file.h"
#include "base/text.h"

static struct error *open_matching(const char *path, const char *identity, struct binary **result)
{
    SCOPED(binary) struct binary *binary = NULL;
    TRY(text_equals(path, "[vdso]") ? binary_open_vdso(&binary) : binary_open_path(path, &binary));
    if (!text_equals(binary->identity, identity))
        return error_new("%s is not the file that was recorded", path);
    *result = MOVE(binary);
    return NULL;
}

struct error *module_open(const struct catalog *catalog, module_id module,
                          const text_vector *directories, struct binary **result)
{
    const char *path = catalog_string(catalog, catalog_module(catalog, module)->path);
    const char *identity = catalog_string(catalog, catalog_module(catalog, module)->identity);
    struct error *error = open_matching(path, identity, result);
    for (size_t i = 0; error && directories && i < directories->count; i++) {
        SCOPED(memory) char *copy = string_format("%s/%s", directories->items[i], path_base(path));
        if (!error_discard(open_matching(copy, identity, result)))
            error_destroy(MOVE(error));
    }
    return error;
}

static struct symbolizer *symbolizer_for(struct late_names *names, module_id module)
{
    if (map_find(&names->symbolizers, module))
        return map_pointer(&names->symbolizers, module);
    SCOPED(binary) struct binary *binary = NULL;
    error_destroy(module_open(names->catalog, module, names->search.directories, &binary));
    struct symbolizer *symbolizer = binary ? symbolizer_create(binary, &names->search) : NULL;
    map_put(&names->symbolizers, module)->pointer = symbolizer;
    return symbolizer;
}

// What was found while recording may have come from debug files that are not here.
static bool is_improvement(struct locations known, const struct location_text *found)
{
    return !known.count || found->file ||
           ((known.items[0].flags & LOCATION_UNNAMED) && !(found->flags & LOCATION_UNNAMED));
}

void late_names_update(struct late_names *names)
{
    struct catalog *catalog = names->catalog;
    for (; names->next_frame < catalog->frames.count; names->next_frame++) {
        const struct frame *frame = catalog_frame(catalog, names->next_frame);
        struct locations known = catalog_locations(catalog, names->next_frame);
        if (frame->kind != FRAME_NATIVE || !frame->module || (known.count && !names->replace))
            continue;
        struct symbolizer *symbolizer = symbolizer_for(names, frame->module);
        if (!symbolizer)
            continue;
        struct location_text found[MAX_FRAME_LOCATIONS];
        size_t count = symbolizer_locate(symbolizer, frame->offset, found);
        if (is_improvement(known, found))
            catalog_name_frame(catalog, names->next_frame, found, count);
    }
}

void late_names_cleanup(struct late_names *names)
{
    MAP_EACH(entry, &names->symbolizers) {
        if (entry->value.pointer)
            symbolizer_destroy(entry->value.pointer);
    }
    map_cleanup(&names->symbolizers);
    string_list_cleanup(&names->search.notes);
}
