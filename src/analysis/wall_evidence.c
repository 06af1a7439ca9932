#include "analysis/wall_evidence.h"

// Stacks that explain this much of a total are stretched over the rest, which is sampling error.
#define ENOUGH_EVIDENCE_RATIO 0.8

static thread_number find_thread(struct wall_evidence *evidence,
                                 const struct analysis_context *context, thread_id id,
                                 uint64_t time_ns)
{
    thread_number number = thread_table_find(context->reading->threads, id, time_ns);
    vector_extend(&evidence->threads, (size_t)number + 1);
    evidence->threads.items[number].id = id;
    return number;
}

// A starved thread can go long without a stack. Its time is then kept for the next ones.
static void settle(struct wall_evidence *evidence, struct wall_thread *thread,
                   enum stacks_kind kind)
{
    struct unsettled *unsettled = &thread->unsettled[kind];
    if (!unsettled->rows.count)
        return;
    uint64_t whole_ns = max_u64(unsettled->seen_ns, unsettled->covered_ns);
    VECTOR_EACH(place, &unsettled->rows) {
        struct ranked *row = &evidence->stacks[kind].rows.items[*place];
        uint64_t share_ns = scale_u64(unsettled->queued_ns, row->detail, whole_ns);
        row->detail = 0;
        if (!share_ns)
            continue;
        ranking_add(&evidence->stacks[STACKS_QUEUED], row->key, (struct cost){0, share_ns});
        thread->seen_ns[STACKS_QUEUED] += share_ns;
        if (kind == STACKS_BLOCKED) { // which last until the thread has a CPU again
            row->cost.weight -= share_ns;
            thread->seen_ns[kind] -= share_ns;
        }
        if (evidence->on_share)
            evidence->on_share(
                evidence->listener,
                &(struct queued_share){thread->id, (stack_id)row->key, kind == STACKS_BLOCKED,
                                       thread->measured_until_ns, unsettled->span_ns, share_ns});
    }
    vector_free(&unsettled->rows);
    *unsettled = (struct unsettled){0};
}

static void add_span(struct wall_thread *thread, const struct state_span *span)
{
    uint64_t ns = span->duration_ns;
    thread->parts_ns[span->state] += ns;
    thread->total_ns += ns;
    thread->measured_until_ns = max_u64(thread->measured_until_ns, span->end_ns);
    thread->unsettled[STACKS_SAMPLED].span_ns += ns;
    thread->unsettled[STACKS_BLOCKED].span_ns += ns;
    // A wait's stack covers the time up to when the thread has a CPU again.
    bool is_in_wait = span->state == THREAD_BLOCKED || span->was_woken;
    struct unsettled *unsettled = &thread->unsettled[is_in_wait ? STACKS_BLOCKED : STACKS_SAMPLED];
    if (is_in_wait || span->state == THREAD_RUNNING)
        unsettled->covered_ns += ns;
    if (stacks_kind_of(span->state) == STACKS_QUEUED)
        unsettled->queued_ns += ns;
}

void wall_evidence_add_states(struct wall_evidence *evidence,
                              const struct analysis_context *context, struct state_spans spans)
{
    for (size_t i = 0; i < spans.count; i++) {
        const struct state_span *span = &spans.items[i];
        thread_number number = find_thread(evidence, context, span->thread, span->end_ns);
        struct wall_thread *thread = &evidence->threads.items[number];
        add_span(thread, span);
        // Spans come a thread's quarter second at a time.
        if (i + 1 == spans.count) {
            settle(evidence, thread, STACKS_SAMPLED);
            settle(evidence, thread, STACKS_BLOCKED);
        }
    }
}

