// The wall view: all of each thread's time, by what it was doing and from which stack.
//
// A thread's totals are measured. Its stacks are evidence of where that time went: waits for
// blocked time, and samples for running time and for the time that it waited for a CPU. What they
// leave unexplained goes to a marker, so that functions add up to threads.
#include "analysis/analysis.h"
#include "analysis/kernel/wakers.h"
#include "analysis/ranking.h"
#include "base/text.h"
#include "base/units.h"

enum part {
    PART_RUNNING,
    PART_RUNNABLE,
    PART_THROTTLED,
    PART_BLOCKED,
    PART_UNKNOWN,
    PART_COUNT
};
// Stacks that explain this much of a total are stretched over the rest, which is sampling error.
#define ENOUGH_EVIDENCE_RATIO 0.8

struct wall_thread {
    thread_id id; // under its last name
    uint64_t total_ns;
    uint64_t parts_ns[PART_COUNT];
    uint64_t sampled_ns;
    uint64_t waited_ns;
};

struct wall {
    const struct analysis_context *context;
    VECTOR(struct wall_thread) threads;
    struct map thread_places; // by tid and generation; index + 1
    struct ranking samples;   // by thread's index and stack
    struct ranking waits;
    uint64_t endings[STACK_ENDING_COUNT];
    uint64_t totals_ns[PART_COUNT];
    struct call_tree tree;
    struct ranking paths;               // by comm and call
    VECTOR(struct wall_thread) by_call; // only the parts are used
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
    vector_free(&wall->threads);
    vector_free(&wall->by_call);
    map_cleanup(&wall->thread_places);
    ranking_cleanup(&wall->samples);
    ranking_cleanup(&wall->waits);
    ranking_cleanup(&wall->paths);
    call_tree_cleanup(&wall->tree);
    free(wall);
}

static uint32_t thread_index(struct wall *wall, thread_id id)
{
    const struct thread *thread = catalog_thread(wall->context->catalog, id);
    union map_value *place = map_put(&wall->thread_places, thread_key(thread));
    if (!place->number) {
        vector_push(&wall->threads, (struct wall_thread){0});
        place->number = wall->threads.count;
    }
    wall->threads.items[place->number - 1].id = id;
    return (uint32_t)place->number - 1;
}

static void add_times(struct wall_thread *thread, const struct filter *filter,
                      const struct event *event)
{
    const struct thread_time_event *time = event->thread_time;
    uint64_t throttled_ns = min_u64(time->throttled_ns, time->runnable_ns);
    const uint64_t parts[PART_COUNT] = {
        time->running_ns, time->runnable_ns - throttled_ns, throttled_ns, time->blocked_ns,
        excess_u64(time->span_ns, time->running_ns + time->runnable_ns + time->blocked_ns)};
    for (enum part part = 0; part < PART_COUNT; part++) {
        uint64_t inside_ns = filter_prorate(filter, event->time_ns, time->span_ns, parts[part]);
        thread->parts_ns[part] += inside_ns;
        thread->total_ns += inside_ns;
    }
}

static void wall_consume(void *state, struct event_batch events)
{
    struct wall *wall = state;
    const struct analysis_context *context = wall->context;
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        bool is_sample = event->kind == EVENT_SAMPLE &&
                         sampled_event_is_clock(
                             catalog_string(context->catalog, (string_id)event->sample->event));
        if (!is_sample && event->kind != EVENT_WAIT && event->kind != EVENT_THREAD_TIME)
            continue;
        uint32_t index = thread_index(wall, event->thread);
        struct wall_thread *thread = &wall->threads.items[index];
        if (event->kind == EVENT_THREAD_TIME) {
            add_times(thread, context->filter, event);
            continue;
        }
        uint64_t ns = is_sample ? event->sample->weight
                                : filter_prorate(context->filter, event->time_ns,
                                                 event->wait->span_ns, event->wait->span_ns);
        uint64_t stack = is_sample ? event->sample->stack : event->wait->stack;
        ranking_add(is_sample ? &wall->samples : &wall->waits, key_pair(index, (stack_id)stack),
                    (struct cost){1, ns});
        *(is_sample ? &thread->sampled_ns : &thread->waited_ns) += ns;
        wall->endings[min_u64(is_sample ? event->sample->ending : event->wait->ending,
                              STACK_CUT_NO_RULE)]++;
    }
}

