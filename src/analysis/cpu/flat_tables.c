// The cpu view's tables of totals.
#include "analysis/cpu/profile.h"

static int compare_functions(const void *left, const void *right, void *context)
{
    const struct cpu_profile *profile = context;
    function_id a = *(const function_id *)left;
    function_id b = *(const function_id *)right;
    int order = cost_compare(profile->by_function[a].self, profile->by_function[b].self);
    if (!order)
        order = cost_compare(profile->by_function[a].total, profile->by_function[b].total);
    return order ? order : COMPARE(a, b);
}

static void fill_functions(void *state, struct table_sink *sink)
{
    struct cpu_profile *profile = state;
    const struct function_table *functions = profile->context->functions;
    SCOPED(vector) u32_vector order = {0};
    vector_reserve(&order, 1);
    for (function_id id = 1; id < profile->function_count; id++) {
        if (cpu_profile_shows(profile, profile->by_function[id].total))
            vector_push(&order, id);
    }
    qsort_r(order.items, order.count, sizeof(function_id), compare_functions, profile);
    VECTOR_EACH(id, &order) {
        const struct function *function = function_table_get(functions, *id);
        struct call_cost cost = profile->by_function[*id];
        if (!SINK_ROW(sink, cell_text(function->label), cell_text(function->module),
                      cell_part(profile, cost.self), cell_part(profile, cost.total),
                      cell_time(profile, cost.self), cell_time(profile, cost.total),
                      cell_samples(profile, cost.self), cell_samples(profile, cost.total),
                      cell_number_if(!profile->is_clock, cost.self.weight),
                      cell_number_if(!profile->is_clock, cost.total.weight),
                      cell_text(function->language)))
            return;
    }
}

