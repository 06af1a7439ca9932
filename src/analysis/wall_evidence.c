#include "analysis/wall_evidence.h"

// Stacks that explain this much of a total are stretched over the rest, which is sampling error.
#define ENOUGH_EVIDENCE_RATIO 0.8

static uint64_t scaled(uint64_t amount, uint64_t part, uint64_t whole)
{
    return whole ? (uint64_t)((unsigned __int128)amount * part / whole) : 0;
}

static uint32_t thread_index(struct wall_evidence *evidence, const struct catalog *catalog,
                             thread_id id)
{
    union map_value *place =
        map_put(&evidence->thread_places, thread_key(catalog_thread(catalog, id)));
    if (!place->number) {
        vector_push(&evidence->threads, (struct wall_thread){0});
        place->number = evidence->threads.count;
    }
    evidence->threads.items[place->number - 1].id = id;
    return (uint32_t)place->number - 1;
}

// A starved thread can go long without a stack. Its time is then kept for the next ones.
static void settle(struct wall_evidence *evidence, struct wall_thread *thread, enum witness witness)
{
    struct unsettled *unsettled = &thread->unsettled[witness];
    if (!unsettled->rows.count)
        return;
    uint64_t whole_ns = max_u64(unsettled->seen_ns, unsettled->covered_ns);
    VECTOR_EACH(place, &unsettled->rows) {
        struct ranked *row = &evidence->stacks[witness].rows.items[*place];
        uint64_t share_ns = scaled(unsettled->queued_ns, row->detail, whole_ns);
        row->detail = 0;
        if (!share_ns)
            continue;
        ranking_add(&evidence->stacks[WITNESS_QUEUED], row->key, (struct cost){0, share_ns});
        thread->seen_ns[WITNESS_QUEUED] += share_ns;
        if (witness == WITNESS_WAITS) { // which last until the thread has a CPU again
            row->cost.weight -= share_ns;
            thread->seen_ns[witness] -= share_ns;
        }
        if (evidence->on_share)
            evidence->on_share(
                evidence->listener,
                &(struct queued_share){thread->id, (stack_id)row->key, witness == WITNESS_WAITS,
                                       thread->measured_until_ns, unsettled->span_ns, share_ns});
    }
    vector_free(&unsettled->rows);
    *unsettled = (struct unsettled){0};
}

static void add_times(struct wall_evidence *evidence, struct wall_thread *thread,
                      const struct filter *filter, const struct event *event)
{
    const struct thread_time_event *time = event->thread_time;
    uint64_t throttled_ns = min_u64(time->throttled_ns, time->runnable_ns);
    uint64_t parts[PART_COUNT] = {
        time->running_ns, time->runnable_ns - throttled_ns, throttled_ns, time->blocked_ns,
        excess_u64(time->span_ns, time->running_ns + time->runnable_ns + time->blocked_ns)};
    for (enum part part = 0; part < PART_COUNT; part++) {
        parts[part] = filter_prorate(filter, event->time_ns, time->span_ns, parts[part]);
        thread->parts_ns[part] += parts[part];
        thread->total_ns += parts[part];
        thread->unsettled[WITNESS_SAMPLES].span_ns += parts[part];
        thread->unsettled[WITNESS_WAITS].span_ns += parts[part];
    }
    thread->measured_until_ns = min_u64(event->time_ns, filter->end_ns);
    uint64_t queued_ns = parts[PART_RUNNABLE] + parts[PART_THROTTLED];
    uint64_t woken_ns =
        min_u64(queued_ns, filter_prorate(filter, event->time_ns, time->span_ns, time->woken_ns));
    thread->unsettled[WITNESS_SAMPLES].covered_ns += parts[PART_RUNNING];
    thread->unsettled[WITNESS_SAMPLES].queued_ns += queued_ns - woken_ns;
    thread->unsettled[WITNESS_WAITS].covered_ns += parts[PART_BLOCKED] + woken_ns;
    thread->unsettled[WITNESS_WAITS].queued_ns += woken_ns;
    settle(evidence, thread, WITNESS_SAMPLES);
    settle(evidence, thread, WITNESS_WAITS);
}

