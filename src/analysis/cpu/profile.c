// The cpu view: adds up samples.
#include "analysis/cpu/profile.h"

#include "base/clock.h"
#include "base/text.h"

enum {
    DEFAULT_INTERVALS = 20
};

bool cpu_profile_is_clock(const struct cpu_profile *profile, const char *event)
{
    return sampled_event_is_clock(event) && !info_get(profile->context->info, "import.no_periods");
}

static void choose_event(struct cpu_profile *profile, const char *name, size_t length)
{
    profile->event = string_copy_part(name, length);
    profile->is_clock = cpu_profile_is_clock(profile, profile->event);
}

// "cycles" finds "cycles:u", if there is no plain one.
static const char *find_event(const char *recorded, const char *wanted)
{
    if (!recorded || text_list_contains(recorded, wanted))
        return wanted;
    for (const char *at = recorded; at; at = strchr(at, ',')) {
        at += *at == ',';
        if (text_starts_with(at, wanted) && at[strlen(wanted)] == ':')
            return at;
    }
    return wanted;
}

static void *cpu_create(const struct analysis_context *context)
{
    struct cpu_profile *profile = NEW(struct cpu_profile);
    profile->context = context;
    call_tree_init(&profile->tree);
    profile->is_imported = info_get(context->info, "import.format") != NULL;
    profile->always_draws_weights = info_get(context->info, "import.draw_weights") != NULL;
    profile->counts_follow_weights =
        text_starts_with(info_get(context->info, "import.format") ?: "", "vtune");
    const char *events = contents_sampled_events(context->info);
    if (context->options->event)
        events = find_event(events, context->options->event);
    if (events)
        choose_event(profile, events, strcspn(events, ","));
    profile->period_ns =
        max_u64(1, SECONDS(1) / max_u64(1, info_number(context->info, "cpu.frequency_hz", 1000)));
    profile->interval_ns = context->options->interval_ns;
    if (!profile->interval_ns) {
        profile->interval_ns = MILLISECONDS(1);
        while (profile->interval_ns * 10 <=
               (context->end_ns - context->begin_ns) / DEFAULT_INTERVALS * 3)
            profile->interval_ns *= 10;
    }
    return profile;
}

static void listing_cleanup(struct listing *listing)
{
    vector_free(&listing->rows);
    string_pool_cleanup(&listing->strings);
}

static void cpu_destroy(void *state)
{
    struct cpu_profile *profile = state;
    free(profile->event);
    ranking_cleanup(&profile->events);
    ranking_cleanup(&profile->stacks);
    ranking_cleanup(&profile->cuts);
    ranking_cleanup(&profile->with_libraries);
    ranking_cleanup(&profile->paths);
    ranking_cleanup(&profile->interval_functions);
    vector_free(&profile->threads);
    ranking_cleanup(&profile->cycle_costs);
    vector_free(&profile->intervals);
    call_tree_cleanup(&profile->tree);
    free(profile->by_function);
    listing_cleanup(&profile->source);
    listing_cleanup(&profile->disassembly);
    free(profile);
}

static struct thread_tally *tally_of(struct cpu_profile *profile, thread_id thread)
{
    vector_extend(&profile->threads, (size_t)thread + 1);
    return &profile->threads.items[thread];
}

static void add_to_interval(struct cpu_profile *profile, const struct event *event,
                            struct cost cost)
{
    const struct analysis_context *context = profile->context;
    uint64_t index = excess_u64(event->time_ns, context->begin_ns) / profile->interval_ns;
    if (!profile->intervals.count ||
        profile->intervals.items[profile->intervals.count - 1].index < index) {
        vector_push(&profile->intervals, (struct interval){.index = index});
        ranking_cleanup(&profile->interval_functions);
    }
    struct interval *interval = &profile->intervals.items[profile->intervals.count - 1];
    frame_id leaf = catalog_stack(context->catalog, (stack_id)event->sample->stack)->frame;
    function_id function = function_table_of_frame(context->functions, leaf).ids[0];
    const struct ranked *row = ranking_add(&profile->interval_functions, function, cost);
    cost_add(&interval->cost, cost);
    if (cost_compare(row->cost, interval->top_cost) < 0) {
        interval->top_function = function;
        interval->top_cost = row->cost;
    }
}

