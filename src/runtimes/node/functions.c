#include "runtimes/node/functions.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    MAX_KEPT_SCRIPTS = 1 << 16,
    MAX_KEPT_LINES = 16 << 20,

    FUNCTION_DATA = 8,
    INTERPRETER_DATA_BYTECODE = 8,
    DEBUG_INFO_SCRIPT = 24,
    SCRIPT_SOURCE = 8,
    SCRIPT_NAME = 16,
    SCRIPT_FIRST_LINE = 24,
    SCRIPT_ID = 64,
    SCRIPT_SOURCE_URL = 112,
    SCOPE_FLAGS = 8,
    SCOPE_LOCAL_COUNT = 24,
    SCOPE_REST = 32,
    SCOPE_HAS_CLASS_VARIABLE = 1 << 10,
    SCOPE_HAS_NAME = 3 << 12,
    SCOPE_HAS_INFERRED_NAME = 1 << 14,
};

void v8_scripts_cleanup(struct v8_scripts *scripts)
{
    MAP_EACH(entry, &scripts->by_id) {
        struct v8_script *script = entry->value.pointer;
        vector_free(&script->line_starts);
        free(script->name);
        free(script);
    }
    map_cleanup(&scripts->by_id);
    scripts->line_count = 0;
}

bool v8_scripts_are_many(const struct v8_scripts *scripts)
{
    return scripts->by_id.count > MAX_KEPT_SCRIPTS || scripts->line_count > MAX_KEPT_LINES;
}

struct line_finder {
    u64_vector *starts;
    uint64_t position;
    uint16_t last;
};

// JavaScript's lines end with LF, CR, CRLF, U+2028 or U+2029.
static void find_lines(void *context, const uint16_t *units, size_t count)
{
    struct line_finder *finder = context;
    u64_vector *starts = finder->starts;
    for (size_t i = 0; i < count; i++) {
        uint16_t unit = units[i];
        if (LIKELY(unit > '\r' && unit < 0x2028))
            continue;
        if (unit == '\n' && (i ? units[i - 1] : finder->last) == '\r')
            starts->count--;
        if ((unit == '\n' || unit == '\r' || (unit | 1) == 0x2029))
            vector_push(starts, finder->position + i + 1);
    }
    finder->position += count;
    finder->last = units[count - 1];
}

// False if the collector was moving the source. One that can never be read has no lines.
static bool read_lines(struct v8_objects *objects, v8_value script, u64_vector *starts)
{
    v8_value source = v8_read_field(objects, script, SCRIPT_SOURCE);
    vector_push(starts, 0);
    struct v8_text_visitor visitor = {&(struct line_finder){starts}, find_lines};
    enum v8_string_result result = v8_string_visit(objects, source, UINT32_MAX, visitor);
    if (v8_read_field(objects, script, SCRIPT_SOURCE) != source)
        result = V8_STRING_MOVING;
    if (result != V8_STRING_READ)
        vector_free(starts);
    return result != V8_STRING_MOVING;
}

// The names of ES modules are URLs.
static char *path_of(const char *name)
{
    static const char scheme[] = "file://";
    if (!text_starts_with(name, scheme))
        return string_copy(name);
    struct buffer path = {0};
    for (const char *at = name + sizeof scheme - 1; *at; at++) {
        bool is_escape = at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        vector_push(&path,
                    (uint8_t)(is_escape ? strtol((char[]){at[1], at[2], 0}, NULL, 16) : *at));
        at += is_escape ? 2 : 0;
    }
    return buffer_text(&path);
}

static const struct v8_script *script_at(struct v8_memo *memo, struct v8_scripts *scripts,
                                         struct v8_objects *objects, v8_value address)
{
    struct v8_object object = *v8_memo_object(memo, objects, address);
    // Under a debugger or with coverage, Node 20's functions lead to their script through this.
    if (object.type == objects->file->types.debug_info) {
        address = v8_field(&object, DEBUG_INFO_SCRIPT);
        object = v8_object_read(objects, address);
    }
    if (object.type != objects->file->types.script)
        return NULL;
    int32_t id = v8_integer(v8_field(&object, SCRIPT_ID));
    struct v8_script *script = map_pointer(&scripts->by_id, (uint32_t)id);
    if (script)
        return script;

    SCOPED(buffer) struct buffer name = {0};
    if (!v8_append_text(objects, address, SCRIPT_NAME, &name) ||
        (!name.count && !v8_append_text(objects, address, SCRIPT_SOURCE_URL, &name)))
        return NULL;
    u64_vector line_starts = {0};
    if (!read_lines(objects, address, &line_starts))
        return NULL;
    // A script is remembered through collections, so make sure that none has moved it.
    object = v8_object_read(objects, address);
    if (object.type != objects->file->types.script ||
        v8_integer(v8_field(&object, SCRIPT_ID)) != id) {
        vector_free(&line_starts);
        return NULL;
    }
    if (id > scripts->newest_id) {
        scripts->newest_id = id;
        scripts->newest_known_ns = clock_now_ns();
    }
    bool is_nodes_own = text_starts_with(buffer_text(&name), "node:"); // and so is never replaced
    script = map_put(&scripts->by_id, (uint32_t)id)->pointer = NEW(struct v8_script);
    *script = (struct v8_script){
        .id = id,
        .known_ns = is_nodes_own ? 0 : scripts->newest_known_ns,
        .name = path_of(name.count ? buffer_text(&name) : "<anonymous>"),
        .first_line = v8_integer(v8_field(&object, SCRIPT_FIRST_LINE)),
        .line_starts = line_starts,
    };
    scripts->line_count += line_starts.count;
    return script;
}

