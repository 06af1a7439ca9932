// The wall view: all of each thread's time, by what it was doing and from which stack.
// What stacks leave unexplained goes to a marker, so that functions add up to threads.
#include "analysis/analysis.h"
#include "analysis/cpu/profile.h"
#include "analysis/kernel/wakers.h"
#include "analysis/lock_holders.h"
#include "analysis/source_file.h"
#include "analysis/wall_evidence.h"
#include "base/text.h"
#include "base/units.h"
#include "read/source_lines.h"

struct parts {
    uint64_t ns[THREAD_STATE_COUNT];
};

struct wall {
    const struct analysis_context *context;
    struct wall_evidence evidence;
    uint64_t totals_ns[THREAD_STATE_COUNT];
    struct call_tree tree;
    struct ranking paths; // by comm and call
    VECTOR(struct parts) by_call;
    bool has_lock_waits;
};

static void *wall_create(const struct analysis_context *context)
{
    struct wall *wall = NEW(struct wall);
    wall->context = context;
    call_tree_init(&wall->tree);
    return wall;
}

static void wall_destroy(void *state)
{
    struct wall *wall = state;
    wall_evidence_cleanup(&wall->evidence);
    vector_free(&wall->by_call);
    ranking_cleanup(&wall->paths);
    call_tree_cleanup(&wall->tree);
    free(wall);
}

static void wall_consume(void *state, struct event_batch events)
{
    struct wall *wall = state;
    for (size_t i = 0; i < events.count; i++) {
        const struct event *event = &events.items[i];
        wall_evidence_add(&wall->evidence, wall->context, event);
        wall->has_lock_waits |= event->kind == EVENT_WAIT && event->wait->lock;
    }
}

static void wall_take_states(void *state, struct state_spans spans)
{
    struct wall *wall = state;
    wall_evidence_add_states(&wall->evidence, wall->context, spans);
}

static void add_path(struct wall *wall, const struct wall_thread *thread, call_id call,
                     enum thread_state part, uint64_t ns)
{
    static const char *const leaves[THREAD_STATE_COUNT] = {
        [THREAD_RUNNABLE] = "[waiting for a CPU]", [THREAD_THROTTLED] = "[throttled by CPU quota]"};
    if (!ns || !call)
        return;
    if (leaves[part])
        call = call_tree_child(&wall->tree, call,
                               function_table_marker(wall->context->functions, leaves[part], ""));
    wall->tree.costs.items[call].self.weight += ns;
    vector_extend(&wall->by_call, wall->tree.calls.count);
    wall->by_call.items[call].ns[part] += ns;
    ranking_add(&wall->paths,
                key_pair(catalog_thread(wall->context->catalog, thread->id)->comm, call),
                (struct cost){0, ns});
}

static void spread(struct wall *wall, enum thread_state part)
{
    const struct analysis_context *context = wall->context;
    VECTOR_EACH(row, &wall->evidence.stacks[stacks_kind_of(part)].rows) {
        const struct wall_thread *thread = &wall->evidence.threads.items[row->key >> 32];
        add_path(wall, thread,
                 call_tree_of_stack(&wall->tree, context->catalog, context->functions,
                                    (stack_id)row->key),
                 part, wall_share_ns(thread, context->filter, part, row->cost));
    }
}

static void assess(const struct wall *wall, uint64_t total_ns, uint64_t stackless_ns)
{
    struct quality *quality = wall->context->quality;
    double frames = 0;
    double named = 0;
    for (call_id id = 1; id < wall->tree.calls.count; id++) {
        const struct function *function =
            function_table_get(wall->context->functions, call_tree_get(&wall->tree, id)->function);
        double weight =
            function->kind == STEP_MARKER ? 0 : (double)wall->tree.costs.items[id].total.weight;
        frames += weight;
        named += function->named ? weight : 0;
    }
    quality->named_frame_ratio = frames > 0 ? named / frames : NAN;
    stack_endings_assess(&wall->evidence.endings, wall->context->info, quality);
    if (wall->totals_ns[THREAD_THROTTLED] > total_ns / 100)
        quality_note(quality, "Threads were throttled by their cgroup's CPU quota for %s.",
                     duration_text(wall->totals_ns[THREAD_THROTTLED]).text);
    if (stackless_ns > total_ns / 10)
        quality_note(
            quality,
            "%s of the threads' time has no stack: it was in the kernel, in brief threads or "
            "waits, or among lost events. With sudo, every switch gives a stack.",
            percent_text((double)stackless_ns / (double)total_ns).text);
}

