// The trace view's spans (calls, transactions and the states of threads) and counters.
#include <inttypes.h>

#include "analysis/kernel/pass.h"
#include "analysis/trace/trace.h"
#include "base/clock.h"
#include "base/text.h"
#include "store/event_reader.h"

static void add_span(struct trace *trace, struct trace_span span)
{
    const struct analysis_options *options = trace->context->options;
    if (span.kind != SPAN_TRANSACTION && (span.duration_ns < options->min_ns ||
                                          (options->max_ns && span.duration_ns > options->max_ns)))
        return;
    uint64_t early_ns = excess_u64(trace->context->begin_ns, span.begin_ns);
    span.begin_ns += early_ns;
    span.duration_ns = excess_u64(span.duration_ns, early_ns);
    trace->is_full |= trace->spans.count == MAX_TRACE_ROWS;
    if (!trace->is_full)
        vector_push(&trace->spans, span);
}

static void add_count(struct trace *trace, const struct event *event, const char *name,
                      uint64_t value)
{
    trace->is_full |= trace->counts.count == MAX_TRACE_ROWS;
    if (!trace->is_full)
        vector_push(
            &trace->counts,
            (struct trace_count){event->time_ns, value, string_pool_keep(&trace->names, name),
                                 catalog_thread(trace->context->catalog, event->thread)->pid});
}

static function_id leaf_of(const struct trace *trace, uint64_t stack)
{
    frame_id frame = catalog_stack(trace->context->catalog, (stack_id)stack)->frame;
    return function_table_of_frame(trace->context->functions, frame).ids[0];
}

static struct thread_state *state_of(struct trace *trace, thread_id thread)
{
    uint64_t key = thread_key(catalog_thread(trace->context->catalog, thread));
    uint64_t *place = &map_put(&trace->state_places, key)->number;
    if (!*place) {
        vector_push(&trace->states, (struct thread_state){thread});
        *place = trace->states.count;
    }
    return &trace->states.items[*place - 1];
}

// Ends the state, and returns as much of it as the filters let through.
static struct trace_span take_state(const struct trace *trace, struct thread_state *state,
                                    uint64_t time_ns)
{
    const struct filter *filter = trace->context->filter;
    struct trace_span span = {max_u64(state->since_ns, filter->begin_ns), .name = state->name,
                              .thread = state->thread, .kind = SPAN_STATE};
    if (state->name && filter_allows_thread(filter, state->thread) &&
        filter_allows_cpu(filter, state->cpu))
        span.duration_ns = excess_u64(min_u64(time_ns, filter->end_ns), span.begin_ns);
    state->name = NULL;
    return span;
}

static void end_state(struct trace *trace, struct thread_state *state, uint64_t time_ns)
{
    struct trace_span span = take_state(trace, state, time_ns);
    if (span.duration_ns)
        add_span(trace, span);
}

// A NULL name is a state that is not known.
static void enter_state(struct trace *trace, thread_id thread, const char *name,
                        const struct event *event)
{
    if (!catalog_thread(trace->context->catalog, thread)->tid)
        return;
    struct thread_state *state = state_of(trace, thread);
    state->thread = thread;
    end_state(trace, state, event->time_ns);
    *state = (struct thread_state){thread, name, event->time_ns, event->values[0]};
}

static void take_switch(struct trace *trace, const struct event *event)
{
    static const char *const after[] = {[SWITCH_PREEMPTED] = "runnable",
                                        [SWITCH_SLEEPING] = "sleeping",
                                        [SWITCH_UNINTERRUPTIBLE] = "uninterruptible",
                                        [SWITCH_STOPPED] = "stopped"};
    const struct sched_switch_event *change = event->sched_switch;
    if (!(change->outsiders & OUTSIDER_PREVIOUS)) {
        // If it leaves a CPU that it was not seen to get, its wait ended at an unknown time.
        struct thread_state *state = state_of(trace, event->thread);
        if (state->name && !text_equals(state->name, "running"))
            trace->unseen_ns += take_state(trace, state, event->time_ns).duration_ns;
        enter_state(trace, event->thread,
                    change->reason < COUNT_OF(after) ? after[change->reason] : NULL, event);
    }
    if (!(change->outsiders & OUTSIDER_NEXT))
        enter_state(trace, (thread_id)change->next, "running", event);
}

static void take_wakeup(struct trace *trace, const struct event *event)
{
    thread_id wakee = (thread_id)event->sched_wakeup->wakee;
    const char *state = state_of(trace, wakee)->name;
    if (state ? !text_starts_with(state, "run") : event->sched_wakeup->stage == WAKEUP_NEW)
        enter_state(trace, wakee, "runnable", event);
}

static void end_states(struct trace *trace, uint64_t time_ns)
{
    VECTOR_EACH(state, &trace->states)
        end_state(trace, state, time_ns);
}

