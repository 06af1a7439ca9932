#include "read/hidden_frames.h"

#include "base/text.h"

// The function that the frame is in, whatever was inlined into it.
static const char *symbol_of(const struct catalog *catalog, frame_id frame)
{
    struct locations names = catalog_locations(catalog, frame);
    return catalog_string(catalog, names.count ? names.items[names.count - 1].symbol : 0);
}

// The library calls only itself and libc. The program's own code is reached again only by a signal,
// whose handler returns to libc's __restore_rt or to the vDSO.
static bool is_own_callee(const struct catalog *catalog, frame_id caller, frame_id callee)
{
    return catalog_frame(catalog, caller)->module == catalog_frame(catalog, callee)->module &&
           !text_equals(symbol_of(catalog, callee), "__restore_rt");
}

// Gives the stack that replaces `node`, whose parent is replaced by `caller`.
typedef stack_id replacer(struct catalog *catalog, stack_id caller, struct stack_node node);

static stack_id replace_probes(struct catalog *catalog, stack_id caller, struct stack_node node)
{
    frame_id called_from = catalog_stack(catalog, node.parent)->frame;
    bool is_inside = catalog_stack(catalog, caller)->frame != called_from;
    if (is_inside && is_own_callee(catalog, called_from, node.frame))
        return caller;
    if (text_starts_with(symbol_of(catalog, node.frame), "sonde_probe_"))
        node.frame = catalog_intern_marker(catalog, FRAME_NAME_SONDE);
    return catalog_intern_stack(catalog, caller, node.frame);
}

static stack_id replace_interpreter(struct catalog *catalog, stack_id caller,
                                    struct stack_node node)
{
    return catalog_frame(catalog, node.frame)->flags & FRAME_OF_INTERPRETER
               ? caller
               : catalog_intern_stack(catalog, caller, node.frame);
}

// The values are the reader's own copy. Events may share them, but a second change changes nothing.
static void replace(struct catalog *catalog, u32_vector *replacements, replacer *find,
                    const uint64_t *value)
{
    stack_id whole = (stack_id)*value;
    vector_extend(replacements, (size_t)whole + 1);
    uint32_t *known = replacements->items;
    SCOPED(vector) u32_vector missing = {0};
    for (stack_id id = whole; id && !known[id]; id = catalog_stack(catalog, id)->parent)
        vector_push(&missing, id);
    while (missing.count) {
        stack_id id = missing.items[--missing.count];
        struct stack_node node = *catalog_stack(catalog, id);
        known[id] = find(catalog, known[node.parent], node);
    }
    *(uint64_t *)value = known[whole] ?: whole;
}

static void hide_interpreters(struct hidden_frames *frames, const struct event *event)
{
    for (size_t i = 0; i < event->schema->field_count; i++) {
        if (event->schema->fields[i].type == FIELD_STACK)
            replace(frames->catalog, &frames->without_interpreters, replace_interpreter,
                    &event->values[i]);
    }
}

void hidden_frames_apply(struct hidden_frames *frames, struct event_batch events)
{
    struct catalog *catalog = frames->catalog;
    while (frames->hides_interpreters && frames->next_frame < catalog->frames.count)
        frames->has_interpreters |=
            catalog_frame(catalog, frames->next_frame++)->flags & FRAME_OF_INTERPRETER;
    for (size_t i = 0; frames->has_interpreters && i < events.count; i++)
        hide_interpreters(frames, &events.items[i]);
    for (size_t i = 0; frames->hides_probes && i < events.count; i++) {
        const struct event *event = &events.items[i];
        if (event->kind == EVENT_SAMPLE || event->kind == EVENT_WAIT)
            replace(catalog, &frames->without_probes, replace_probes,
                    event->kind == EVENT_SAMPLE ? &event->sample->stack : &event->wait->stack);
    }
}

void hidden_frames_cleanup(struct hidden_frames *frames)
{
    vector_free(&frames->without_interpreters);
    vector_free(&frames->without_probes);
}
