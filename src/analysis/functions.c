#include "analysis/functions.h"

#include "base/map.h"
#include "base/text.h"
#include "symbols/demangle.h"

// Ids in the table's own strings.
struct function_key {
    uint32_t signature;
    uint32_t module;
    uint32_t unit;
    uint32_t kind;
};

// Ids in the catalog. Many frames share one, and demangling is slow.
struct symbol_key {
    string_id symbol;
    module_id module;
    string_id unit;
    uint32_t kind;
};

struct function_table {
    const struct catalog *catalog;
    struct string_pool strings;
    struct pool keys;
    VECTOR(struct function) functions;
    struct pool symbols;
    u32_vector function_of_symbol;
    VECTOR(struct location_range) ranges; // by frame, into `lists`
    u32_vector lists;
};

struct function_table *function_table_create(const struct catalog *catalog)
{
    struct function_table *table = NEW(struct function_table);
    table->catalog = catalog;
    pool_init(&table->keys, sizeof(struct function_key));
    pool_init(&table->symbols, sizeof(struct symbol_key));
    vector_push(&table->functions, (struct function){"", "", "", "", ""});
    vector_push(&table->function_of_symbol, 0);
    return table;
}

void function_table_destroy(struct function_table *table)
{
    string_pool_cleanup(&table->strings);
    pool_cleanup(&table->keys);
    pool_cleanup(&table->symbols);
    vector_free(&table->functions);
    vector_free(&table->function_of_symbol);
    vector_free(&table->ranges);
    vector_free(&table->lists);
    free(table);
}

static function_id intern_function(struct function_table *table, struct function function)
{
    struct string_pool *strings = &table->strings;
    struct function_key key = {.kind = function.kind};
    key.signature = string_pool_intern(strings, function.signature);
    key.module = string_pool_intern(strings, function.module);
    key.unit = string_pool_intern(strings, function.unit);
    function_id id = pool_intern(&table->keys, &key);
    if (id == table->functions.count) {
        function.name = function.label = string_pool_keep(strings, function.name);
        function.signature = string_pool_get(strings, key.signature);
        function.module = string_pool_get(strings, key.module);
        function.unit = string_pool_get(strings, key.unit);
        vector_push(&table->functions, function);
    }
    return id;
}

function_id function_table_marker(struct function_table *table, const char *name,
                                  const char *module)
{
    return intern_function(table, (struct function){name, name, module, "", .kind = STEP_MARKER});
}

static enum step_kind kind_of(const struct frame *frame)
{
    return frame->kind == FRAME_KERNEL ? STEP_KERNEL
           : frame->kind == FRAME_JIT  ? STEP_JIT
                                       : STEP_USER;
}

static function_id function_at(struct function_table *table, const struct frame *frame,
                               const struct location *location)
{
    const struct catalog *catalog = table->catalog;
    struct symbol_key key = {location->symbol, frame->module, location->unit, frame->kind};
    uint32_t id = pool_intern(&table->symbols, &key);
    if (id < table->function_of_symbol.count)
        return table->function_of_symbol.items[id];

    const char *symbol =
        location->symbol ? catalog_string(catalog, location->symbol) : FRAME_NAME_UNKNOWN;
    SCOPED(memory) char *name = demangle(symbol, false);
    SCOPED(memory) char *signature = demangle(symbol, true);
    function_id function =
        intern_function(table, (struct function){
                                   .name = name,
                                   .signature = signature,
                                   .module = catalog_module_name(catalog, frame->module),
                                   .unit = catalog_string(catalog, location->unit),
                                   .kind = kind_of(frame),
                                   .named = !(location->flags & LOCATION_UNNAMED),
                               });
    vector_push(&table->function_of_symbol, function);
    return function;
}

static function_id function_without_location(struct function_table *table,
                                             const struct frame *frame)
{
    const char *name = catalog_string(table->catalog, frame->name);
    const char *module = catalog_module_name(table->catalog, frame->module);
    if (frame->kind == FRAME_SYNTHETIC && *name && !text_equals(name, FRAME_NAME_UNKNOWN))
        return function_table_marker(table, name, module);
    if (frame->kind == FRAME_NAMED && *name)
        return function_at(table, frame, &(struct location){.symbol = frame->name});
    SCOPED(memory)
    char *stand_in = !*module                      ? string_copy(FRAME_NAME_UNKNOWN)
                     : frame->kind == FRAME_NATIVE ? string_format("%s+?", module)
                                                   : string_copy(module);
    return intern_function(
        table, (struct function){stand_in, stand_in, module, "", .kind = kind_of(frame)});
}

struct function_list function_table_of_frame(struct function_table *table, frame_id frame_number)
{
    vector_extend(&table->ranges, (size_t)frame_number + 1);
    struct location_range *range = &table->ranges.items[frame_number];
    struct locations locations = catalog_locations(table->catalog, frame_number);
    // A later epoch can name a frame differently, with a debug file that has turned up since.
    if (range->count != max_u64(locations.count, 1)) {
        const struct frame *frame = catalog_frame(table->catalog, frame_number);
        range->first = (uint32_t)table->lists.count;
        for (size_t i = 0; i < locations.count; i++)
            vector_push(&table->lists, function_at(table, frame, &locations.items[i]));
        if (!locations.count)
            vector_push(&table->lists, function_without_location(table, frame));
        range->count = (uint32_t)table->lists.count - range->first;
    }
    return (struct function_list){table->lists.items + range->first, range->count};
}

const struct function *function_table_get(const struct function_table *table, function_id id)
{
    return &table->functions.items[id];
}

size_t function_table_count(const struct function_table *table)
{
    return table->functions.count;
}

static uint64_t *label_count(struct function_table *table, struct map *counts,
                             const struct function *function)
{
    uint32_t module = string_pool_intern(&table->strings, function->module);
    return &map_put(counts, key_pair(module, string_pool_intern(&table->strings, function->label)))
                ->number;
}

static const char *with_signature(struct function_table *table, const struct function *function)
{
    return function->signature;
}

static const char *with_unit(struct function_table *table, const struct function *function)
{
    if (!*function->unit)
        return function->label;
    SCOPED(memory) char *label = string_format("%s (%s)", function->label, function->unit);
    return string_pool_keep(&table->strings, label);
}

static void lengthen_shared_labels(struct function_table *table,
                                   const char *(*lengthen)(struct function_table *,
                                                           const struct function *))
{
    SCOPED(map) struct map counts = {0};
    VECTOR_EACH(function, &table->functions)
        ++*label_count(table, &counts, function);
    VECTOR_EACH(function, &table->functions) {
        if (*label_count(table, &counts, function) > 1)
            function->label = lengthen(table, function);
    }
}

void function_table_label(struct function_table *table)
{
    VECTOR_EACH(function, &table->functions)
        function->label = function->name;
    lengthen_shared_labels(table, with_signature);
    lengthen_shared_labels(table, with_unit);
}

bool function_matches(const struct function *function, const char *pattern)
{
    if (text_matches(pattern, function->name) || text_equals(pattern, function->signature))
        return true;
    // A label with its unit, which may not have been made yet.
    size_t length = strlen(function->signature);
    if (!*function->unit || strncmp(pattern, function->signature, length) != 0)
        return false;
    SCOPED(memory) char *suffix = string_format(" (%s)", function->unit);
    return text_equals(pattern + length, suffix);
}