// 0 if it is not known.
static uint32_t line_at(const struct v8_script *script, int64_t position)
{
    if (position < 0 || !script->line_starts.count)
        return 0;
    int64_t line =
        script->first_line + (int64_t)vector_rank(&script->line_starts, (uint64_t)position);
    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}

// A function's scope has its name and start after a part for each variable that closures share.
static bool read_scope(struct v8_objects *objects, v8_value scope, struct buffer *name,
                       int64_t *start)
{
    bool starts_with_position = objects->file->layout->scope_starts_with_position;
    struct v8_object object = v8_object_read(objects, scope);
    if (object.type != objects->file->types.scope)
        return false;
    uint64_t flags = v8_field(&object, SCOPE_FLAGS) >> (starts_with_position ? 0 : 32);
    uint64_t locals = v8_field(&object, SCOPE_LOCAL_COUNT) >> 32;
    uint64_t at = SCOPE_REST + (starts_with_position ? 2 * V8_WORD : 0);
    // The names of many variables are in one table instead. A module has a count here.
    v8_value first_name = v8_field(&object, at);
    struct v8_object names = v8_object_read(objects, locals ? first_name : 0);
    bool is_module = locals && v8_is_integer(first_name);
    if (locals && !is_module && names.type == V8_NO_TYPE)
        return false;
    at += V8_WORD * (locals + (v8_is_string(&names) ? locals : locals > 0));
    at += flags & SCOPE_HAS_CLASS_VARIABLE ? V8_WORD : 0;
    if (flags & SCOPE_HAS_NAME) {
        if (!is_module && !v8_append_text(objects, scope, at, name))
            return false;
        at += 2 * (uint64_t)V8_WORD;
    }
    if (flags & SCOPE_HAS_INFERRED_NAME) {
        if (!is_module && !name->count && !v8_append_text(objects, scope, at, name))
            return false;
        at += V8_WORD;
    }
    at = starts_with_position ? SCOPE_REST : at;
    v8_value position =
        at < sizeof object.bytes ? v8_field(&object, at) : v8_read_field(objects, scope, at);
    *start = v8_integer(position);
    return v8_is_integer(position);
}

const struct v8_function *v8_function_at(struct v8_memo *memo, struct v8_scripts *scripts,
                                         struct v8_objects *objects, v8_value address)
{
    struct v8_function *function =
        v8_is_object(address) ? map_pointer(&memo->functions, address) : NULL;
    if (function)
        return function;
    const struct v8_layout *layout = objects->file->layout;
    struct v8_object object = v8_object_read(objects, address);
    if (object.type != objects->file->types.function)
        return NULL;
    const struct v8_script *script =
        script_at(memo, scripts, objects, v8_field(&object, layout->function_script));
    SCOPED(buffer) struct buffer name = {0};
    int64_t start;
    if (!script || !read_scope(objects, v8_field(&object, layout->function_scope), &name, &start))
        return NULL;
    if (!name.count)
        buffer_append_text(&name, "(anonymous)");
    function = memory_zeroed(1, sizeof *function + name.count + 1);
    function->script = script;
    // Node wraps a module in a function that starts before its source does.
    function->first_line = line_at(script, start < 0 ? 0 : start);
    memcpy(function->name, name.items, name.count);
    return map_put(&memo->functions, address)->pointer = function;
}

frame_token v8_function_token(const struct v8_function *function, int64_t position,
                              struct token_table *tokens, frame_token inlined_in)
{
    return token_table_add(tokens, inlined_in,
                           &(struct source_frame){
                               .kind = FRAME_JAVASCRIPT,
                               .function = function->name,
                               .module = function->script->name,
                               .file = function->script->name,
                               .line = line_at(function->script, position),
                               .first_line = function->first_line,
                           });
}

v8_value v8_function_of_closure(const struct v8_objects *objects, v8_value closure)
{
    return v8_read_field(objects, closure, objects->file->layout->closure_function);
}

v8_value v8_bytecode_of_function(struct v8_objects *objects, v8_value function)
{
    const struct v8_types *types = &objects->file->types;
    struct v8_object object = v8_object_read(objects, function);
    v8_value data = object.type == types->function ? v8_field(&object, FUNCTION_DATA) : 0;
    object = v8_object_read(objects, data);
    if (object.type == types->code) {
        data = v8_field(&object, objects->file->layout->code_data);
        object = v8_object_read(objects, data);
    }
    if (object.type == types->interpreter_data) {
        data = v8_field(&object, INTERPRETER_DATA_BYTECODE);
        object = v8_object_read(objects, data);
    }
    return object.type == types->bytecode ? data : 0;
}
