// The cpu view's table of source lines.
//
// A line of Python, Java or JavaScript does most of its work in code that its author cannot change.
// So a sample also counts, "with libraries", for the innermost line of such a language in its
// stack, and for the innermost that is the program's own. Where those are two lines, it counts for
// both.
#include "analysis/cpu/profile.h"
#include "analysis/source_file.h"

struct calling_frames {
    frame_id innermost;
    frame_id own;
};

void cpu_profile_charge_lines(struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    const u32_vector *calls = &profile->tree.call_of_stack;
    SCOPED(memory)
    struct calling_frames *by_stack = NEW_ARRAY(struct calling_frames, calls->count + 1);
    for (stack_id id = 1; id < calls->count; id++) {
        if (!calls->items[id])
            continue;
        const struct stack_node *node = catalog_stack(context->catalog, id);
        const struct function *function = function_table_get(
            context->functions, call_tree_get(&profile->tree, calls->items[id])->function);
        by_stack[id] = by_stack[node->parent];
        if (!step_kind_is_source(function->kind))
            continue;
        by_stack[id].innermost = node->frame;
        if (function_is_own(function))
            by_stack[id].own = node->frame;
    }
    VECTOR_EACH(row, &profile->stacks.rows) {
        struct calling_frames frames = by_stack[(stack_id)row->key];
        if (frames.own)
            ranking_add(&profile->with_libraries, frames.own, row->cost);
        if (frames.innermost != frames.own)
            ranking_add(&profile->with_libraries, frames.innermost, row->cost);
    }
}

// The instances of a template share its lines, and each has a row of its own.
struct line_key {
    string_id file;
    uint32_t line;
    uint64_t function; // a pool takes whole words
};

// 0 if the frame has no line.
static uint32_t line_of(const struct analysis_context *context, struct pool *keys, frame_id frame)
{
    struct locations locations = catalog_locations(context->catalog, frame);
    if (!locations.count || !locations.items->file || !locations.items->line)
        return 0;
    return pool_intern(
        keys, &(struct line_key){locations.items->file, locations.items->line,
                                 function_table_of_frame(context->functions, frame).ids[0]});
}

static bool write_line(const struct cpu_profile *profile, const struct line_key *key,
                       struct call_cost cost, struct table_sink *sink)
{
    const struct analysis_context *context = profile->context;
    SCOPED(memory)
    char *file = source_path_map(&context->options->source_maps,
                                 catalog_string(context->catalog, key->file));
    const struct function *function =
        function_table_get(context->functions, (function_id)key->function);
    bool is_source = step_kind_is_source(function->kind);
    return SINK_ROW(sink, cell_text(file), cell_number(key->line), cell_text(function->label),
                    COST_CELLS(profile, cost.self),
                    is_source ? cell_part(profile, cost.total) : CELL_UNKNOWN,
                    is_source ? cell_time(profile, cost.total) : CELL_UNKNOWN,
                    is_source ? cell_samples(profile, cost.total) : CELL_UNKNOWN,
                    cell_bool(function_is_own(function)), cell_text(function->language));
}

static void fill_lines(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    const struct analysis_context *context = profile->context;
    SCOPED(ranking) struct ranking lines = {0}; // with libraries, for those that have that
    SCOPED(vector) VECTOR(struct cost) own_costs = {0};
    SCOPED(pool) struct pool keys;
    pool_init(&keys, sizeof(struct line_key));
    VECTOR_EACH(row, &profile->with_libraries.rows)
        ranking_add(&lines, line_of(context, &keys, (frame_id)row->key), row->cost);
    uint32_t first_native = keys.count;
    VECTOR_EACH(row, &profile->stacks.rows) {
        uint32_t line =
            line_of(context, &keys, catalog_stack(context->catalog, (stack_id)row->key)->frame);
        vector_extend(&own_costs, keys.count);
        cost_add(&own_costs.items[line], row->cost);
        if (line >= first_native)
            ranking_add(&lines, line, row->cost);
    }
    ranking_sort(&lines);
    VECTOR_EACH(row, &lines.rows) {
        if (row->key && cpu_profile_shows(profile, row->cost) &&
            !write_line(profile, pool_get(&keys, (uint32_t)row->key),
                        (struct call_cost){own_costs.items[row->key], row->cost}, sink))
            return;
    }
}

const struct table_maker cpu_lines_table = {
    {"lines", "Source lines",
     (const struct column[]){
         {"file", COLUMN_TEXT, COLUMN_KEY},
         {"line", COLUMN_ID, COLUMN_KEY},
         {"function", COLUMN_TEXT, COLUMN_LABEL},
         COST_COLUMNS,
         {"with_libraries_ratio", COLUMN_RATIO, COLUMN_MEASURE},
         {"with_libraries_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_DETAIL},
         {"with_libraries_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
         {"is_own", COLUMN_BOOL, COLUMN_DETAIL},
         LANGUAGE_DETAIL_COLUMN,
         {0},
     }},
    fill_lines,
    .when_empty =
        "Only code that was built with -g, or whose debug symbols are installed, has lines.",
};