static void add_stack(struct wall_evidence *evidence, uint32_t index, enum witness witness,
                      uint64_t stack, uint64_t ending, uint64_t ns)
{
    struct wall_thread *thread = &evidence->threads.items[index];
    struct ranking *stacks = &evidence->stacks[witness];
    struct ranked *row =
        ranking_add(stacks, key_pair(index, (stack_id)stack), (struct cost){1, ns});
    if (ns && !row->detail)
        vector_push(&thread->unsettled[witness].rows, (uint64_t)(row - stacks->rows.items));
    row->detail += ns;
    thread->unsettled[witness].seen_ns += ns;
    thread->seen_ns[witness] += ns;
    thread->wait_count += witness == WITNESS_WAITS;
    evidence->endings[min_u64(ending, STACK_CUT_NO_RULE)]++;
}

void wall_evidence_add(struct wall_evidence *evidence, const struct analysis_context *context,
                       const struct event *event)
{
    bool is_sample =
        event->kind == EVENT_SAMPLE &&
        sampled_event_is_clock(catalog_string(context->catalog, (string_id)event->sample->event));
    if (!is_sample && event->kind != EVENT_WAIT && event->kind != EVENT_THREAD_TIME)
        return;
    uint32_t index = thread_index(evidence, context->catalog, event->thread);
    if (is_sample)
        add_stack(evidence, index, WITNESS_SAMPLES, event->sample->stack, event->sample->ending,
                  event->sample->weight);
    else if (event->kind == EVENT_WAIT)
        add_stack(evidence, index, WITNESS_WAITS, event->wait->stack, event->wait->ending,
                  filter_prorate(context->filter, event->time_ns, event->wait->span_ns,
                                 event->wait->span_ns));
    else
        add_times(evidence, &evidence->threads.items[index], context->filter, event);
}

void wall_evidence_finish(struct wall_evidence *evidence)
{
    VECTOR_EACH(thread, &evidence->threads) {
        settle(evidence, thread, WITNESS_SAMPLES);
        settle(evidence, thread, WITNESS_WAITS);
    }
}

void wall_evidence_cleanup(struct wall_evidence *evidence)
{
    VECTOR_EACH(thread, &evidence->threads) {
        vector_free(&thread->unsettled[WITNESS_SAMPLES].rows);
        vector_free(&thread->unsettled[WITNESS_WAITS].rows);
    }
    vector_free(&evidence->threads);
    map_cleanup(&evidence->thread_places);
    for (enum witness witness = 0; witness < WITNESS_COUNT; witness++)
        ranking_cleanup(&evidence->stacks[witness]);
}

enum witness witness_of(enum part part)
{
    return part == PART_BLOCKED                              ? WITNESS_WAITS
           : part == PART_RUNNABLE || part == PART_THROTTLED ? WITNESS_QUEUED
                                                             : WITNESS_SAMPLES;
}

uint64_t wall_explained_ns(const struct wall_thread *thread, const struct filter *filter,
                           enum part part)
{
    uint64_t measured_ns = witness_of(part) == WITNESS_QUEUED
                               ? thread->parts_ns[PART_RUNNABLE] + thread->parts_ns[PART_THROTTLED]
                               : thread->parts_ns[part];
    uint64_t seen_ns = thread->seen_ns[witness_of(part)];
    if (!seen_ns || part == PART_UNKNOWN)
        return 0;
    if (seen_ns >= measured_ns ||
        (!filter->tests_stacks && (double)seen_ns >= ENOUGH_EVIDENCE_RATIO * (double)measured_ns))
        return thread->parts_ns[part];
    return scaled(thread->parts_ns[part], seen_ns, measured_ns);
}

uint64_t wall_share_ns(const struct wall_thread *thread, const struct filter *filter,
                       enum part part, struct cost cost)
{
    uint64_t explained_ns = wall_explained_ns(thread, filter, part);
    uint64_t seen_ns = thread->seen_ns[witness_of(part)];
    // What looks miss of a wait is its ends, or all of a brief one: no more of a long one.
    if (part == PART_BLOCKED && explained_ns > seen_ns)
        return cost.weight + scaled(explained_ns - seen_ns, cost.count, thread->wait_count);
    return scaled(explained_ns, cost.weight, seen_ns);
}
