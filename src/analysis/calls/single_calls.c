// The calls view's tables that have a row for each call.
#include "analysis/calls/calls.h"
#include "base/units.h"

enum {
    MAX_REPLAYED = 1000000
};

static const char *ending_of(const struct finished_call *call)
{
    return call->flags & CALL_UNFINISHED  ? "unfinished"
           : call->flags & CALL_ABANDONED ? "jumped out"
                                          : NULL;
}

// The real callers where they were recorded, and else the timed ones.
static call_id path_of(const struct calls_view *view, struct call_tree *tree,
                       const struct slow_call *slow)
{
    const struct analysis_context *context = view->context;
    call_id callers = call_tree_of_stack(
        tree, context->catalog, context->functions,
        slow->callers ?: catalog_stack(context->catalog, slow->call.stack)->parent);
    return call_tree_child(tree, callers, view->paths.items[slow->call.stack].function);
}

static void fill_slowest(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    const struct analysis_context *context = view->context;
    SCOPED(call_tree) struct call_tree tree;
    call_tree_init(&tree);
    VECTOR_EACH(slow, &view->slowest)
        path_of(view, &tree, slow);
    call_tree_finish(&tree);
    SCOPED(memory) struct stack_step *steps = call_tree_steps(&tree, context->functions);
    // A function that is both timed and in a real stack would get a label to tell the two apart.
    for (call_id id = 1; id < tree.calls.count; id++)
        steps[id].function = calls_view_function(view, call_tree_get(&tree, id)->function)->name;
    VECTOR_EACH(slow, &view->slowest) {
        const struct finished_call *call = &slow->call;
        const struct stack_step *path = &steps[path_of(view, &tree, slow)];
        const struct function *function =
            calls_view_function(view, view->paths.items[call->stack].function);
        if (!SINK_ROW(sink, cell_text(path->function), cell_number(call->duration_ns),
                      cell_number(call->self_ns),
                      cell_number(excess_u64(call->begin_ns, context->begin_ns)),
                      cell_number(catalog_thread(context->catalog, call->thread)->tid),
                      cell_number_if(call->flags & CALL_SIZED, call->size),
                      cell_text(ending_of(call)), cell_bool(slow->callers != 0), cell_stack(path),
                      cell_text(function->language)))
            return;
    }
}

const struct table_maker calls_slowest_table = {
    {"slowest", "Slowest calls",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_DETAIL},
                             {"duration_ns", COLUMN_NS},
                             {"self_ns", COLUMN_NS},
                             {"begin_ns", COLUMN_NS},
                             {"tid", COLUMN_ID},
                             {"size", COLUMN_COUNT, COLUMN_SPARSE},
                             {"ending", COLUMN_TEXT, COLUMN_DETAIL},
                             {"has_all_callers", COLUMN_BOOL, COLUMN_DETAIL},
                             {"stack", COLUMN_STACK, COLUMN_LABEL},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}}},
    fill_slowest,
};

static int compare_calls(const void *left_item, const void *right_item)
{
    const struct finished_call *left = left_item;
    const struct finished_call *right = right_item;
    return COMPARE(left->begin_ns, right->begin_ns) ?: COMPARE(left->depth, right->depth) ?: COMPARE(left->end_ns, right->end_ns);
}

struct replay {
    struct calls_view *view;
    struct call_reader reader;
    uint64_t last_ns; // calls that begin later are past the limit
};

// Calls come as they end, so past the limit, the callers of those that were kept are still to come.
static void take_replayed(void *state, struct event_batch events)
{
    struct replay *replay = state;
    struct calls_view *view = replay->view;
    for (size_t i = 0; i < events.count; i++) {
        struct finished_call call = calls_view_read(view, &replay->reader, &events.items[i]);
        if (call.stack && call.begin_ns < replay->last_ns &&
            calls_view_shows(view, call.duration_ns))
            vector_push(&view->replay, call);
        if (view->replay.count >= MAX_REPLAYED && replay->last_ns == UINT64_MAX)
            replay->last_ns = call.end_ns;
    }
}

static struct error *gather_replay(void *state)
{
    struct calls_view *view = state;
    const struct analysis_context *context = view->context;
    struct replay replay = {view, {.catalog = context->catalog}, UINT64_MAX};
    scan_run(context->reading,
             &(struct scan_consumer){BIT(EVENT_CALL), SCAN_CHOSEN, take_replayed, .state = &replay},
             1);
    call_reader_cleanup(&replay.reader);
    vector_sort(&view->replay, compare_calls);
    if (replay.last_ns != UINT64_MAX)
        quality_note(
            context->quality,
            "The replay stops after a million calls, at %s. Choose with --begin, --min or --focus.",
            duration_text(excess_u64(replay.last_ns, context->begin_ns)).text);
    return NULL;
}

static void fill_replay(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    const struct analysis_context *context = view->context;
    VECTOR_EACH(call, &view->replay)
        function_table_of_frame(context->functions, call->frame);
    function_table_label(context->functions);
    VECTOR_EACH(call, &view->replay) {
        function_id function = function_table_of_frame(context->functions, call->frame).ids[0];
        if (!SINK_ROW(sink, cell_number(call->depth),
                      cell_text(calls_view_function(view, function)->label),
                      cell_number(excess_u64(call->begin_ns, context->begin_ns)),
                      cell_number(catalog_thread(context->catalog, call->thread)->tid),
                      cell_number(call->duration_ns), cell_number(call->self_ns),
                      cell_number_if(call->flags & CALL_SIZED, call->size),
                      cell_text(ending_of(call)),
                      cell_text(calls_view_function(view, function)->language)))
            return;
    }
}

const struct table_maker calls_replay_table = {
    {"replay", "Calls in the order they began",
     (const struct column[]){{"depth", COLUMN_DEPTH},
                             {"function", COLUMN_TEXT, COLUMN_LABEL},
                             {"begin_ns", COLUMN_NS},
                             {"tid", COLUMN_ID},
                             {"duration_ns", COLUMN_NS},
                             {"self_ns", COLUMN_NS, COLUMN_DETAIL},
                             {"size", COLUMN_COUNT, COLUMN_SPARSE},
                             {"ending", COLUMN_TEXT, COLUMN_SPARSE},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_ON_REQUEST | TABLE_LISTING},
    fill_replay,
    gather_replay,
};
