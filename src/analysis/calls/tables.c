// The calls view's tables of totals.
#include "analysis/calls/calls.h"
#include "analysis/stats.h"

enum {
    FUNCTION_CELLS = 8 // before the statistics
};

// The functions that were called and chosen, the longest first.
static void rank_functions(const struct calls_view *view, struct ranking *order)
{
    function_table_label(view->context->functions);
    for (function_id id = 1; id < view->functions.count; id++) {
        const struct function_tally *tally = &view->functions.items[id];
        if (tally->durations.count && calls_view_chooses(view, id) &&
            calls_view_shows(view, tally->outermost_ns))
            ranking_add(order, id, (struct cost){tally->durations.count, tally->outermost_ns});
    }
    ranking_sort(order);
}

static void fill_functions(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    SCOPED(ranking) struct ranking order = {0};
    rank_functions(view, &order);
    VECTOR_EACH(row, &order.rows) {
        const struct function *function = calls_view_function(view, (function_id)row->key);
        const struct function_tally *tally = &view->functions.items[row->key];
        struct cell cells[MAX_TABLE_COLUMNS] = {
            cell_text(function->label),
            cell_text(function->module),
            cell_text(catalog_string(view->context->catalog, tally->method)),
            cell_number(tally->unfinished),
            cell_number(tally->abandoned),
            cell_number_if(tally->every, tally->every),
            cell_number(tally->outermost_ns),
            cell_number(tally->self_ns),
        };
        *stats_cells(&tally->durations, cells + FUNCTION_CELLS) = cell_text(function->language);
        if (!sink->row(sink, cells))
            return;
    }
}

static const struct table_maker functions_table = {
    {"functions", "Timed calls (outermost is the total, less recursion)",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             {"module", COLUMN_TEXT, COLUMN_KEY | COLUMN_DETAIL},
                             {"method", COLUMN_TEXT, COLUMN_DETAIL},
                             {"unfinished", COLUMN_COUNT, COLUMN_DETAIL},
                             {"jumped_out", COLUMN_COUNT, COLUMN_DETAIL},
                             {"every", COLUMN_COUNT, COLUMN_SPARSE},
                             {"outermost_ns", COLUMN_NS, COLUMN_MEASURE},
                             {"self_ns", COLUMN_NS, COLUMN_MEASURE},
                             STATS_COLUMNS,
                             LANGUAGE_COLUMN,
                             {0}},
     TABLE_IN_SUMMARY},
    fill_functions,
};

static void fill_histogram(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    SCOPED(ranking) struct ranking order = {0};
    rank_functions(view, &order);
    VECTOR_EACH(row, &order.rows) {
        struct cell key = cell_text(calls_view_function(view, (function_id)row->key)->label);
        if (!stats_histogram_rows(sink, &key, 1, &view->functions.items[row->key].durations))
            return;
    }
}