static void add_stack(struct wall_evidence *evidence, uint32_t index, enum stacks_kind kind,
                      uint64_t stack, uint64_t ending, uint64_t ns)
{
    struct wall_thread *thread = &evidence->threads.items[index];
    struct ranking *stacks = &evidence->stacks[kind];
    struct ranked *row =
        ranking_add(stacks, key_pair(index, (stack_id)stack), (struct cost){1, ns});
    if (ns && !row->detail)
        vector_push(&thread->unsettled[kind].rows, (uint64_t)(row - stacks->rows.items));
    row->detail += ns;
    thread->unsettled[kind].seen_ns += ns;
    thread->seen_ns[kind] += ns;
    thread->wait_count += kind == STACKS_BLOCKED;
    stack_endings_add(&evidence->endings, ending, 1);
}

void wall_evidence_add(struct wall_evidence *evidence, const struct analysis_context *context,
                       const struct event *event)
{
    bool is_sample =
        event->kind == EVENT_SAMPLE &&
        sampled_event_is_clock(catalog_string(context->catalog, (string_id)event->sample->event));
    if (!is_sample && event->kind != EVENT_WAIT)
        return;
    thread_number index = find_thread(evidence, context, event->thread, event->time_ns);
    if (is_sample)
        add_stack(evidence, index, STACKS_SAMPLED, event->sample->stack, event->sample->ending,
                  event->sample->weight);
    else
        add_stack(evidence, index, STACKS_BLOCKED, event->wait->stack, event->wait->ending,
                  filter_prorate(context->filter, event->time_ns, event->wait->span_ns,
                                 event->wait->span_ns));
}

void wall_evidence_finish(struct wall_evidence *evidence)
{
    VECTOR_EACH(thread, &evidence->threads) {
        settle(evidence, thread, STACKS_SAMPLED);
        settle(evidence, thread, STACKS_BLOCKED);
    }
}

void wall_evidence_cleanup(struct wall_evidence *evidence)
{
    VECTOR_EACH(thread, &evidence->threads) {
        vector_free(&thread->unsettled[STACKS_SAMPLED].rows);
        vector_free(&thread->unsettled[STACKS_BLOCKED].rows);
    }
    vector_free(&evidence->threads);
    for (enum stacks_kind kind = 0; kind < STACKS_KIND_COUNT; kind++)
        ranking_cleanup(&evidence->stacks[kind]);
}

enum stacks_kind stacks_kind_of(enum thread_state part)
{
    return part == THREAD_BLOCKED                                ? STACKS_BLOCKED
           : part == THREAD_RUNNABLE || part == THREAD_THROTTLED ? STACKS_QUEUED
                                                                 : STACKS_SAMPLED;
}

uint64_t wall_explained_ns(const struct wall_thread *thread, const struct filter *filter,
                           enum thread_state part)
{
    uint64_t measured_ns =
        stacks_kind_of(part) == STACKS_QUEUED
            ? thread->parts_ns[THREAD_RUNNABLE] + thread->parts_ns[THREAD_THROTTLED]
            : thread->parts_ns[part];
    uint64_t seen_ns = thread->seen_ns[stacks_kind_of(part)];
    if (!seen_ns || part == THREAD_UNKNOWN)
        return 0;
    if (seen_ns >= measured_ns ||
        (!filter->tests_stacks && (double)seen_ns >= ENOUGH_EVIDENCE_RATIO * (double)measured_ns))
        return thread->parts_ns[part];
    return scale_u64(thread->parts_ns[part], seen_ns, measured_ns);
}

uint64_t wall_share_ns(const struct wall_thread *thread, const struct filter *filter,
                       enum thread_state part, struct cost cost)
{
    uint64_t explained_ns = wall_explained_ns(thread, filter, part);
    uint64_t seen_ns = thread->seen_ns[stacks_kind_of(part)];
    // Polling misses the start and the end of each wait. That error does not grow with the wait, so
    // it is shared by count.
    if (part == THREAD_BLOCKED && explained_ns > seen_ns)
        return cost.weight + scale_u64(explained_ns - seen_ns, cost.count, thread->wait_count);
    return scale_u64(explained_ns, cost.weight, seen_ns);
}
