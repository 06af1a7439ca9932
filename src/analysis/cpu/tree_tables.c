// The cpu view's tables of call paths.
#include "analysis/cpu/profile.h"

static void emit_tree(const struct cpu_profile *profile, const struct call_tree *tree,
                      bool inverted, struct table_sink *sink)
{
    const struct analysis_context *context = profile->context;
    double least = context->options->min_tree_ratio * (double)profile->total.weight;
    size_t depth = 0;
    bool shown = true;
    for (call_id id = 0; (id = call_tree_next(tree, id, shown, &depth));) {
        struct call_cost cost = tree->costs.items[id];
        shown = (double)cost.total.weight >= least &&
                (!profile->is_clock || cost.total.weight >= context->options->min_ns);
        const struct function *function =
            function_table_get(context->functions, call_tree_get(tree, id)->function);
        // In the inverted tree, the cost is that of the function at the top.
        if (inverted)
            cost.self = depth == 1 ? cost.total : (struct cost){0};
        if (shown && !SINK_ROW(sink, cell_number(depth - 1), cell_text(function->label),
                               cell_text(function->module), cell_part(profile, cost.total),
                               cell_part(profile, cost.self), cell_time(profile, cost.total),
                               cell_time(profile, cost.self), cell_samples(profile, cost.total),
                               cell_samples(profile, cost.self), cell_text(function->language)))
            return;
    }
}

static void fill_tree(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    emit_tree(profile, &profile->tree, false, sink);
}

static void fill_callers(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    SCOPED(call_tree) struct call_tree inverted;
    call_tree_init(&inverted);
    call_tree_invert(&profile->tree, &inverted);
    emit_tree(profile, &inverted, true, sink);
}

static const struct column tree_columns[] = {
    {"depth", COLUMN_DEPTH},
    {"function", COLUMN_TEXT, COLUMN_LABEL},
    {"module", COLUMN_TEXT},
    {"total_ratio", COLUMN_RATIO, COLUMN_MEASURE},
    {"self_ratio", COLUMN_RATIO, COLUMN_MEASURE},
    {"total_ns", COLUMN_NS, COLUMN_MEASURE},
    {"self_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_DETAIL},
    {"total_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
    {"self_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
    LANGUAGE_COLUMN,
    {0},
};

const struct table_maker cpu_tree_table = {
    {"tree", "Call tree, from the roots down", tree_columns, TABLE_ON_REQUEST | TABLE_LISTING},
    fill_tree,
};

const struct table_maker cpu_callers_table = {
    {"callers", "Call tree, from the leaves up", tree_columns, TABLE_ON_REQUEST | TABLE_LISTING},
    fill_callers,
};

static void fill_stacks(void *state, struct table_sink *sink)
{
    struct cpu_profile *profile = state;
    const struct analysis_context *context = profile->context;
    SCOPED(memory) struct stack_step *steps = call_tree_steps(&profile->tree, context->functions);
    ranking_sort(&profile->paths);
    VECTOR_EACH(row, &profile->paths.rows) {
        uint64_t drawn = cpu_profile_drawn(profile, row->cost);
        if (cpu_profile_shows(profile, row->cost) &&
            !SINK_ROW(sink,
                      cell_text(catalog_string(context->catalog, (string_id)(row->key >> 32))),
                      cell_stack(&steps[(call_id)row->key]), cell_part(profile, row->cost),
                      cell_time(profile, row->cost), cell_samples(profile, row->cost),
                      cell_number(drawn)))
            return;
    }
}

static const struct table *describe_stacks(void *state)
{
    struct cpu_profile *profile = state;
    profile->stacks_table = cpu_stacks_table.table;
    profile->stacks_table.weighs = cpu_profile_drawn_unit(profile);
    return &profile->stacks_table;
}

const struct table_maker cpu_stacks_table = {
    {"stacks", "Whole stacks",
     (const struct column[]){
         {"comm", COLUMN_TEXT, COLUMN_KEY},
         {"stack", COLUMN_STACK, COLUMN_KEY | COLUMN_LABEL},
         {"share_ratio", COLUMN_RATIO, COLUMN_MEASURE},
         {"cpu_ns", COLUMN_NS, COLUMN_MEASURE},
         {"samples", COLUMN_COUNT, COLUMN_MEASURE},
         {"drawn_samples", COLUMN_COUNT, COLUMN_DETAIL | COLUMN_WEIGHT},
         {0},
     },
     TABLE_ON_REQUEST},
    fill_stacks,
    .describe = describe_stacks,
};