static void add_sample(struct cpu_profile *profile, const struct event *event)
{
    const struct catalog *catalog = profile->context->catalog;
    const struct sample_event *sample = event->sample;
    struct cost cost = cost_of_sample(sample);
    ranking_add(&profile->events, sample->event, cost);
    if (!profile->event_id) {
        const char *name = catalog_string(catalog, (string_id)sample->event);
        if (!profile->event)
            choose_event(profile, name, strlen(name));
        if (!text_equals(name, profile->event))
            return;
        profile->event_id = (string_id)sample->event;
    }
    if (sample->event != profile->event_id)
        return;
    string_id comm = catalog_thread(catalog, event->thread)->comm;
    ranking_add(&profile->stacks, key_pair(comm, (stack_id)sample->stack), cost);
    cost_add(&tally_of(profile, event->thread)->sampled, cost);
    cost_add(&profile->sampled, cost);
    uint64_t period = cost.count > 1 ? cost.weight / cost.count : cost.weight;
    profile->least_period =
        profile->sampled.count == cost.count ? period : min_u64(profile->least_period, period);
    profile->greatest_period = max_u64(profile->greatest_period, period);
    stack_endings_add(&profile->endings, sample->ending, cost.count);
    if (sample->ending == STACK_CUT_DEPTH || sample->ending == STACK_CUT_NO_RULE)
        ranking_add(&profile->cuts, key_pair((uint32_t)sample->ending, (stack_id)sample->stack),
                    (struct cost){cost.count});
    add_to_interval(profile, event, cost);
}

// It is of no stack, so a filter of stacks cannot judge it.
static void keep_cycle_cost(struct cpu_profile *profile, const struct cycle_cost_event *cost)
{
    const struct analysis_context *context = profile->context;
    if (cost->event != profile->event_id || context->filter->tests_stacks)
        return;
    frame_id frame = catalog_stack(context->catalog, (stack_id)cost->stack)->frame;
    ranking_add(&profile->cycle_costs, function_table_of_frame(context->functions, frame).ids[0],
                (struct cost){cost->weight, cost->weight});
}

static void cpu_consume(void *state, struct event_batch events)
{
    struct cpu_profile *profile = state;
    const struct analysis_context *context = profile->context;
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (event->kind == EVENT_SAMPLE)
            add_sample(profile, event);
        else if (event->kind == EVENT_CYCLE_COST)
            keep_cycle_cost(profile, event->cycle_cost);
        else if (event->kind == EVENT_THREAD_START)
            tally_of(profile, (thread_id)event->thread_start->parent)->children++;
        else if (event->kind == EVENT_CPU_TIME)
            tally_of(profile, event->thread)->metered_ns += filter_prorate(
                context->filter, event->time_ns, event->cpu_time->span_ns, event->cpu_time->cpu_ns);
        else if (event->kind == EVENT_LOSS &&
                 text_equals(catalog_string(context->catalog, (string_id)event->loss->what),
                             LOSS_SAMPLES))
            profile->lost_samples += filter_prorate(context->filter, event->time_ns,
                                                    event->loss->span_ns, event->loss->count);
    }
}

static void add_path(struct cpu_profile *profile, string_id comm, call_id call, struct cost cost)
{
    if (!call)
        call = call_tree_child(&profile->tree, 0,
                               function_table_of_frame(profile->context->functions, 0).ids[0]);
    cost_add(&profile->tree.costs.items[call].self, cost);
    cost_add(&profile->total, cost);
    ranking_add(&profile->paths, key_pair(comm, call), cost);
}

static void add_gaps(struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    for (thread_id id = 0; id < profile->threads.count; id++) {
        for (enum gap_kind kind = 0; kind < GAP_KINDS; kind++) {
            uint64_t gap_ns = profile->threads.items[id].gap_ns[kind];
            if (!gap_ns)
                continue;
            function_id marker = gap_function(profile, kind);
            add_path(profile, catalog_thread(context->catalog, id)->comm,
                     call_tree_child(&profile->tree, 0, marker), (struct cost){0, gap_ns});
        }
    }
}

