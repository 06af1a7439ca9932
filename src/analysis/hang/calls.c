// Stacks in the hang view's words: the place that a sentence names, and a listing that is short
// enough to read.
#include "analysis/hang/hang.h"
#include "base/file.h"
#include "base/text.h"

enum {
    MAX_SHOWN_CALLS = 40,
    INNER_CALLS = 8, // these are always shown
    OUTER_CALLS = 6, // as are these, when the middle has to go
    SHORTEST_GAP = 3,
};

void hang_list_calls(const struct hang *hang, stack_id stack, call_sites *calls)
{
    const struct catalog *catalog = hang->context->catalog;
    for (; stack; stack = catalog_stack(catalog, stack)->parent) {
        frame_id frame = catalog_stack(catalog, stack)->frame;
        struct function_list functions = function_table_of_frame(hang->context->functions, frame);
        struct locations locations = catalog_locations(catalog, frame);
        for (size_t i = 0; i < functions.count; i++) {
            struct location location =
                i < locations.count ? locations.items[i] : (struct location){0};
            vector_push(calls, (struct call_site){
                                   function_table_get(hang->context->functions, functions.ids[i]),
                                   catalog_string(catalog, location.file), location.line});
        }
    }
}

struct stack_step *hang_stack_steps(const struct hang *hang, stack_id stack)
{
    SCOPED(vector) call_sites calls = {0};
    hang_list_calls(hang, stack, &calls);
    struct stack_step *steps = calls.count ? NEW_ARRAY(struct stack_step, calls.count) : NULL;
    for (size_t i = 0; i < calls.count; i++)
        steps[i] =
            function_step(calls.items[i].function, i + 1 < calls.count ? &steps[i + 1] : NULL);
    return steps;
}

static bool is_own(const struct call_site *call)
{
    return !(call->function->roles & FUNCTION_OF_RUNTIME) && !source_is_of_runtime(call->file);
}

static bool is_interpreted(const struct call_site *call)
{
    enum step_kind kind = call->function->kind;
    return kind == STEP_PYTHON || kind == STEP_JAVA || kind == STEP_JAVASCRIPT;
}

// The first call from `start` on that is in an interpreted language; or the count.
static size_t find_interpreted(const call_sites *calls, size_t start, bool must_be_own)
{
    while (start < calls->count && !(is_interpreted(&calls->items[start]) &&
                                     (!must_be_own || is_own(&calls->items[start]))))
        start++;
    return start;
}

size_t hang_own_call(const call_sites *calls)
{
    size_t caller = find_interpreted(calls, 0, false);
    for (size_t i = 0; i < calls->count; i++) {
        const struct call_site *call = &calls->items[i];
        // Native code that a language's library calls is part of that library.
        bool serves_caller = i < caller && caller < calls->count &&
                             (!call->function->named || !is_own(&calls->items[caller]));
        bool is_marker = call->function->kind == STEP_MARKER && i + 1 < calls->count;
        if (is_own(call) && !serves_caller && !is_marker)
            return i;
    }
    return caller < calls->count ? caller : 0;
}

void hang_append_call(struct buffer *out, const char *lead, const struct call_site *call)
{
    buffer_format(out, "%s%s", lead, call->function->label);
    if (call->line)
        buffer_format(out, " (%s:%u)", path_base(call->file), call->line);
}

void hang_append_place(const struct hang *hang, struct buffer *out, stack_id stack,
                       size_t most_calls)
{
    SCOPED(vector) call_sites calls = {0};
    hang_list_calls(hang, stack, &calls);
    size_t first = hang_own_call(&calls);
    size_t end = min_u64(calls.count, first + most_calls);
    for (size_t i = first; i < end; i++) {
        const struct call_site *call = &calls.items[i];
        if (!call->function->named && most_calls == 1)
            return;
        hang_append_call(out, i == first ? ", in " : ", from ", call);
        if (text_equals(call->function->name, "main"))
            return;
    }
    size_t script = find_interpreted(&calls, first, true);
    if (script >= end && script < calls.count)
        hang_append_call(out, ", from ", &calls.items[script]);
}

static size_t count_shown(const bool *is_left_out, size_t count)
{
    size_t shown = 0;
    for (size_t i = 0; i < count; i++)
        shown += !is_left_out[i] || !i || !is_left_out[i - 1];
    return shown;
}

static void leave_out_repeats(const call_sites *calls, bool *is_left_out)
{
    SCOPED(map) struct map seen = {0};
    for (size_t i = 0; i < calls->count; i++) {
        const struct call_site *call = &calls->items[i];
        uint64_t key = hash_u64(hash_u64((uintptr_t)call->function) + call->line) >> 1;
        is_left_out[i] = map_put(&seen, key)->number++ && i >= INNER_CALLS;
    }
}

// What the program called stays, since it says what was asked of the library.
static void leave_out_library(const call_sites *calls, bool *is_left_out)
{
    for (size_t i = INNER_CALLS; i + 1 < calls->count; i++)
        is_left_out[i] |= !is_own(&calls->items[i]) && !is_own(&calls->items[i + 1]);
}

static void leave_out_middle(const call_sites *calls, bool *is_left_out)
{
    size_t shown = 0;
    for (size_t i = 0; i + OUTER_CALLS < calls->count; i++) {
        shown += !is_left_out[i] || !is_left_out[i - 1];
        is_left_out[i] |= shown >= MAX_SHOWN_CALLS - OUTER_CALLS;
    }
}

static void show_call(const struct call_site *call, const char *heading, struct table_sink *sink)
{
    SCOPED(memory)
    char *place = call->line ? string_format("%s:%u", path_base(call->file), call->line) : NULL;
    SINK_ROW(sink, cell_text(heading), cell_text(place ?: call->function->module),
             cell_text(call->function->label), cell_text(call->function->language));
}

void hang_show_stack(const struct hang *hang, stack_id stack, const char *heading,
                     struct table_sink *sink)
{
    static void (*const cuts[])(const call_sites *, bool *) = {leave_out_repeats, leave_out_library,
                                                               leave_out_middle};
    SCOPED(vector) call_sites calls = {0};
    hang_list_calls(hang, stack, &calls);
    SCOPED(memory) bool *is_left_out = NEW_ARRAY(bool, calls.count + 1);
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        if (count_shown(is_left_out, calls.count) > MAX_SHOWN_CALLS)
            cuts[i](&calls, is_left_out);
    }
    for (size_t i = 0; i < calls.count;) {
        size_t gap = 0;
        while (is_left_out[i + gap])
            gap++;
        if (gap < SHORTEST_GAP) {
            show_call(&calls.items[i++], heading, sink);
            continue;
        }
        SCOPED(memory) char *text = string_format("... %zu more calls", gap);
        SINK_ROW(sink, cell_text(heading), CELL_UNKNOWN, cell_text(text), CELL_UNKNOWN);
        i += gap;
    }
    if (!calls.count)
        SINK_ROW(sink, cell_text(heading), CELL_UNKNOWN, cell_text("[no stack]"), CELL_UNKNOWN);
}