// Under a filter of stacks, a thread's time is what the chosen stacks explain.
static void keep_explained(struct wall_thread *thread, const struct filter *filter)
{
    struct wall_thread whole = *thread;
    thread->total_ns = 0;
    for (enum thread_state part = 0; part < THREAD_STATE_COUNT; part++)
        thread->total_ns += thread->parts_ns[part] = wall_explained_ns(&whole, filter, part);
}

static struct error *wall_finish(void *state)
{
    static const char *const markers[THREAD_STATE_COUNT] = {
        "[running, no stack]", "[runnable, no stack]", "[runnable, no stack]",
        "[blocked, no stack]", "[unknown]"};
    struct wall *wall = state;
    const struct analysis_context *context = wall->context;
    uint64_t total_ns = 0;
    uint64_t stackless_ns = 0;
    wall_evidence_finish(&wall->evidence);
    for (enum thread_state part = 0; part < THREAD_STATE_COUNT; part++) {
        spread(wall, part);
        VECTOR_EACH(thread, &wall->evidence.threads) {
            wall->totals_ns[part] += thread->parts_ns[part];
            total_ns += thread->parts_ns[part];
            uint64_t rest_ns =
                thread->parts_ns[part] - wall_explained_ns(thread, context->filter, part);
            if (!rest_ns || context->filter->tests_stacks)
                continue;
            stackless_ns += rest_ns;
            add_path(wall, thread,
                     call_tree_child(&wall->tree, 0,
                                     function_table_marker(context->functions, markers[part], "")),
                     part, rest_ns);
        }
    }
    VECTOR_EACH(thread, &wall->evidence.threads) {
        if (context->filter->tests_stacks)
            keep_explained(thread, context->filter);
    }
    vector_extend(&wall->by_call, wall->tree.calls.count);
    call_tree_finish(&wall->tree);
    function_table_label(context->functions);
    assess_sampling_method(context);
    if (info_get(context->info, INFO_CPU_METHOD) &&
        (filter_kinds_of(context->filter->settings) & FILTER_TIME))
        quality_note(context->quality,
                     "Without perf events there are no exact switches, so each end of the chosen "
                     "time gets a share of totals that span up to a quarter of a second.");
    if (!context->quality->samples)
        assess(wall, total_ns, stackless_ns);
    return NULL;
}

#define PART_COLUMNS                                                                    \
    {"total_ns", COLUMN_NS, COLUMN_MEASURE}, {"running_ns", COLUMN_NS, COLUMN_MEASURE}, \
        {"runnable_ns", COLUMN_NS, COLUMN_MEASURE},                                     \
        {"throttled_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_SPARSE},                    \
        {"blocked_ns", COLUMN_NS, COLUMN_MEASURE},                                      \
    {                                                                                   \
        "unknown_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_SPARSE                         \
    }
// Throttled time is part of runnable time.
#define PART_CELLS(total, parts)                                                      \
    cell_number(total), cell_number((parts)[THREAD_RUNNING]),                         \
        cell_number((parts)[THREAD_RUNNABLE] + (parts)[THREAD_THROTTLED]),            \
        cell_number((parts)[THREAD_THROTTLED]), cell_number((parts)[THREAD_BLOCKED]), \
        cell_number((parts)[THREAD_UNKNOWN])

static bool is_shown(const struct wall *wall, uint64_t ns)
{
    const struct analysis_options *options = wall->context->options;
    return ns && ns >= options->min_ns && (!options->max_ns || ns <= options->max_ns);
}

