#include "import/samples.h"

#include <inttypes.h>

#include "base/map.h"
#include "base/text.h"

enum {
    MAX_EVENT_NAME_BYTES = 200
};

void import_begin_totals(struct import *import)
{
    import_begin(import, CLOCK_NONE, 0);
    info_set(&import->facts, "sources", "cpu");
    info_set(&import->facts, "import.no_thread_ids", "1");
}

struct error *import_sampled_event(struct import *import, const char *name, uint64_t *id)
{
    char plain[MAX_EVENT_NAME_BYTES + 1] = {0};
    for (size_t i = 0; i < MAX_EVENT_NAME_BYTES && name[i]; i++)
        plain[i] = (char)(name[i] == ',' ? ' ' : name[i]);
    const char *kept = *plain ? plain : "samples";
    *id = catalog_intern_string(import->catalog, kept);
    uint32_t known = string_pool_count(&import->sampled_events);
    if (string_pool_intern(&import->sampled_events, kept) == known && known > MAX_IMPORTED_EVENTS)
        return error_new("it has more than the limit of %d sampled events", MAX_IMPORTED_EVENTS);
    return NULL;
}

frame_id import_source_line(struct import *import, enum frame_kind kind, const char *function,
                            const char *module, const char *file, uint32_t line)
{
    struct catalog *catalog = import->catalog;
    bool named = function && *function && !text_equals(function, FRAME_NAME_UNKNOWN);
    if (named && text_equals(function, FRAME_NAME_CUT))
        return catalog_intern_marker(catalog, FRAME_NAME_CUT);
    struct frame frame = {.kind = kind,
                          .name = named ? catalog_intern_string(catalog, function) : 0};
    frame.module = module && *module ? catalog_intern_module(catalog, module, NULL) : 0;
    // With no address, the place in the source is what tells a function's frames apart.
    if (named && file && *file && kind != FRAME_KERNEL)
        frame.offset = key_pair(catalog_intern_string(catalog, file), line);
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(catalog, frame);
    if (id >= known && named && (frame.offset || kind != FRAME_NAMED)) {
        struct location_text location = {.symbol = function};
        if (frame.offset)
            location = (struct location_text){.symbol = function, .file = file, .line = line};
        import_name_frame(import, id, &location, 1);
    }
    return id;
}

frame_id import_script_line(struct import *import, enum frame_kind kind, const char *function,
                            const char *module, const char *file, uint32_t first_line,
                            uint32_t line)
{
    if (!*function || !*file || kind == FRAME_KERNEL ||
        text_list_contains(FRAME_NAME_UNKNOWN "," FRAME_NAME_CUT, function))
        return import_source_line(import, frame_kind_is_source(kind) ? FRAME_JIT : kind, function,
                                  module, file, line);
    struct catalog *catalog = import->catalog;
    struct frame frame = {key_pair(catalog_intern_string(catalog, file), line), kind,
                          .generation = first_line,
                          .name = catalog_intern_string(catalog, function)};
    frame.module = module && *module ? catalog_intern_module(catalog, module, NULL) : 0;
    if (frame_kind_is_source(kind)) {
        frame.offset = line ?: first_line;
        frame.file = catalog_intern_string(catalog, file);
        return catalog_intern_frame(catalog, frame);
    }
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(catalog, frame);
    if (id < known)
        return id;
    SCOPED(memory)
    char *unit = first_line ? string_format("%s:%u", file, first_line) : string_copy(file);
    import_name_frame(import, id, &(struct location_text){function, unit, file, line ?: first_line},
                      1);
    return id;
}

frame_id import_function(struct import *import, enum frame_kind kind, const char *function,
                         const char *module)
{
    return import_source_line(import, kind, function, module, NULL, 0);
}

frame_id import_address(struct import *import, const struct mapping_event *code, uint64_t address)
{
    struct catalog *catalog = import->catalog;
    struct frame frame = {address, FRAME_NAMED};
    if (code && text_starts_with(catalog_module_name(catalog, (module_id)code->module), "[kernel"))
        frame = (struct frame){address, FRAME_KERNEL, (module_id)code->module};
    else if (code)
        frame = (struct frame){address - code->start + code->file_offset, FRAME_NATIVE,
                               (module_id)code->module};
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(catalog, frame);
    if (id >= known && !code) {
        SCOPED(memory) char *hex = string_format("0x%" PRIx64, address);
        import_name_frame(import, id, &(struct location_text){hex, .flags = LOCATION_UNNAMED}, 1);
    }
    return id;
}

struct error *import_stack(struct import *import, const u32_vector *frames,
                           struct sample_event *sample)
{
    if (frames->count > MAX_IMPORTED_DEPTH)
        return error_new("a stack is deeper than the limit of %d frames", MAX_IMPORTED_DEPTH);
    struct catalog *catalog = import->catalog;
    stack_id stack = 0;
    VECTOR_EACH(frame, frames)
        stack = catalog_intern_stack(catalog, stack, *frame);
    sample->stack =
        stack
            ?: catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_UNKNOWN));
    const struct frame *root = catalog_frame(catalog, frames->count ? frames->items[0] : 0);
    bool is_cut = root->kind == FRAME_SYNTHETIC &&
                  text_equals(catalog_string(catalog, root->name), FRAME_NAME_CUT);
    sample->ending = is_cut ? STACK_CUT_NO_RULE : STACK_UNCHECKED;
    return NULL;
}

uint64_t time_unit_ns(const char *unit)
{
    static const char *const units[] = {"nanoseconds", "microseconds", "milliseconds", "seconds"};
    uint64_t ns = 1;
    for (size_t i = 0; i < COUNT_OF(units); i++, ns *= 1000) {
        if (text_equals(unit, units[i]))
            return ns;
    }
    return 0;
}

void frames_reverse(u32_vector *frames)
{
    for (size_t low = 0, high = frames->count; low + 1 < high; low++, high--) {
        frame_id frame = frames->items[low];
        frames->items[low] = frames->items[high - 1];
        frames->items[high - 1] = frame;
    }
}

char *text_trim(char *text)
{
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length && (text[length - 1] == ' ' || text[length - 1] == '\t'))
        length--;
    text[length] = 0;
    return text;
}

bool input_head_has_line(const struct input_head *head, size_t lines, bool (*test)(char *line))
{
    SCOPED(memory) char *copy = string_copy(head->text);
    char *rest = copy;
    for (char *line; lines && (line = text_next_line(&rest));) {
        if (text_starts_with(line, "# ") || !line[strspn(line, " \t")])
            continue;
        // The name of a thread or a function may start like a comment.
        lines -= *line != '#';
        if (test(line))
            return true;
    }
    return false;
}
