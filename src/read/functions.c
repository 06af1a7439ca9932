#include "read/functions.h"

#include "base/map.h"
#include "base/text.h"
#include "read/labels.h"
#include "read/source_paths.h"
#include "symbols/demangle.h"
#include "symbols/signature.h"

// Other tools store names that they have demangled already.
static char *name_of_imported(const char *symbol, bool with_parameters)
{
    return strchr(symbol, '(') ? signature_trim(symbol, with_parameters)
                               : demangle(symbol, with_parameters);
}

static char *name_as_written(const char *symbol, bool with_parameters)
{
    return string_copy(symbol);
}

static char *name_of_method(const char *symbol, bool with_parameters)
{
    return string_copy_part(symbol, strcspn(symbol, with_parameters ? "" : "("));
}

// How the functions of each kind of frame are made. Any other kind is taken as FRAME_NAMED.
static const struct frame_style {
    enum step_kind kind;
    char *(*name_of)(const char *symbol, bool with_parameters);
    const char *unnamed_suffix; // follows the module's name where there is no other
} frame_styles[] = {
    [FRAME_NATIVE] = {STEP_USER, demangle, "+?"},
    [FRAME_KERNEL] = {STEP_KERNEL, demangle, ""},
    [FRAME_JIT] = {STEP_JIT, demangle, ""},
    [FRAME_NAMED] = {STEP_USER, name_of_imported, ""},
    [FRAME_SYNTHETIC] = {STEP_USER, demangle, ""},
    [FRAME_PYTHON] = {STEP_PYTHON, name_as_written, ""},
    [FRAME_JAVA] = {STEP_JAVA, name_of_method, ""},
    [FRAME_JAVASCRIPT] = {STEP_JAVASCRIPT, name_as_written, ""},
};

static const struct frame_style *style_of(const struct frame *frame)
{
    return &frame_styles[frame->kind < COUNT_OF(frame_styles) ? frame->kind : FRAME_NAMED];
}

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

struct frame_functions {
    uint32_t first; // in `lists`
    uint16_t count;
    uint16_t location_count;
};

struct function_table {
    const struct catalog *catalog;
    struct function_table *pair; // may be NULL
    bool is_older;
    bool tells_modules_apart;
    struct string_pool strings;
    struct pool keys;
    VECTOR(struct function) functions;
    struct pool symbols;
    u32_vector function_of_symbol;
    VECTOR(struct frame_functions) frames;
    u32_vector lists;
    u64_vector names;        // for each of `lists`, the symbol and unit that it was found from
    struct map module_names; // by a file name and a path or an identity; ids in `strings`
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
    vector_free(&table->frames);
    vector_free(&table->names);
    vector_free(&table->lists);
    map_cleanup(&table->module_names);
    free(table);
}

function_id function_table_add(struct function_table *table, struct function function)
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
    table->functions.items[id].may_lack_unit &= function.may_lack_unit;
    table->functions.items[id].may_lack_parameters &= function.may_lack_parameters;
    return id;
}

function_id function_table_marker(struct function_table *table, const char *name,
                                  const char *module)
{
    function_roles roles =
        FUNCTION_OF_RUNTIME | (text_equals(name, FRAME_NAME_SONDE) ? FUNCTION_OF_SONDE : 0);
    return function_table_add(
        table, (struct function){name, name, module, "", .kind = STEP_MARKER, .roles = roles});
}

// A module goes by its file name. One that differs from an earlier one of that name, both in its
// path and in its contents, goes by its path.
static const char *name_module(struct function_table *table, module_id id)
{
    const struct module *module = catalog_module(table->catalog, id);
    uint32_t name = string_pool_intern(&table->strings, catalog_module_name(table->catalog, id));
    if (!module->identity)
        return string_pool_get(&table->strings, name);
    struct map *names = &table->module_names;
    uint64_t chosen = map_put(names, key_pair(name, module->path))->number
                          ?: map_put(names, key_pair(name, module->identity))->number;
    if (!chosen && map_put(names, key_pair(name, 0))->number++)
        chosen = string_pool_intern(&table->strings, catalog_string(table->catalog, module->path));
    chosen = chosen ?: name;
    map_put(names, key_pair(name, module->path))->number = chosen;
    map_put(names, key_pair(name, module->identity))->number = chosen;
    return string_pool_get(&table->strings, (uint32_t)chosen);
}

// Other tools' files, and lists of generated code, tell a language only by a source file's name.
static enum step_kind kind_at(const struct frame *frame, const struct location *location,
                              const char *file)
{
    if (location->flags & LOCATION_OF_GO)
        return STEP_GO;
    return frame->kind == FRAME_NAMED || frame->kind == FRAME_JIT ? source_path_kind(file)
                                                                  : STEP_USER;
}

// A bare name, as in folded stacks, may be of any language.
static const char *language_of(const struct function *function, const char *file)
{
    bool is_bare = !*function->module && !function->roles && !source_path_is_native(file);
    return function->kind == STEP_USER && is_bare ? NULL : step_styles[function->kind].language;
}

