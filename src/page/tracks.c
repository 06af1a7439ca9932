#include "page/tracks.h"

#include "analysis/cpu/profile.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/sample.h"
#include "page/transactions.h"
#include "state/transactions.h"

static const struct {
    const char *name;
    size_t limit;
} track_types[TRACK_COUNT] = {
    [TRACK_SAMPLES] = {"samples", 1 << 20},     [TRACK_UNSAMPLED] = {"unsampled", 1 << 20},
    [TRACK_WAITS] = {"waits", 1 << 18},         [TRACK_WOKEN] = {"woken", 1 << 17},
    [TRACK_PREEMPTED] = {"preempted", 1 << 17}, [TRACK_ALLOCATIONS] = {"allocations", 1 << 18},
    [TRACK_CALLS] = {"calls", 1 << 19},         [TRACK_CPU_TIME] = {"cpu_time", 1 << 17},
    [TRACK_STATES] = {"states", 1 << 19},       [TRACK_COUNTERS] = {"counters", 1 << 17},
    [TRACK_LOSSES] = {"losses", 1 << 15},
};

static uint32_t *place_of(struct tracks *tracks, thread_id id, uint64_t time_ns)
{
    thread_number number = thread_table_find(tracks->context->reading->threads, id, time_ns);
    vector_extend(&tracks->place_of_number, (size_t)number + 1);
    return &tracks->place_of_number.items[number];
}

uint32_t tracks_thread(struct tracks *tracks, thread_id id, uint64_t time_ns)
{
    uint32_t *place = place_of(tracks, id, time_ns);
    if (!*place && id) {
        *place = (uint32_t)tracks->threads.count;
        vector_push(&tracks->threads, id);
    }
    tracks->threads.items[*place] = id;
    return *place;
}

uint64_t tracks_time(const struct tracks *tracks, uint64_t time_ns)
{
    return excess_u64(time_ns, tracks->context->begin_ns);
}

static void add(struct tracks *tracks, enum track_kind kind, const struct event *event,
                struct series_row row)
{
    row.end_ns = tracks_time(tracks, event->time_ns);
    row.thread = tracks_thread(tracks, event->thread, event->time_ns);
    page_series_add(&tracks->series[kind], row);
}

// Adds the part of an event's span, and of the row's amount, that lies in the chosen time.
static void add_cut(struct tracks *tracks, enum track_kind kind, const struct event *event,
                    struct series_row row)
{
    const struct filter *filter = tracks->context->filter;
    row.amount = filter_prorate(filter, event->time_ns, row.span_ns, row.amount);
    row.span_ns = filter_prorate(filter, event->time_ns, row.span_ns, row.span_ns);
    struct event cut = {min_u64(event->time_ns, time_after(filter->end_ns, 1)),
                        .thread = event->thread};
    if (row.amount)
        add(tracks, kind, &cut, row);
}

static void take_states(void *state, struct state_spans spans)
{
    struct tracks *tracks = state;
    for (size_t i = 0; i < spans.count; i++) {
        const struct state_span *span = &spans.items[i];
        add(tracks, TRACK_STATES, &(struct event){span->end_ns, .thread = span->thread},
            (struct series_row){.span_ns = span->end_ns - span->begin_ns,
                                .key = span->state,
                                .amount = span->duration_ns});
    }
    if (tracks->has_wall)
        wall_evidence_add_states(&tracks->wall, tracks->context, spans);
}

uint32_t tracks_label(struct tracks *tracks, uint64_t string)
{
    return string_pool_intern(&tracks->labels,
                              catalog_string(tracks->context->catalog, (string_id)string));
}

static call_id node_of(struct tracks *tracks, stack_id stack)
{
    return call_tree_of_stack(&tracks->stacks, tracks->context->catalog, tracks->context->functions,
                              stack);
}

