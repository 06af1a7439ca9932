// The heap view's tables of call paths. They are weighed as --weight says.
#include "analysis/heap/profile.h"

static bool weighs_counts(const struct heap_profile *profile)
{
    enum heap_measure measure = heap_chosen_measure(profile, HEAP_ALLOCATED_BYTES);
    return measure == HEAP_ALLOCATIONS || measure == HEAP_TEMPORARY_ALLOCATIONS;
}

static void fill_functions(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    const struct function_table *functions = profile->context->functions;
    const struct call_tree *tree = &profile->tree;
    SCOPED(memory)
    bool *is_outermost = call_tree_find_outermost(tree, function_table_count(functions));
    SCOPED(memory) struct tally *by_call = NEW_ARRAY(struct tally, tree->calls.count);
    VECTOR_EACH(cell, &profile->cells)
        tally_add(&by_call[cell->call], &cell->holder.tally);
    SCOPED(tally_list) struct tally_list list = {0};
    for (call_id id = tree->calls.count; id-- > 1;) {
        const struct call *call = call_tree_get(tree, id);
        tally_add(&by_call[call->parent], &by_call[id]);
        if (is_outermost[id] &&
            by_call[id].of[HEAP_ALLOCATIONS] + by_call[id].of[HEAP_PEAK_BYTES] > 0)
            tally_list_add(&list, call->function, &by_call[id]);
    }
    tally_list_sort(&list, heap_chosen_measure(profile, HEAP_ALLOCATED_BYTES));
    VECTOR_EACH(row, &list.rows) {
        const struct function *function = function_table_get(functions, (function_id)row->key);
        if (!SINK_ROW(sink, cell_text(function->label), cell_text(function->module),
                      HEAP_CELLS(&row->tally), cell_text(function->language)))
            return;
    }
}

const struct table_maker heap_functions_table = {
    {"functions", "By function, with all that it calls",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             {"module", COLUMN_TEXT, COLUMN_KEY | COLUMN_DETAIL},
                             HEAP_COLUMNS,
                             LANGUAGE_COLUMN,
                             {0}},
     TABLE_ON_REQUEST},
    fill_functions,
};

static void emit_tree(const struct heap_profile *profile, const struct call_tree *tree,
                      struct table_sink *sink)
{
    const struct analysis_context *context = profile->context;
    uint64_t whole = profile->tree.costs.items[0].total.weight;
    size_t depth = 0;
    bool shown = true;
    for (call_id id = 0; (id = call_tree_next(tree, id, shown, &depth));) {
        struct cost cost = tree->costs.items[id].total;
        shown =
            cost.weight && (double)cost.weight >= context->options->min_tree_ratio * (double)whole;
        const struct function *function =
            function_table_get(context->functions, call_tree_get(tree, id)->function);
        if (shown && !SINK_ROW(sink, cell_number(depth - 1), cell_text(function->label),
                               cell_share(cost.weight, whole),
                               cell_number_if(!weighs_counts(profile), cost.weight),
                               cell_number(weighs_counts(profile) ? cost.weight : cost.count),
                               cell_text(function->language)))
            return;
    }
}

static void fill_tree(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    emit_tree(profile, &profile->tree, sink);
}

static void fill_callers(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    SCOPED(call_tree) struct call_tree inverted;
    call_tree_init(&inverted);
    call_tree_invert(&profile->tree, &inverted);
    emit_tree(profile, &inverted, sink);
}

static const struct column tree_columns[] = {
    {"depth", COLUMN_DEPTH},
    {"function", COLUMN_TEXT, COLUMN_LABEL},
    {"total_ratio", COLUMN_RATIO, COLUMN_MEASURE},
    {"total_bytes", COLUMN_BYTES, COLUMN_MEASURE},
    {"allocations", COLUMN_COUNT, COLUMN_MEASURE},
    LANGUAGE_COLUMN,
    {0},
};

const struct table_maker heap_tree_table = {
    {"tree", "Call tree, from the roots down", tree_columns, TABLE_ON_REQUEST | TABLE_LISTING},
    fill_tree,
};

const struct table_maker heap_callers_table = {
    {"callers", "Call tree, from the sites up", tree_columns, TABLE_ON_REQUEST | TABLE_LISTING},
    fill_callers,
};

static void fill_stacks(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    const struct analysis_context *context = profile->context;
    SCOPED(memory) struct stack_step *steps = call_tree_steps(&profile->tree, context->functions);
    SCOPED(tally_list) struct tally_list paths = {0};
    VECTOR_EACH(cell, &profile->cells) {
        if (cell->call)
            tally_list_add(
                &paths, key_pair(catalog_thread(context->catalog, cell->thread)->comm, cell->call),
                &cell->holder.tally);
    }
    enum heap_measure measure = heap_chosen_measure(profile, HEAP_ALLOCATED_BYTES);
    tally_list_sort(&paths, measure);
    VECTOR_EACH(row, &paths.rows) {
        if (row->rank < 1 ||
            !SINK_ROW(sink,
                      cell_text(catalog_string(context->catalog, (string_id)(row->key >> 32))),
                      cell_stack(&steps[(call_id)row->key]), HEAP_CELLS(&row->tally),
                      cell_measure(&row->tally, measure)))
            return;
    }
}

#define STACKS_TABLE(...)                                                               \
    {                                                                                   \
        "stacks", "Whole stacks",                                                       \
            (const struct column[]){{"comm", COLUMN_TEXT, COLUMN_KEY},                  \
                                    {"stack", COLUMN_STACK, COLUMN_KEY | COLUMN_LABEL}, \
                                    HEAP_COLUMNS,                                       \
                                    {__VA_ARGS__, COLUMN_DETAIL | COLUMN_WEIGHT},       \
                                    {0}},                                               \
            TABLE_ON_REQUEST                                                            \
    }

static const struct table counted_stacks = STACKS_TABLE("drawn_allocations", COLUMN_COUNT);

static const struct table *describe_stacks(void *state)
{
    struct heap_profile *profile = state;
    profile->stacks_table = weighs_counts(profile) ? counted_stacks : heap_stacks_table.table;
    profile->stacks_table.weighs =
        heap_exported_name(heap_chosen_measure(profile, HEAP_ALLOCATED_BYTES));
    return &profile->stacks_table;
}

const struct table_maker heap_stacks_table = {STACKS_TABLE("drawn_bytes", COLUMN_BYTES),
                                              fill_stacks, .describe = describe_stacks};