static void take_scheduling(struct trace *trace, const struct event *event)
{
    if (event->kind == EVENT_LOSS) {
        const char *what = catalog_string(trace->context->catalog, (string_id)event->loss->what);
        if (!loss_breaks_state(what))
            return;
        trace->in_loss = text_equals(what, LOSS_KERNEL_BEGINS);
        end_states(trace, excess_u64(event->time_ns, event->loss->span_ns));
    } else if (!trace->in_loss) {
        (event->kind == EVENT_SCHED_SWITCH ? take_switch : take_wakeup)(trace, event);
    }
}

// A thread is woken and put on a CPU by events of other threads, so these are read unfiltered.
static struct error *read_states(struct trace *trace)
{
    const struct analysis_context *context = trace->context;
    struct event_query query = {BIT(EVENT_SCHED_SWITCH) | BIT(EVENT_SCHED_WAKEUP) | BIT(EVENT_LOSS),
                                context->filter->begin_ns, UINT64_MAX, .from_checkpoint = true};
    SCOPED(event_reader) struct event_reader *reader = NULL;
    TRY(event_reader_open(context->recording, query, &reader));
    for (struct event_batch events; (events = event_reader_next(reader)).count;) {
        for (size_t i = 0; i < events.count; i++)
            take_scheduling(trace, &events.items[i]);
        if (events.items->time_ns > context->filter->end_ns)
            break;
    }
    end_states(trace, context->end_ns);
    note_unseen_switches(context->quality, trace->unseen_ns);
    return NULL;
}

// Without switches, waits are all that is known. Their spans are rough, and may overlap.
static void take_wait(struct trace *trace, const struct event *event)
{
    struct thread_state *state = state_of(trace, event->thread);
    uint64_t begin_ns = max_u64(excess_u64(event->time_ns, event->wait->span_ns), state->since_ns);
    if (trace->has_switches || begin_ns >= event->time_ns)
        return;
    // The user's own part of the stack says more than the scheduler's.
    const struct catalog *catalog = trace->context->catalog;
    stack_id stack = (stack_id)event->wait->stack;
    while (catalog_stack(catalog, stack)->parent &&
           catalog_frame(catalog, catalog_stack(catalog, stack)->frame)->kind == FRAME_KERNEL)
        stack = catalog_stack(catalog, stack)->parent;
    SCOPED(memory)
    char *name =
        string_format("blocked in %s",
                      function_table_get(trace->context->functions, leaf_of(trace, stack))->name);
    add_span(trace, (struct trace_span){begin_ns, event->time_ns - begin_ns,
                                        .name = string_pool_keep(&trace->names, name),
                                        .thread = event->thread, .kind = SPAN_STATE});
    state->since_ns = event->time_ns;
}

static void take_counter(struct trace *trace, const struct event *event)
{
    const struct cpu_counter_event *counter = event->cpu_counter;
    SCOPED(memory)
    char *name = string_format("%s per second on CPU %" PRIu64,
                               catalog_string(trace->context->catalog, (string_id)counter->counter),
                               counter->cpu);
    struct event start = {.time_ns = excess_u64(event->time_ns, counter->span_ns)};
    if (counter->span_ns)
        add_count(trace, &start, name,
                  (uint64_t)((unsigned __int128)counter->count * SECONDS(1) / counter->span_ns));
}

static bool was_queued(const struct txn_step *from, const struct txn_step *to)
{
    return to->role == PROBE_RESUME || to->thread != from->thread;
}

static void add_steps(struct trace *trace, const struct txn_step *from, const struct txn_step *to,
                      const char *name, uint64_t transaction)
{
    add_span(trace, (struct trace_span){from->time_ns, excess_u64(to->time_ns, from->time_ns),
                                        transaction, string_pool_keep(&trace->names, name),
                                        .thread = from->thread, .kind = SPAN_TRANSACTION});
}

// A span from each probe to the next, and then one around each stay on a thread.
static void take_transaction(void *context, const struct transaction *transaction)
{
    struct trace *trace = context;
    const struct catalog *catalog = trace->context->catalog;
    const struct analysis_options *options = trace->context->options;
    const struct txn_step *steps = transaction->steps;
    double duration_ns = transaction_duration_ns(transaction);
    trace->partial_transactions +=
        transaction->fate != TXN_WHOLE && transaction->fate != TXN_SKIPPED;
    if (transaction->fate != TXN_WHOLE || duration_ns < (double)options->min_ns ||
        (options->max_ns && duration_ns > (double)options->max_ns))
        return;
    for (size_t i = 1; i < transaction->step_count; i++) {
        SCOPED(memory)
        char *name = string_format("%s -> %s", catalog_string(catalog, steps[i - 1].name),
                                   catalog_string(catalog, steps[i].name));
        if (!was_queued(&steps[i - 1], &steps[i]))
            add_steps(trace, &steps[i - 1], &steps[i], name, transaction->id + 1);
    }
    for (size_t first = 0, i = 1; i <= transaction->step_count; i++) {
        if (i < transaction->step_count && !was_queued(&steps[i - 1], &steps[i]))
            continue;
        add_steps(trace, &steps[first], &steps[i - 1], catalog_string(catalog, steps->name), 0);
        first = i;
    }
}