// Without the allocator's own frames, as in the heap view.
static uint32_t allocation_site(struct tracks *tracks, stack_id stack)
{
    vector_extend(&tracks->site_of_allocation, (size_t)stack + 1);
    uint32_t *known = &tracks->site_of_allocation.items[stack];
    if (*known)
        return *known;
    *known = node_of(tracks, stack);
    for (uint32_t id = *known; id && !tracks->context->options->all_frames;) {
        const struct call *node = call_tree_get(&tracks->stacks, id);
        const struct function *function =
            function_table_get(tracks->context->functions, node->function);
        if (!(function->roles & FUNCTION_OF_ALLOCATOR) &&
            (function->kind != STEP_MARKER || node->function == tracks->stacks.thinned))
            return *known = id;
        id = node->parent;
    }
    return *known;
}

// Carries the fraction on, so that the sum is right.
static uint64_t take_whole(double *unrounded, double more)
{
    double whole = fmin(round(*unrounded + more), 0x1p53);
    *unrounded += more - whole;
    return whole > 0 ? (uint64_t)whole : 0;
}

static void add_allocation(struct tracks *tracks, const struct event *event)
{
    uint64_t size_bytes = event->heap_alloc->size_bytes;
    struct series_row row = {.key = allocation_site(tracks, (stack_id)event->heap_alloc->stack),
                             .count = 1,
                             .amount = size_bytes};
    if (tracks->heap_interval_bytes) {
        double blocks = heap_sample_weight(size_bytes, tracks->heap_interval_bytes);
        row.count = take_whole(&tracks->unrounded_blocks, blocks);
        row.amount = take_whole(&tracks->unrounded_bytes, blocks * (double)size_bytes);
    }
    add(tracks, TRACK_ALLOCATIONS, event, row);
}

static void add_call(struct tracks *tracks, const struct event *event)
{
    struct finished_call call = call_reader_take(&tracks->calls, event);
    add(tracks, TRACK_CALLS, event,
        (struct series_row){.span_ns = call.duration_ns,
                            .key = node_of(tracks, call.stack),
                            .count = 1,
                            .amount = call.self_ns});
}

static void add_counters(struct tracks *tracks, const struct event *event)
{
    if (event->kind == EVENT_CPU_COUNTER) {
        const struct cpu_counter_event *counter = event->cpu_counter;
        SCOPED(memory)
        char *name = string_format(
            "%s on CPU %u", catalog_string(tracks->context->catalog, (string_id)counter->counter),
            (unsigned)counter->cpu);
        page_series_add(&tracks->series[TRACK_COUNTERS],
                        (struct series_row){tracks_time(tracks, event->time_ns), counter->span_ns,
                                            0, string_pool_intern(&tracks->labels, name), 0,
                                            counter->count});
        return;
    }
    for (size_t i = 0; i < min_u64(tracks->probe_counters.count, MAX_PROBE_COUNTERS); i++) {
        if (event->probe_detail->known & BIT(i) && event->probe_detail->counters[i])
            add(tracks, TRACK_COUNTERS, event,
                (struct series_row){.key = tracks->probe_counters.items[i],
                                    .amount = event->probe_detail->counters[i]});
    }
}

static void add_queued(void *listener, const struct queued_share *share)
{
    struct tracks *tracks = listener;
    page_series_add(&tracks->series[share->was_woken ? TRACK_WOKEN : TRACK_PREEMPTED],
                    (struct series_row){tracks_time(tracks, share->end_ns), share->span_ns,
                                        tracks_thread(tracks, share->thread, share->end_ns),
                                        node_of(tracks, share->stack), 0, share->queued_ns});
}