// `file` is that of any of its lines, or "".
static function_id intern_of_frame(struct function_table *table, const struct frame *frame,
                                   struct function function, const char *file)
{
    const struct frame_style *style = style_of(frame);
    const char *file_name = catalog_module_name(table->catalog, frame->module);
    function.module = name_module(table, frame->module);
    SCOPED(memory)
    char *stand_in = *file_name ? string_format("%s%s", file_name, style->unnamed_suffix)
                                : string_copy(FRAME_NAME_UNKNOWN);
    if (!function.name)
        function.name = function.signature = stand_in;
    function.kind = function.kind ?: style->kind;
    function.may_lack_unit = frame->kind == FRAME_NAMED && !*function.unit;
    function.may_lack_parameters =
        frame->kind == FRAME_NAMED && text_equals(function.name, function.signature);
    bool is_defined_in_file = step_kind_is_source(function.kind) && !*function.unit;
    function.roles = roles_of(function.kind, function.name, file_name,
                              is_defined_in_file ? file : function.unit);
    function.language = language_of(&function, file);
    const char *module_path =
        catalog_string(table->catalog, catalog_module(table->catalog, frame->module)->path);
    function.is_installed = source_path_is_installed(file) ||
                            source_path_is_installed(module_path) ||
                            (function.kind == STEP_PYTHON && source_path_is_command(file));
    return function_table_add(table, function);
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
    SCOPED(memory) char *name = style_of(frame)->name_of(symbol, false);
    SCOPED(memory) char *signature = style_of(frame)->name_of(symbol, true);
    const char *file = catalog_string(catalog, location->file);
    function_id function = intern_of_frame(table, frame,
                                           (struct function){
                                               .name = name,
                                               .signature = signature,
                                               .unit = catalog_string(catalog, location->unit),
                                               .kind = kind_at(frame, location, file),
                                               .named = !(location->flags & LOCATION_UNNAMED),
                                           },
                                           file);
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
    return intern_of_frame(table, frame, (struct function){.unit = ""}, "");
}

static bool is_named_as(const struct frame_functions *known, const struct function_table *table,
                        struct locations locations)
{
    if (!known->count || known->location_count != locations.count)
        return false;
    for (size_t i = 0; i < locations.count; i++) {
        if (table->names.items[known->first + i] !=
            key_pair(locations.items[i].symbol, locations.items[i].unit))
            return false;
    }
    return true;
}

struct function_list function_table_of_frame(struct function_table *table, frame_id frame_number)
{
    vector_extend(&table->frames, (size_t)frame_number + 1);
    struct frame_functions *known = &table->frames.items[frame_number];
    struct locations locations = catalog_locations(table->catalog, frame_number);
    // A later epoch can name a frame differently, with a debug file that has turned up since.
    if (!is_named_as(known, table, locations)) {
        const struct frame *frame = catalog_frame(table->catalog, frame_number);
        *known = (struct frame_functions){(uint32_t)table->lists.count,
                                          (uint16_t)max_u64(locations.count, 1),
                                          (uint16_t)locations.count};
        for (size_t i = 0; i < locations.count; i++) {
            vector_push(&table->lists, function_at(table, frame, &locations.items[i]));
            vector_push(&table->names,
                        key_pair(locations.items[i].symbol, locations.items[i].unit));
        }
        if (!locations.count)
            vector_push(&table->lists, function_without_location(table, frame));
        vector_extend(&table->names, table->lists.count);
    }
    return (struct function_list){table->lists.items + known->first, known->count};
}

const struct function *function_table_get(const struct function_table *table, function_id id)
{
    return &table->functions.items[id];
}

size_t function_table_count(const struct function_table *table)
{
    return table->functions.count;
}

static struct label_set label_set_of(struct function_table *table)
{
    return (struct label_set){table->functions.items, table->functions.count, &table->strings};
}

void function_table_label(struct function_table *table)
{
    if (!table->pair)
        labels_assign(label_set_of(table), table->tells_modules_apart);
    else if (table->is_older)
        labels_assign_pair(label_set_of(table), label_set_of(table->pair));
    else
        labels_assign_pair(label_set_of(table->pair), label_set_of(table));
}

void function_table_tell_modules_apart(struct function_table *table)
{
    table->tells_modules_apart = true;
    function_table_label(table);
}

void function_tables_pair(struct function_table *old, struct function_table *new)
{
    old->pair = new;
    old->is_older = true;
    new->pair = old;
    function_table_label(old);
}

bool function_marks_unread(const struct function *function)
{
    return function->kind == STEP_MARKER && text_ends_with(function->name, ", not read]");
}

bool function_matches(const struct function *function, const char *pattern)
{
    return text_matches(pattern, function->name) || text_equals(pattern, function->signature) ||
           label_could_be(function, pattern);
}