void trace_start_activity(struct trace *trace)
{
    struct txn_rules rules = {.origin_ns = trace->context->begin_ns,
                              .on_transaction = take_transaction,
                              .context = trace};
    trace->transactions = txn_assembler_create(trace->context->catalog, rules);
    trace->has_switches = recording_has_part(trace->context->info, "sched");
}

void trace_take_activity(struct trace *trace, const struct event *event)
{
    txn_assembler_take(trace->transactions, event);
    if (event->kind == EVENT_CALL) {
        add_span(trace, (struct trace_span){excess_u64(event->time_ns, event->call->span_ns),
                                            event->call->span_ns,
                                            .function = leaf_of(trace, event->call->stack),
                                            .thread = event->thread, .kind = SPAN_CALL});
    } else if (event->kind == EVENT_WAIT) {
        take_wait(trace, event);
    } else if (event->kind == EVENT_CPU_COUNTER) {
        take_counter(trace, event);
    } else if (event->kind == EVENT_MEMORY_USAGE) {
        add_count(trace, event, "resident anonymous bytes", event->memory_usage->anonymous_bytes);
        add_count(trace, event, "live heap bytes", event->memory_usage->live_bytes);
    }
}

void trace_finish_activity(struct trace *trace)
{
    txn_assembler_finish(trace->transactions);
    if (trace->partial_transactions)
        quality_note(
            trace->context->quality,
            "%s transactions lack their beginning, their end or some hits, and are left out.",
            count_text(trace->partial_transactions).text);
}

void trace_activity_cleanup(struct trace *trace)
{
    txn_assembler_destroy(trace->transactions);
    vector_free(&trace->spans);
    vector_free(&trace->counts);
    vector_free(&trace->states);
    map_cleanup(&trace->state_places);
    string_pool_cleanup(&trace->names);
}

static struct error *check_room(void *state)
{
    const struct trace *trace = state;
    return trace->is_full ? error_new("there are more than the limit of %d spans or counts; choose "
                                      "some with --begin, --end, --tid or --min",
                                      MAX_TRACE_ROWS)
                          : NULL;
}

static struct error *prepare_spans(void *state)
{
    struct trace *trace = state;
    if (trace->has_switches)
        TRY(read_states(trace));
    return check_room(trace);
}

static void fill_spans(void *state, struct table_sink *sink)
{
    static const char *const kinds[] = {
        [SPAN_CALL] = "call", [SPAN_TRANSACTION] = "transaction", [SPAN_STATE] = "state"};
    const struct trace *trace = state;
    VECTOR_EACH(span, &trace->spans) {
        const char *name =
            span->name ?: function_table_get(trace->context->functions, span->function)->label;
        if (!SINK_ROW(sink, cell_since_start(trace, span->begin_ns),
                      THREAD_CELLS(trace->context->catalog, span->thread),
                      cell_number(span->duration_ns), cell_text(kinds[span->kind]),
                      cell_number_if(span->transaction, span->transaction - 1), cell_text(name)))
            return;
    }
}

const struct table_maker trace_spans_table = {
    {"spans", "Calls, transactions and states",
     (const struct column[]){{"time_ns", COLUMN_NS},
                             THREAD_COLUMNS,
                             {"duration_ns", COLUMN_NS},
                             {"kind", COLUMN_TEXT},
                             {"transaction", COLUMN_ID},
                             {"name", COLUMN_TEXT, COLUMN_LABEL},
                             {0}}},
    fill_spans,
    prepare_spans,
};

static void fill_counters(void *state, struct table_sink *sink)
{
    const struct trace *trace = state;
    VECTOR_EACH(count, &trace->counts) {
        if (!SINK_ROW(sink, cell_since_start(trace, count->time_ns), cell_number(count->pid),
                      cell_number(count->value), cell_text(count->name)))
            return;
    }
}

const struct table_maker trace_counters_table = {
    {"counters", "Counters",
     (const struct column[]){{"time_ns", COLUMN_NS},
                             {"pid", COLUMN_ID},
                             {"value", COLUMN_COUNT},
                             {"name", COLUMN_TEXT, COLUMN_LABEL},
                             {0}}},
    fill_counters,
    check_room,
};