static void fill_threads(void *state, struct table_sink *sink)
{
    const struct wall *wall = state;
    const struct catalog *catalog = wall->context->catalog;
    SCOPED(ranking) struct ranking order = {0};
    for (size_t i = 0; i < wall->evidence.threads.count; i++)
        ranking_add(&order, i, (struct cost){0, wall->evidence.threads.items[i].total_ns});
    ranking_sort(&order);
    VECTOR_EACH(row, &order.rows) {
        const struct wall_thread *tally = &wall->evidence.threads.items[row->key];
        const struct thread *thread = catalog_thread(catalog, tally->id);
        if (is_shown(wall, tally->total_ns) &&
            !SINK_ROW(sink, cell_number(thread->pid), cell_number(thread->tid),
                      cell_text(catalog_string(catalog, thread->comm)),
                      PART_CELLS(tally->total_ns, tally->parts_ns)))
            return;
    }
}

static void fill_functions(void *state, struct table_sink *sink)
{
    const struct wall *wall = state;
    const struct function_table *functions = wall->context->functions;
    const struct call_tree *tree = &wall->tree;
    size_t count = function_table_count(functions);
    // Each call's parts, with its callees'.
    SCOPED(memory)
    struct parts *calls = memory_copy(wall->by_call.items, tree->calls.count * sizeof *calls);
    for (call_id id = tree->calls.count; --id;) {
        for (enum thread_state part = 0; part < THREAD_STATE_COUNT; part++)
            calls[call_tree_get(tree, id)->parent].ns[part] += calls[id].ns[part];
    }
    SCOPED(memory) struct parts *totals = NEW_ARRAY(struct parts, count);
    SCOPED(memory) bool *outermost = call_tree_find_outermost(tree, count);
    SCOPED(ranking) struct ranking order = {0};
    for (call_id id = tree->calls.count; --id;) {
        if (!outermost[id])
            continue;
        function_id function = call_tree_get(tree, id)->function;
        for (enum thread_state part = 0; part < THREAD_STATE_COUNT; part++)
            totals[function].ns[part] += calls[id].ns[part];
        ranking_add(&order, function, tree->costs.items[id].total);
    }
    ranking_sort(&order);
    VECTOR_EACH(row, &order.rows) {
        const struct function *function = function_table_get(functions, (function_id)row->key);
        if (is_shown(wall, row->cost.weight) &&
            !SINK_ROW(sink, cell_text(function->label), cell_text(function->module),
                      PART_CELLS(row->cost.weight, totals[row->key].ns),
                      cell_text(function->language)))
            return;
    }
}

struct line_tally {
    struct pool keys;
    struct ranking order;
    VECTOR(struct parts) parts; // by key
};

static void add_to_line(struct line_tally *lines, const struct analysis_context *context,
                        frame_id frame, enum thread_state part, uint64_t ns)
{
    uint32_t line = line_key_intern(&lines->keys, context->catalog, context->functions, frame);
    if (!line)
        return;
    vector_extend(&lines->parts, lines->keys.count);
    lines->parts.items[line].ns[part] += ns;
    ranking_add(&lines->order, line, (struct cost){0, ns});
}

static void add_up_lines(const struct wall *wall, struct line_tally *lines)
{
    const struct analysis_context *context = wall->context;
    SCOPED(memory)
    struct calling_frames *by_stack =
        calling_frames_find(&wall->tree, context->catalog, context->functions);
    for (enum thread_state part = 0; part < THREAD_STATE_COUNT; part++) {
        VECTOR_EACH(row, &wall->evidence.stacks[stacks_kind_of(part)].rows) {
            const struct wall_thread *thread = &wall->evidence.threads.items[row->key >> 32];
            uint64_t ns = wall_share_ns(thread, context->filter, part, row->cost);
            add_to_line(lines, context, by_stack[(stack_id)row->key].own, part, ns);
            add_to_line(lines, context, by_stack[(stack_id)row->key].library, part, ns);
        }
    }
    ranking_sort(&lines->order);
}