static void add_path(struct wall *wall, const struct wall_thread *thread, call_id call,
                     enum part part, uint64_t ns)
{
    static const char *const leaves[PART_COUNT] = {
        [PART_RUNNABLE] = "[waiting for a CPU]", [PART_THROTTLED] = "[throttled by CPU quota]"};
    if (!ns || !call)
        return;
    if (leaves[part])
        call = call_tree_child(&wall->tree, call,
                               function_table_marker(wall->context->functions, leaves[part], ""));
    wall->tree.costs.items[call].self.weight += ns;
    vector_extend(&wall->by_call, wall->tree.calls.count);
    wall->by_call.items[call].parts_ns[part] += ns;
    ranking_add(&wall->paths,
                key_pair(catalog_thread(wall->context->catalog, thread->id)->comm, call),
                (struct cost){0, ns});
}

// How much of a part the thread's stacks are taken to explain.
static uint64_t explained_ns(const struct wall *wall, const struct wall_thread *thread,
                             enum part part)
{
    uint64_t measured_ns = thread->parts_ns[part == PART_BLOCKED ? PART_BLOCKED : PART_RUNNING];
    uint64_t seen_ns = part == PART_BLOCKED ? thread->waited_ns : thread->sampled_ns;
    if (!seen_ns || !measured_ns || part == PART_UNKNOWN)
        return 0;
    if (seen_ns >= measured_ns || (!wall->context->filter->tests_stacks &&
                                   (double)seen_ns >= ENOUGH_EVIDENCE_RATIO * (double)measured_ns))
        return thread->parts_ns[part];
    return (uint64_t)((unsigned __int128)thread->parts_ns[part] * seen_ns / measured_ns);
}

static void spread(struct wall *wall, const struct ranking *evidence, enum part part)
{
    const struct analysis_context *context = wall->context;
    VECTOR_EACH(row, &evidence->rows) {
        const struct wall_thread *thread = &wall->threads.items[row->key >> 32];
        uint64_t seen_ns =
            max_u64(1, part == PART_BLOCKED ? thread->waited_ns : thread->sampled_ns);
        add_path(wall, thread,
                 call_tree_of_stack(&wall->tree, context->catalog, context->functions,
                                    (stack_id)row->key),
                 part,
                 (uint64_t)((unsigned __int128)explained_ns(wall, thread, part) * row->cost.weight /
                            seen_ns));
    }
}

static void assess(const struct wall *wall, uint64_t total_ns, uint64_t stackless_ns)
{
    struct quality *quality = wall->context->quality;
    uint64_t stacks = 0;
    for (size_t i = 0; i < STACK_ENDING_COUNT; i++)
        stacks += wall->endings[i];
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
    quality->samples = stacks;
    quality->whole_stack_ratio = stacks ? (double)wall->endings[STACK_WHOLE] / (double)stacks : NAN;
    quality->joined_stack_ratio =
        stacks ? (double)wall->endings[STACK_JOINED] / (double)stacks : NAN;
    if (wall->totals_ns[PART_THROTTLED] > total_ns / 100)
        quality_note(quality, "Threads were throttled by their cgroup's CPU quota for %s.",
                     duration_text(wall->totals_ns[PART_THROTTLED]).text);
    if (stackless_ns > total_ns / 10)
        quality_note(
            quality,
            "%s of the threads' time has no stack: it was in the kernel, in brief threads or "
            "waits, or among lost events. With sudo, every switch gives a stack.",
            percent_text((double)stackless_ns / (double)total_ns).text);
}

static struct error *wall_finish(void *state)
{
    static const char *const markers[PART_COUNT] = {"[running, no stack]", "[runnable, no stack]",
                                                    "[runnable, no stack]", "[blocked, no stack]",
                                                    "[unknown]"};
    struct wall *wall = state;
    const struct analysis_context *context = wall->context;
    if (!text_list_contains(info_get(context->info, "sources") ?: "wall", "wall"))
        return error_new("the recording has no waiting time; record with --wall");
    uint64_t total_ns = 0;
    uint64_t stackless_ns = 0;
    for (enum part part = 0; part < PART_COUNT; part++) {
        spread(wall, part == PART_BLOCKED ? &wall->waits : &wall->samples, part);
        VECTOR_EACH(thread, &wall->threads) {
            wall->totals_ns[part] += thread->parts_ns[part];
            total_ns += thread->parts_ns[part];
            uint64_t rest_ns = thread->parts_ns[part] - explained_ns(wall, thread, part);
            if (!rest_ns || context->filter->tests_stacks)
                continue;
            stackless_ns += rest_ns;
            add_path(wall, thread,
                     call_tree_child(&wall->tree, 0,
                                     function_table_marker(context->functions, markers[part], "")),
                     part, rest_ns);
        }
    }
    vector_extend(&wall->by_call, wall->tree.calls.count);
    call_tree_finish(&wall->tree);
    function_table_label(context->functions);
    if (!context->quality->samples)
        assess(wall, total_ns, stackless_ns);
    return NULL;
}