static const struct table_maker histogram_table = {
    {"histogram", "Durations",
     (const struct column[]){
         {"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING}, HISTOGRAM_COLUMNS, {0}},
     TABLE_ON_REQUEST | TABLE_LISTING},
    fill_histogram,
};

static void write_edges(const struct calls_view *view, bool to_callers, struct table_sink *sink)
{
    function_table_label(view->context->functions);
    SCOPED(ranking) struct ranking edges = {0};
    for (call_id id = 1; id < view->nodes.count; id++) {
        const struct call *callee = call_tree_get(&view->tree, id);
        function_id caller = call_tree_get(&view->tree, callee->parent)->function;
        function_id own = to_callers ? callee->function : caller;
        const struct call_totals *totals = &view->nodes.items[id];
        if (own && totals->count && calls_view_chooses(view, own))
            ranking_add(&edges, key_pair(own, to_callers ? caller : callee->function),
                        (struct cost){totals->count, totals->total_ns});
    }
    ranking_sort(&edges);
    VECTOR_EACH(row, &edges.rows) {
        const struct function *function = calls_view_function(view, (function_id)(row->key >> 32));
        if (calls_view_shows(view, row->cost.weight) &&
            !SINK_ROW(sink, cell_number(row->cost.count), cell_number(row->cost.weight),
                      cell_text(function->label),
                      cell_text(calls_view_function(view, (function_id)row->key)->label),
                      cell_text(function->language)))
            return;
    }
}

static void fill_callers(void *state, struct table_sink *sink)
{
    write_edges(state, true, sink);
}

static void fill_callees(void *state, struct table_sink *sink)
{
    write_edges(state, false, sink);
}

#define EDGE_COLUMNS(other)                                                               \
    (const struct column[])                                                               \
    {                                                                                     \
        {"count", COLUMN_COUNT, COLUMN_MEASURE}, {"total_ns", COLUMN_NS, COLUMN_MEASURE}, \
            {"function", COLUMN_TEXT, COLUMN_KEY},                                        \
            {other, COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL}, LANGUAGE_DETAIL_COLUMN,      \
        {                                                                                 \
            0                                                                             \
        }                                                                                 \
    }

static const struct table_maker callers_table = {
    {"callers", "Timed calls by their nearest timed caller", EDGE_COLUMNS("caller"),
     TABLE_ON_REQUEST},
    fill_callers,
};

static const struct table_maker callees_table = {
    {"callees", "Timed calls that each function made", EDGE_COLUMNS("callee"), TABLE_ON_REQUEST},
    fill_callees,
};

static void fill_tree(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    const struct call_tree *tree = &view->tree;
    function_table_label(view->context->functions);
    double least =
        view->context->options->min_tree_ratio * (double)tree->costs.items[0].total.weight;
    size_t depth = 0;
    bool shown = true;
    for (call_id id = 0; (id = call_tree_next(tree, id, shown, &depth));) {
        uint64_t weight = tree->costs.items[id].total.weight;
        const struct call_totals *totals = &view->nodes.items[id];
        shown = (double)weight >= least && weight >= view->context->options->min_ns;
        const struct function *function =
            calls_view_function(view, call_tree_get(tree, id)->function);
        if (shown &&
            !SINK_ROW(sink, cell_number(depth - 1), cell_text(function->label),
                      cell_number(totals->count), cell_number_if(totals->count, totals->total_ns),
                      cell_number_if(totals->count, totals->self_ns),
                      cell_text(function->language)))
            return;
    }
}

static const struct table_maker tree_table = {
    {"tree", "Tree of timed calls",
     (const struct column[]){{"depth", COLUMN_DEPTH},
                             {"function", COLUMN_TEXT, COLUMN_LABEL},
                             {"count", COLUMN_COUNT, COLUMN_MEASURE},
                             {"total_ns", COLUMN_NS, COLUMN_MEASURE},
                             {"self_ns", COLUMN_NS, COLUMN_MEASURE},
                             LANGUAGE_COLUMN,
                             {0}},
     TABLE_ON_REQUEST | TABLE_LISTING},
    fill_tree,
};

static void fill_stacks(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    function_table_label(view->context->functions);
    SCOPED(memory)
    struct stack_step *steps = call_tree_steps(&view->tree, view->context->functions);
    SCOPED(ranking) struct ranking order = {0};
    for (call_id id = 1; id < view->nodes.count; id++) {
        if (view->nodes.items[id].count)
            ranking_add(&order, id,
                        (struct cost){view->nodes.items[id].count, view->nodes.items[id].self_ns});
    }
    ranking_sort(&order);
    VECTOR_EACH(row, &order.rows) {
        if (calls_view_shows(view, row->cost.weight) &&
            !SINK_ROW(sink, cell_text(view->comm), cell_stack(&steps[row->key]),
                      cell_number(row->cost.count), cell_number(row->cost.weight)))
            return;
    }
}

static const struct table_maker stacks_table = {
    {"stacks", "Paths of timed calls",
     (const struct column[]){{"comm", COLUMN_TEXT, COLUMN_KEY},
                             {"stack", COLUMN_STACK, COLUMN_KEY | COLUMN_LABEL},
                             {"count", COLUMN_COUNT, COLUMN_MEASURE},
                             {"self_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_WEIGHT},
                             {0}},
     TABLE_ON_REQUEST},
    fill_stacks,
};

static void fill_skipped(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    function_table_label(view->context->functions);
    for (function_id id = 1; id < view->functions.count; id++) {
        const struct function_tally *tally = &view->functions.items[id];
        const struct function *function = calls_view_function(view, id);
        if (tally->remark && calls_view_chooses(view, id) &&
            !SINK_ROW(sink, cell_text(function->label), cell_text(function->module),
                      cell_bool(tally->method != 0),
                      cell_text(catalog_string(view->context->catalog, tally->remark)),
                      cell_text(function->language)))
            return;
    }
}

static const struct table_maker skipped_table = {
    {"skipped", "Functions that were not traced, or only in part",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY},
                             {"module", COLUMN_TEXT, COLUMN_KEY},
                             {"in_part", COLUMN_BOOL},
                             {"reason", COLUMN_TEXT, COLUMN_LABEL},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_FOR_SCRIPTS | TABLE_LISTING | TABLE_UNCUT},
    fill_skipped,
};

static void fill_marks(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    VECTOR_EACH(row, &view->marks.rows) {
        const struct function *mark = calls_view_function(view, (function_id)row->key);
        if (calls_view_chooses(view, (function_id)row->key) &&
            !SINK_ROW(sink, cell_text(mark->name), cell_text(mark->module),
                      cell_number(row->cost.count)))
            return;
    }
}

static const struct table_maker marks_table = {
    {"marks", "Static probes and lines that were passed",
     (const struct column[]){{"mark", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             {"module", COLUMN_TEXT, COLUMN_KEY},
                             {"count", COLUMN_COUNT, COLUMN_MEASURE},
                             {0}},
     TABLE_IN_SUMMARY},
    fill_marks,
};

static void fill_arguments(void *state, struct table_sink *sink)
{
    const struct calls_view *view = state;
    VECTOR_EACH(row, &view->arguments.rows) {
        function_id mark = (function_id)(row->key >> 32);
        if (calls_view_chooses(view, mark) &&
            !SINK_ROW(sink, cell_number(row->cost.count),
                      cell_text(calls_view_function(view, mark)->name),
                      cell_text(catalog_string(view->context->catalog, (string_id)row->key))))
            return;
    }
}

static const struct table_maker arguments_table = {
    {"arguments", "Static probes by their arguments",
     (const struct column[]){{"count", COLUMN_COUNT, COLUMN_MEASURE},
                             {"mark", COLUMN_TEXT, COLUMN_KEY},
                             {"arguments", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             {0}}},
    fill_arguments,
};

const struct table_maker *const calls_tables[] = {
    &functions_table, &calls_slowest_table, &marks_table,   &arguments_table,
    &skipped_table,   &callers_table,       &callees_table, &tree_table,
    &histogram_table, &calls_replay_table,  &stacks_table,  NULL,
};