static void fill_lines(void *state, struct table_sink *sink)
{
    const struct wall *wall = state;
    const struct analysis_context *context = wall->context;
    struct line_tally lines = {0};
    pool_init(&lines.keys, sizeof(struct line_key));
    add_up_lines(wall, &lines);
    VECTOR_EACH(row, &lines.order.rows) {
        const struct line_key *key = pool_get(&lines.keys, (uint32_t)row->key);
        const struct function *function =
            function_table_get(context->functions, (function_id)key->function);
        SCOPED(memory)
        char *file = source_path_map(&context->options->source_maps,
                                     catalog_string(context->catalog, key->file));
        if (is_shown(wall, row->cost.weight) &&
            !SINK_ROW(sink, cell_text(file), cell_number(key->line), cell_text(function->label),
                      PART_CELLS(row->cost.weight, lines.parts.items[row->key].ns),
                      cell_bool(function_is_own(function)), cell_text(function->language)))
            break;
    }
    pool_cleanup(&lines.keys);
    ranking_cleanup(&lines.order);
    vector_free(&lines.parts);
}

static void fill_stacks(void *state, struct table_sink *sink)
{
    struct wall *wall = state;
    SCOPED(memory)
    struct stack_step *steps = call_tree_steps(&wall->tree, wall->context->functions);
    ranking_sort(&wall->paths);
    VECTOR_EACH(row, &wall->paths.rows) {
        if (is_shown(wall, row->cost.weight) &&
            !SINK_ROW(
                sink,
                cell_text(catalog_string(wall->context->catalog, (string_id)(row->key >> 32))),
                cell_stack(&steps[(call_id)row->key]), cell_number(row->cost.weight)))
            return;
    }
}

static void fill_wakers(void *state, struct table_sink *sink)
{
    wakers_write(((const struct wall *)state)->context, sink);
}

static void fill_holders(void *state, struct table_sink *sink)
{
    const struct wall *wall = state;
    if (wall->has_lock_waits)
        lock_holders_write(wall->context, sink);
}

static const struct table_maker holders_table = {LOCK_HOLDERS_TABLE(TABLE_IN_SUMMARY),
                                                 fill_holders};

static const struct table_maker wakers_table = {WAKERS_TABLE(0), fill_wakers,
                                                .contents = CONTENT_SCHED};

static const struct table_maker threads_table = {
    {"threads", "Threads' time",
     (const struct column[]){{"pid", COLUMN_ID, COLUMN_KEY},
                             {"tid", COLUMN_ID, COLUMN_KEY},
                             {"comm", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             PART_COLUMNS,
                             {0}},
     TABLE_IN_SUMMARY},
    fill_threads,
};

static const struct table_maker functions_table = {
    {"functions", "Functions, with their callees",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             {"module", COLUMN_TEXT, COLUMN_KEY},
                             PART_COLUMNS,
                             LANGUAGE_COLUMN,
                             {0}}},
    fill_functions,
};

static const struct table_maker lines_table = {
    {"lines", "Source lines, with the libraries that they call",
     (const struct column[]){{"file", COLUMN_TEXT, COLUMN_KEY},
                             {"line", COLUMN_ID, COLUMN_KEY},
                             {"function", COLUMN_TEXT, COLUMN_LABEL},
                             PART_COLUMNS,
                             {"is_own", COLUMN_BOOL, COLUMN_DETAIL},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}}},
    fill_lines,
    .when_empty = "It has only lines of Python, Java and JavaScript.",
};

static const struct table_maker stacks_table = {
    {"stacks", "Whole stacks",
     (const struct column[]){{"comm", COLUMN_TEXT, COLUMN_KEY},
                             {"stack", COLUMN_STACK, COLUMN_KEY | COLUMN_LABEL},
                             {"total_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_WEIGHT},
                             {0}},
     TABLE_ON_REQUEST},
    fill_stacks,
};

const struct analysis analysis_wall = {
    .view = "wall",
    .summary = "all of each thread's time: running, runnable or blocked",
    .contents = CONTENT_WALL,
    .in_summary = CONTENT_WALL,
    .refuses = FILTER_CPUS,
    .needs = BIT(EVENT_SAMPLE) | BIT(EVENT_WAIT),
    .create = wall_create,
    .consume = wall_consume,
    .take_states = wall_take_states,
    .finish = wall_finish,
    .destroy = wall_destroy,
    .tables =
        (const struct table_maker *const[]){&threads_table, &functions_table, &lines_table,
                                            &holders_table, &wakers_table, &stacks_table, NULL},
};