#define PART_COLUMNS                                                                    \
    {"total_ns", COLUMN_NS, COLUMN_MEASURE}, {"running_ns", COLUMN_NS, COLUMN_MEASURE}, \
        {"runnable_ns", COLUMN_NS, COLUMN_MEASURE},                                     \
        {"throttled_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_SPARSE},                    \
        {"blocked_ns", COLUMN_NS, COLUMN_MEASURE},                                      \
        {"unknown_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_SPARSE},                      \
    {                                                                                   \
        0                                                                               \
    }
// Throttled time is part of runnable time.
#define PART_CELLS(total, parts)                                                  \
    cell_number(total), cell_number((parts)[PART_RUNNING]),                       \
        cell_number((parts)[PART_RUNNABLE] + (parts)[PART_THROTTLED]),            \
        cell_number((parts)[PART_THROTTLED]), cell_number((parts)[PART_BLOCKED]), \
        cell_number((parts)[PART_UNKNOWN])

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
    for (size_t i = 0; i < wall->threads.count; i++)
        ranking_add(&order, i, (struct cost){0, wall->threads.items[i].total_ns});
    ranking_sort(&order);
    VECTOR_EACH(row, &order.rows) {
        const struct wall_thread *tally = &wall->threads.items[row->key];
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
    struct wall_thread *calls = memory_copy(wall->by_call.items, tree->calls.count * sizeof *calls);
    for (call_id id = tree->calls.count; --id;) {
        for (enum part part = 0; part < PART_COUNT; part++)
            calls[call_tree_get(tree, id)->parent].parts_ns[part] += calls[id].parts_ns[part];
    }
    SCOPED(memory) struct wall_thread *totals = NEW_ARRAY(struct wall_thread, count);
    SCOPED(memory) bool *outermost = call_tree_find_outermost(tree, count);
    SCOPED(ranking) struct ranking order = {0};
    for (call_id id = tree->calls.count; --id;) {
        if (!outermost[id])
            continue;
        function_id function = call_tree_get(tree, id)->function;
        for (enum part part = 0; part < PART_COUNT; part++)
            totals[function].parts_ns[part] += calls[id].parts_ns[part];
        ranking_add(&order, function, tree->costs.items[id].total);
    }
    ranking_sort(&order);
    VECTOR_EACH(row, &order.rows) {
        const struct function *function = function_table_get(functions, (function_id)row->key);
        if (is_shown(wall, row->cost.weight) &&
            !SINK_ROW(sink, cell_text(function->label), cell_text(function->module),
                      PART_CELLS(row->cost.weight, totals[row->key].parts_ns)))
            return;
    }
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

static const struct table_maker wakers_table = {WAKERS_TABLE(0), fill_wakers};

static const struct table_maker threads_table = {
    {"threads", "Threads' time",
     (const struct column[]){{"pid", COLUMN_ID, COLUMN_KEY},
                             {"tid", COLUMN_ID, COLUMN_KEY},
                             {"comm", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             PART_COLUMNS},
     TABLE_IN_SUMMARY},
    fill_threads,
};

static const struct table_maker functions_table = {
    {"functions", "Functions, with their callees",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
                             {"module", COLUMN_TEXT, COLUMN_KEY},
                             PART_COLUMNS}},
    fill_functions,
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
    .source = "wall",
    .needs = BIT(EVENT_SAMPLE) | BIT(EVENT_WAIT) | BIT(EVENT_THREAD_TIME),
    .create = wall_create,
    .consume = wall_consume,
    .finish = wall_finish,
    .destroy = wall_destroy,
    .tables = (const struct table_maker *const[]){&threads_table, &functions_table, &wakers_table,
                                                  &stacks_table, NULL},
};