static void add_event(struct tracks *tracks, const struct event *event)
{
    if (event->kind != EVENT_LOSS && !filter_can_judge(&tracks->context->reading->filter, event))
        return;
    if (event->kind == EVENT_SAMPLE && event->sample->event == tracks->cpu->event_id)
        add(tracks, TRACK_SAMPLES, event,
            (struct series_row){.key = node_of(tracks, (stack_id)event->sample->stack),
                                .count = sample_count(event->sample),
                                .amount = event->sample->weight});
    else if (event->kind == EVENT_WAIT)
        add_cut(tracks, TRACK_WAITS, event,
                (struct series_row){.span_ns = event->wait->span_ns,
                                    .key = node_of(tracks, (stack_id)event->wait->stack),
                                    .count = 1,
                                    .amount = event->wait->span_ns});
    else if (event->kind == EVENT_CPU_TIME)
        add_cut(tracks, TRACK_CPU_TIME, event,
                (struct series_row){.span_ns = event->cpu_time->span_ns,
                                    .key = THREAD_RUNNING,
                                    .amount = event->cpu_time->cpu_ns});
    else if (event->kind == EVENT_HEAP_ALLOC)
        add_allocation(tracks, event);
    else if (event->kind == EVENT_CALL)
        add_call(tracks, event);
    else if (event->kind == EVENT_CPU_COUNTER || event->kind == EVENT_PROBE_DETAIL)
        add_counters(tracks, event);
    else if (event->kind == EVENT_LOSS)
        add(tracks, TRACK_LOSSES, event,
            (struct series_row){.span_ns = event->loss->span_ns,
                                .key = tracks_label(tracks, event->loss->what),
                                .count = event->loss->count});
    if (tracks->has_wall)
        wall_evidence_add(&tracks->wall, tracks->context, event);
    page_transactions_take(tracks->transactions, event);
}

static void add_unsampled(struct tracks *tracks)
{
    for (thread_id id = 0; id < tracks->cpu->threads.count; id++) {
        for (enum gap_kind kind = 0; kind < GAP_KINDS; kind++) {
            uint64_t gap_ns = tracks->cpu->threads.items[id].gap_ns[kind];
            if (gap_ns)
                page_series_add(
                    &tracks->series[TRACK_UNSAMPLED],
                    (struct series_row){
                        .thread = *place_of(tracks, id, tracks->context->end_ns),
                        .key = call_tree_child(&tracks->stacks, 0, gap_function(tracks->cpu, kind)),
                        .amount = gap_ns});
        }
    }
}

static void tracks_init(struct tracks *tracks, const struct analysis_context *context)
{
    *tracks = (struct tracks){
        .context = context,
        .cpu = analysis_cpu.create(context),
        .wall = {.on_share = add_queued, .listener = tracks},
        .has_wall = (context->reading->contents & CONTENT_WALL) &&
                    !(filter_kinds_of(context->filter->settings) & analysis_wall.refuses),
        .calls.catalog = context->catalog,
        .heap_interval_bytes = info_number(context->info, "heap.interval_bytes", 0),
    };
    call_tree_init_lines(&tracks->stacks, MAX_PAGE_NODES);
    tracks->transactions = page_transactions_create(tracks);
    vector_extend(&tracks->threads, 1);
    for (enum track_kind kind = 0; kind < TRACK_COUNT; kind++)
        tracks->series[kind].limit = track_types[kind].limit;
    SCOPED(memory) char *names = string_copy(info_get(context->info, "probes.counters") ?: "");
    for (char *rest = names, *name; (name = strsep(&rest, ",")) && *name;)
        vector_push(&tracks->probe_counters, string_pool_intern(&tracks->labels, name));
}

static void tracks_cleanup(struct tracks *tracks)
{
    analysis_cpu.destroy(tracks->cpu);
    wall_evidence_cleanup(&tracks->wall);
    page_transactions_destroy(tracks->transactions);
    call_tree_cleanup(&tracks->stacks);
    for (enum track_kind kind = 0; kind < TRACK_COUNT; kind++)
        page_series_cleanup(&tracks->series[kind]);
    vector_free(&tracks->threads);
    vector_free(&tracks->place_of_number);
    vector_free(&tracks->site_of_allocation);
    vector_free(&tracks->probe_counters);
    string_pool_cleanup(&tracks->labels);
    call_reader_cleanup(&tracks->calls);
}

