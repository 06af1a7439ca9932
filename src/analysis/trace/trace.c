// The trace view: every sample with its time and stack, as timeline viewers need them. The cpu view
// runs inside it, to choose the event and to judge the quality.
#include "analysis/trace/trace.h"

#include "analysis/source_file.h"
#include "base/text.h"

static void *trace_create(const struct analysis_context *context)
{
    struct trace *trace = NEW(struct trace);
    trace->context = context;
    call_tree_init_lines(&trace->nodes, SIZE_MAX);
    if (context->reading->contents & CONTENT_CPU)
        trace->cpu = analysis_cpu.create(context);
    trace_start_activity(trace);
    return trace;
}

static void trace_destroy(void *state)
{
    struct trace *trace = state;
    if (trace->cpu)
        analysis_cpu.destroy(trace->cpu);
    call_tree_cleanup(&trace->nodes);
    vector_free(&trace->samples);
    trace_activity_cleanup(trace);
    free(trace);
}

static void trace_consume(void *state, struct event_batch events)
{
    struct trace *trace = state;
    if (trace->cpu)
        analysis_cpu.consume(trace->cpu, events);
    bool has_times = !text_equals(info_get(trace->context->info, "clock") ?: "", "none");
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (event->kind != EVENT_SAMPLE) {
            trace_take_activity(trace, event);
            continue;
        }
        const struct sample_event *sample = event->sample;
        if (trace->cpu && sample->event == trace->cpu->event_id &&
            trace->samples.count <= MAX_TRACE_ROWS)
            vector_push(&trace->samples,
                        (struct trace_sample){
                            has_times ? event->time_ns : UINT64_MAX, cost_of_sample(sample),
                            event->thread,
                            call_tree_of_stack(&trace->nodes, trace->context->catalog,
                                               trace->context->functions, (stack_id)sample->stack),
                            (uint32_t)sample->cpu});
    }
}

// Time that was not sampled counts as the samples that it would have given, at no certain time.
static void add_gaps(struct trace *trace)
{
    const struct cpu_profile *cpu = trace->cpu;
    uint64_t sample_ns = cpu_profile_mean_period(cpu);
    for (thread_id id = 0; id < cpu->threads.count; id++) {
        for (enum gap_kind kind = 0; kind < GAP_KINDS; kind++) {
            uint64_t gap_ns = cpu->threads.items[id].gap_ns[kind];
            if (!gap_ns)
                continue;
            call_id node = call_tree_child(&trace->nodes, 0, gap_function(cpu, kind));
            struct cost cost = {(gap_ns + sample_ns / 2) / sample_ns, gap_ns};
            vector_push(&trace->samples,
                        (struct trace_sample){UINT64_MAX, cost, id, node, UNKNOWN_CPU});
        }
    }
}

static struct error *trace_finish(void *state)
{
    struct trace *trace = state;
    if (trace->samples.count > MAX_TRACE_ROWS)
        return error_new("there are more than the limit of %d samples; choose some with --begin, "
                         "--end or --pid",
                         MAX_TRACE_ROWS);
    trace_finish_activity(trace);
    if (trace->cpu) {
        TRY(analysis_cpu.finish(trace->cpu));
        add_gaps(trace);
    }
    function_table_label(trace->context->functions);
    return NULL;
}

static void fill_nodes(void *state, struct table_sink *sink)
{
    const struct trace *trace = state;
    const struct analysis_context *context = trace->context;
    for (uint32_t id = 1; id < trace->nodes.calls.count; id++) {
        const struct call *node = call_tree_get(&trace->nodes, id);
        const struct function *function = function_table_get(context->functions, node->function);
        SCOPED(memory)
        char *file = source_path_map(&context->options->source_maps,
                                     catalog_string(context->catalog, node->file));
        if (!SINK_ROW(sink, cell_number(id), cell_number_if(node->parent, node->parent),
                      cell_text(function->label), cell_text(function->module), cell_text(file),
                      cell_number_if(node->line, node->line),
                      cell_text(step_styles[function->kind].name), cell_text(function->language)))
            return;
    }
}

static const struct table_maker nodes_table = {
    {"nodes", "The tree of stacks",
     (const struct column[]){{"node", COLUMN_ID, COLUMN_KEY},
                             {"parent", COLUMN_ID},
                             {"function", COLUMN_TEXT, COLUMN_LABEL},
                             {"module", COLUMN_TEXT},
                             {"file", COLUMN_TEXT, COLUMN_DETAIL},
                             {"line", COLUMN_ID, COLUMN_DETAIL},
                             {"kind", COLUMN_TEXT},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_FOR_SCRIPTS},
    fill_nodes,
};

static void fill_samples(void *state, struct table_sink *sink)
{
    const struct trace *trace = state;
    const struct catalog *catalog = trace->context->catalog;
    VECTOR_EACH(sample, &trace->samples) {
        const struct function *function = function_table_get(
            trace->context->functions, call_tree_get(&trace->nodes, sample->node)->function);
        if (!SINK_ROW(sink, cell_since_start(trace, sample->time_ns),
                      THREAD_CELLS(catalog, sample->thread),
                      cell_number_if(sample->cpu != UNKNOWN_CPU, sample->cpu),
                      cell_number(sample->node), cell_text(trace->cpu->event),
                      cell_number(sample->cost.count), cell_time(trace->cpu, sample->cost),
                      cell_number_if(!trace->cpu->is_clock, sample->cost.weight),
                      cell_number(cpu_profile_drawn(trace->cpu, sample->cost)),
                      cell_text(function->label), cell_text(function->language)))
            return;
    }
}

static const struct table_maker samples_table;

static const struct table *describe_samples(void *state)
{
    struct trace *trace = state;
    trace->samples_table = samples_table.table;
    trace->samples_table.weighs = trace->cpu ? cpu_profile_drawn_unit(trace->cpu) : NULL;
    return &trace->samples_table;
}

static const struct table_maker samples_table = {
    {"samples", "Samples",
     (const struct column[]){{"time_ns", COLUMN_NS},
                             THREAD_COLUMNS,
                             {"cpu", COLUMN_ID},
                             {"node", COLUMN_ID, COLUMN_DETAIL},
                             {"event", COLUMN_TEXT, COLUMN_DETAIL},
                             {"samples", COLUMN_COUNT, COLUMN_DETAIL},
                             {"cpu_ns", COLUMN_NS},
                             {"events", COLUMN_COUNT},
                             {"drawn_samples", COLUMN_COUNT, COLUMN_DETAIL},
                             {"function", COLUMN_TEXT, COLUMN_LABEL},
                             LANGUAGE_COLUMN,
                             {0}}},
    fill_samples,
    .describe = describe_samples,
};

const struct analysis analysis_trace = {
    .view = "trace",
    .summary = "every sample, call and change of state, as timeline exports have them",
    .needs = BIT(EVENT_SAMPLE) | BIT(EVENT_CPU_TIME) | BIT(EVENT_THREAD_START) | BIT(EVENT_CALL) |
             BIT(EVENT_WAIT) | BIT(EVENT_CPU_COUNTER) | BIT(EVENT_MEMORY_USAGE) | TXN_EVENTS,
    .create = trace_create,
    .consume = trace_consume,
    .finish = trace_finish,
    .destroy = trace_destroy,
    .tables = (const struct table_maker *const[]){&nodes_table, &samples_table, &trace_spans_table,
                                                  &trace_counters_table, NULL},
};