const struct table_maker cpu_functions_table = {
    {"functions", "Functions",
     (const struct column[]){
         {"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
         {"module", COLUMN_TEXT, COLUMN_KEY},
         {"self_ratio", COLUMN_RATIO, COLUMN_MEASURE},
         {"total_ratio", COLUMN_RATIO, COLUMN_MEASURE},
         {"self_ns", COLUMN_NS, COLUMN_MEASURE},
         {"total_ns", COLUMN_NS, COLUMN_MEASURE},
         {"self_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
         {"total_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
         {"self_events", COLUMN_COUNT, COLUMN_MEASURE},
         {"total_events", COLUMN_COUNT, COLUMN_MEASURE},
         LANGUAGE_COLUMN,
         {0},
     },
     TABLE_IN_SUMMARY},
    fill_functions,
};

static void emit_named(const struct cpu_profile *profile, struct ranking *ranking,
                       struct table_sink *sink)
{
    ranking_sort(ranking);
    VECTOR_EACH(row, &ranking->rows) {
        if (cpu_profile_shows(profile, row->cost) &&
            !SINK_ROW(sink, cell_text(row->text), COST_CELLS(profile, row->cost)))
            return;
    }
}

static void fill_modules(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    const struct function_table *functions = profile->context->functions;
    SCOPED(ranking) struct ranking modules = {0};
    for (function_id id = 1; id < profile->function_count; id++)
        ranking_add_text(&modules, function_table_get(functions, id)->module,
                         profile->by_function[id].self);
    emit_named(profile, &modules, sink);
}

const struct table_maker cpu_modules_table = {
    {"modules", "Modules",
     (const struct column[]){
         {"module", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL}, COST_COLUMNS, {0}}},
    fill_modules,
};

static void fill_commands(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    SCOPED(ranking) struct ranking commands = {0};
    VECTOR_EACH(path, &profile->paths.rows)
        ranking_add_text(&commands,
                         catalog_string(profile->context->catalog, (string_id)(path->key >> 32)),
                         path->cost);
    emit_named(profile, &commands, sink);
}

const struct table_maker cpu_commands_table = {
    {"commands", "Commands",
     (const struct column[]){{"comm", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL}, COST_COLUMNS, {0}},
     TABLE_IN_SUMMARY},
    fill_commands,
};

static struct cost cost_of_thread(const struct thread_tally *tally)
{
    struct cost cost = tally->sampled;
    for (enum gap_kind kind = 0; kind < GAP_KINDS; kind++)
        cost.weight += tally->gap_ns[kind];
    return cost;
}

// A thread that had several names goes by the one under which it cost most.
static void fill_threads(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    const struct catalog *catalog = profile->context->catalog;
    SCOPED(ranking) struct ranking threads = {0};
    for (thread_id id = 0; id < profile->threads.count; id++) {
        const struct thread *thread = catalog_thread(catalog, id);
        struct cost cost = cost_of_thread(&profile->threads.items[id]);
        struct ranked *row = ranking_add(&threads, thread_key(thread), cost);
        if (!row->detail ||
            cost_compare(cost, cost_of_thread(&profile->threads.items[row->detail])) < 0)
            row->detail = id;
    }
    ranking_sort(&threads);
    VECTOR_EACH(row, &threads.rows) {
        const struct thread *thread = catalog_thread(catalog, (thread_id)row->detail);
        bool has_ids = thread->tid || !info_get(profile->context->info, "import.no_thread_ids");
        if (cpu_profile_shows(profile, row->cost) &&
            !SINK_ROW(
                sink, cell_number_if(has_ids, thread->pid), cell_number_if(has_ids, thread->tid),
                cell_text(catalog_string(catalog, thread->comm)), COST_CELLS(profile, row->cost)))
            return;
    }
}

const struct table_maker cpu_threads_table = {
    {"threads", "Threads",
     (const struct column[]){{"pid", COLUMN_ID, COLUMN_KEY},
                             {"tid", COLUMN_ID, COLUMN_KEY},
                             {"comm", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             COST_COLUMNS,
                             {0}}},
    fill_threads,
};

// The event that the other tables show comes first.
static void fill_events(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    size_t count = profile->events.rows.count;
    for (size_t i = 0; i < 2 * count; i++) {
        const struct ranked *row = &profile->events.rows.items[i < count ? i : i - count];
        if ((row->key == profile->event_id) != (i < count))
            continue;
        const char *name = catalog_string(profile->context->catalog, (string_id)row->key);
        bool is_clock = cpu_profile_is_clock(profile, name);
        if (!SINK_ROW(sink, cell_text(name), cell_number_if(row->cost.count, row->cost.count),
                      cell_number_if(is_clock, row->cost.weight),
                      cell_number_if(!is_clock, row->cost.weight)))
            return;
    }
}

const struct table_maker cpu_events_table = {
    {"events", "Sampled events",
     (const struct column[]){
         {"event", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
         {"samples", COLUMN_COUNT, COLUMN_MEASURE},
         {"cpu_ns", COLUMN_NS, COLUMN_MEASURE},
         {"events", COLUMN_COUNT, COLUMN_MEASURE},
         {0},
     }},
    fill_events,
    .refuses = FILTER_DURATIONS,
};

static void fill_intervals(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    VECTOR_EACH(interval, &profile->intervals) {
        const struct function *top =
            function_table_get(profile->context->functions, interval->top_function);
        if (!SINK_ROW(sink, cell_number(interval->index * profile->interval_ns),
                      cell_number((interval->index + 1) * profile->interval_ns),
                      cell_samples(profile, interval->cost), cell_time(profile, interval->cost),
                      cell_share(interval->top_cost.weight, interval->cost.weight),
                      cell_text(top->label)))
            return;
    }
}

const struct table_maker cpu_intervals_table = {
    {"intervals", "Over time",
     (const struct column[]){
         {"begin_ns", COLUMN_NS, COLUMN_KEY},
         {"end_ns", COLUMN_NS, COLUMN_DETAIL},
         {"samples", COLUMN_COUNT, COLUMN_MEASURE},
         {"cpu_ns", COLUMN_NS, COLUMN_MEASURE},
         {"top_ratio", COLUMN_RATIO},
         {"top_function", COLUMN_TEXT, COLUMN_LABEL},
         {0},
     },
     TABLE_BY_INTERVAL | TABLE_LISTING},
    fill_intervals,
    .refuses = FILTER_DURATIONS,
};