static void consume(void *state, struct event_batch events)
{
    struct tracks *tracks = state;
    analysis_cpu.consume(tracks->cpu, events);
    for (size_t i = 0; i < events.count; i++)
        add_event(tracks, &events.items[i]);
}

static void read_events(struct tracks *tracks)
{
    event_kinds kinds = analysis_cpu.needs | TXN_EVENTS | BIT(EVENT_WAIT) | BIT(EVENT_CALL) |
                        BIT(EVENT_HEAP_ALLOC) | BIT(EVENT_CPU_COUNTER);
    struct scan_consumer consumer = {kinds,
                                     SCAN_CHOSEN,
                                     consume,
                                     tracks,
                                     .take_states = take_states,
                                     .evidence =
                                         tracks->has_wall ? EVIDENCE_BEST : EVIDENCE_SCHEDULER};
    scan_run(tracks->context->reading, &consumer, 1);
    wall_evidence_finish(&tracks->wall);
    cpu_profile_find_gaps(tracks->cpu);
    add_unsampled(tracks);
}

static void write_names(const struct tracks *tracks, struct json *index)
{
    const struct analysis_context *context = tracks->context;
    json_begin_array(index, "threads");
    VECTOR_EACH(id, &tracks->threads) {
        const struct thread *thread = catalog_thread(context->catalog, *id);
        json_begin_object(index, NULL);
        json_number_member(index, "pid", thread->pid);
        json_number_member(index, "tid", thread->tid);
        json_text_member(index, "comm", catalog_string(context->catalog, thread->comm));
        json_end_object(index);
    }
    json_end_array(index);
    json_begin_array(index, "labels");
    for (uint32_t id = 0; id < string_pool_count(&tracks->labels); id++)
        json_text(index, string_pool_get(&tracks->labels, id));
    json_end_array(index);
    json_begin_array(index, "facts");
    VECTOR_EACH(entry, &context->info->entries) {
        json_begin_array(index, NULL);
        json_text_member(index, entry->key, entry->value);
        json_end_array(index);
    }
    json_end_array(index);
}

static void write_tracks(const struct tracks *tracks, struct document *document,
                         u64_vector *transaction_ids)
{
    const struct analysis_context *context = tracks->context;
    struct json *index = &document->index;
    json_begin_object(index, "recording");
    json_number_member(index, "begin_ns", tracks_time(tracks, context->filter->begin_ns));
    json_number_member(index, "end_ns",
                       tracks_time(tracks, min_u64(context->end_ns, context->filter->end_ns)));
    json_text_member(index, "event", tracks->cpu->event ?: "");
    json_number_member(index, "event_is_clock", tracks->cpu->is_clock);
    json_number_member(index, "has_wall", tracks->has_wall);
    json_number_member(index, "filters_stacks", context->filter->tests_stacks);
    page_transactions_write(tracks->transactions, document, transaction_ids);
    write_names(tracks, index);
    json_begin_object(index, "series");
    for (enum track_kind kind = 0; kind < TRACK_COUNT; kind++)
        page_series_write(&tracks->series[kind], document, track_types[kind].name);
    json_end_object(index);
    page_stacks_write(&tracks->stacks, context, document);
    json_end_object(index);
}

struct error *tracks_write(struct recording *recording, const struct report_request *request,
                           struct document *document, u64_vector *transaction_ids)
{
    SCOPED(reading) struct reading *reading = NULL;
    TRY(reading_open(recording, report_reading_settings(request), &reading));
    struct quality quality = UNKNOWN_QUALITY;
    const struct analysis_context context =
        analysis_context_of(reading, &request->options, &quality);
    SCOPED(tracks) struct tracks tracks;
    tracks_init(&tracks, &context);
    read_events(&tracks);
    write_tracks(&tracks, document, transaction_ids);
    string_list_cleanup(&quality.notes);
    return NULL;
}
