// The cpu view's table of source lines. See read/source_lines.h for what "with libraries" means.
#include "analysis/cpu/profile.h"
#include "analysis/source_file.h"
#include "read/source_lines.h"

void cpu_profile_charge_lines(struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    SCOPED(memory)
    struct calling_frames *by_stack =
        calling_frames_find(&profile->tree, context->catalog, context->functions);
    VECTOR_EACH(row, &profile->stacks.rows) {
        struct calling_frames frames = by_stack[(stack_id)row->key];
        if (frames.own)
            ranking_add(&profile->with_libraries, frames.own, row->cost);
        if (frames.library)
            ranking_add(&profile->with_libraries, frames.library, row->cost);
    }
}

static uint32_t line_of(const struct analysis_context *context, struct pool *keys, frame_id frame)
{
    return line_key_intern(keys, context->catalog, context->functions, frame);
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
    vector_extend(&own_costs, max_u64(first_native, 1));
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