static struct error *check_event(const struct cpu_profile *profile)
{
    const char *wanted = profile->context->options->event;
    const char *recorded = contents_sampled_events(profile->context->info);
    if (!wanted || profile->event_id || (recorded && text_list_contains(recorded, profile->event)))
        return NULL;
    return error_new("the recording has no samples of %s; it has %s", wanted,
                     recorded ?: "other events");
}

static struct error *cpu_finish(void *state)
{
    struct cpu_profile *profile = state;
    const struct analysis_context *context = profile->context;
    TRY(check_event(profile));
    map_cleanup(&profile->stacks.places);
    VECTOR_EACH(row, &profile->stacks.rows) {
        call_id call = call_tree_of_stack(&profile->tree, context->catalog, context->functions,
                                          (stack_id)row->key);
        add_path(profile, (string_id)(row->key >> 32), call, row->cost);
    }
    cpu_profile_charge_lines(profile);
    cpu_profile_find_gaps(profile);
    add_gaps(profile);
    call_tree_finish(&profile->tree);
    function_table_label(context->functions);
    size_t function_count = profile->function_count = function_table_count(context->functions);
    profile->by_function = NEW_ARRAY(struct call_cost, function_count);
    call_tree_by_function(&profile->tree, profile->by_function, function_count);
    VECTOR_EACH(row, &profile->cycle_costs.rows)
        cost_add(&profile->by_function[row->key].total, row->cost);
    if (cpu_profile_is_uncounted(profile))
        quality_warn(context->quality,
                     "The profile has totals, but does not say how many samples they come from.");
    cpu_profile_assess(profile);
    return NULL;
}

const char *cpu_profile_drawn_unit(const struct cpu_profile *profile)
{
    // Rounding aside. In a heap or lock profile, the counts are of blocks or waits, not of samples.
    bool periods_differ =
        !profile->counts_follow_weights &&
        profile->greatest_period - profile->least_period > profile->least_period / 1000;
    if (!periods_differ && !profile->always_draws_weights && !cpu_profile_is_uncounted(profile))
        return NULL;
    return profile->is_clock ? "ns" : profile->event;
}

uint64_t cpu_profile_mean_period(const struct cpu_profile *profile)
{
    return scale_u64(profile->sampled.weight, 1, profile->sampled.count) ?: profile->period_ns;
}

uint64_t cpu_profile_drawn(const struct cpu_profile *profile, struct cost cost)
{
    if (cpu_profile_drawn_unit(profile))
        return cost.weight;
    // Time that was not sampled is drawn as the samples that it would have given.
    uint64_t period = cpu_profile_mean_period(profile);
    return cost.count ?: (cost.weight + period / 2) / period;
}

bool cpu_profile_shows(const struct cpu_profile *profile, struct cost cost)
{
    const struct analysis_options *options = profile->context->options;
    if (!cost.count && !cost.weight)
        return false;
    return !profile->is_clock ||
           (cost.weight >= options->min_ns && (!options->max_ns || cost.weight <= options->max_ns));
}

const struct analysis analysis_cpu = {
    .view = "cpu",
    .summary = "where the CPU time went",
    .contents = CONTENT_CPU,
    .in_summary = CONTENT_CPU,
    .needs = BIT(EVENT_SAMPLE) | BIT(EVENT_CYCLE_COST) | BIT(EVENT_CPU_TIME) |
             BIT(EVENT_THREAD_START) | BIT(EVENT_LOSS),
    .create = cpu_create,
    .consume = cpu_consume,
    .finish = cpu_finish,
    .destroy = cpu_destroy,
    .tables =
        (const struct table_maker *const[]){
            &cpu_functions_table, &cpu_modules_table, &cpu_commands_table, &cpu_threads_table,
            &cpu_lines_table, &cpu_events_table, &cpu_intervals_table, &cpu_tree_table,
            &cpu_callers_table, &cpu_stacks_table, &cpu_source_table, &cpu_disassembly_table, NULL},
};
