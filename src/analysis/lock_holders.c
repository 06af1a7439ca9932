#include "analysis/lock_holders.h"

#include "analysis/ranking.h"
#include "base/clock.h"

// An event comes at the end of what it tells of, and long stretches come in parts that are much
// shorter than this.
#define SETTLING_NS SECONDS(1)

// For which a thread held a lock, or waited for it.
struct lock_stretch {
    uint64_t begin_ns;
    uint64_t end_ns;
    uint64_t latest_end_ns; // of a hold: among those that begin no later
    uint64_t chosen_ns;     // of a wait
    uint32_t tid;
    stack_id stack;
};
typedef VECTOR(struct lock_stretch) lock_stretches;

struct watched_lock {
    lock_stretches holds;
    lock_stretches waits;
};

struct lock_holders {
    const struct analysis_context *context;
    struct map locks; // by pid and name
    uint64_t settled_ns;
    struct ranking caused; // by the lock's name and the holder's stack, which is 0 if it is unknown
};

static struct watched_lock *find_lock(struct lock_holders *holders, uint32_t pid, uint64_t name)
{
    union map_value *slot = map_put(&holders->locks, key_pair((string_id)name, pid));
    return slot->pointer = slot->pointer ?: NEW(struct watched_lock);
}

static uint64_t overlap_ns(const struct lock_stretch *hold, const struct lock_stretch *wait)
{
    return hold->tid == wait->tid ? 0
                                  : excess_u64(min_u64(hold->end_ns, wait->end_ns),
                                               max_u64(hold->begin_ns, wait->begin_ns));
}

// A holder that is waiting for a CPU has no samples. It is known by holding the lock both before
// the wait and after it. `next` is the first hold after it.
static stack_id find_unseen_holder(const lock_stretches *holds, size_t next,
                                   const struct lock_stretch *wait)
{
    if (!next || next == holds->count)
        return 0;
    const struct lock_stretch *last = &holds->items[next - 1];
    return last->tid == holds->items[next].tid && last->tid != wait->tid ? last->stack : 0;
}

static void charge(struct lock_holders *holders, string_id name, const lock_stretches *holds,
                   const struct lock_stretch *wait)
{
    size_t end = vector_rank(holds, wait->end_ns);
    size_t first = end;
    uint64_t seen_ns = 0;
    while (first && holds->items[first - 1].latest_end_ns > wait->begin_ns)
        seen_ns += overlap_ns(&holds->items[--first], wait);
    if (!seen_ns)
        ranking_add(&holders->caused, key_pair(name, find_unseen_holder(holds, end, wait)),
                    (struct cost){0, wait->chosen_ns});
    for (size_t i = first; seen_ns && i < end; i++) {
        uint64_t ns = scale_u64(wait->chosen_ns, overlap_ns(&holds->items[i], wait), seen_ns);
        if (ns)
            ranking_add(&holders->caused, key_pair(name, holds->items[i].stack),
                        (struct cost){0, ns});
    }
}

// Charges the waits that ended before that time, and forgets the holds that no other can need.
static void settle(struct lock_holders *holders, uint64_t until_ns)
{
    holders->settled_ns = until_ns;
    MAP_EACH(entry, &holders->locks) {
        struct watched_lock *lock = entry->value.pointer;
        vector_sort(&lock->holds, compare_leading_u64);
        uint64_t latest_ns = 0;
        VECTOR_EACH(hold, &lock->holds)
            hold->latest_end_ns = latest_ns = max_u64(latest_ns, hold->end_ns);
        size_t kept = 0;
        VECTOR_EACH(wait, &lock->waits) {
            if (wait->end_ns <= until_ns)
                charge(holders, (string_id)(map_entry_key(entry) >> 32), &lock->holds, wait);
            else
                lock->waits.items[kept++] = *wait;
        }
        lock->waits.count = kept;
        kept = 0;
        VECTOR_EACH(hold, &lock->holds) {
            if (hold->end_ns > excess_u64(until_ns, SETTLING_NS))
                lock->holds.items[kept++] = *hold;
        }
        lock->holds.count = kept;
    }
}

static struct lock_stretch stretch_of_wait(const struct event *event, const struct thread *thread)
{
    uint64_t end_ns = excess_u64(event->time_ns, event->wait->seen_ago_ns);
    return (struct lock_stretch){excess_u64(end_ns, event->wait->span_ns), end_ns,
                                 .tid = thread->tid, .stack = (stack_id)event->wait->stack};
}

static void take_holds(void *state, struct event_batch events)
{
    struct lock_holders *holders = state;
    const struct catalog *catalog = holders->context->catalog;
    uint64_t until_ns = events.count ? excess_u64(events.items->time_ns, SETTLING_NS) : 0;
    if (excess_u64(until_ns, holders->settled_ns) > SETTLING_NS)
        settle(holders, until_ns);
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        const struct thread *thread = catalog_thread(catalog, event->thread);
        if (event->kind == EVENT_WAIT && event->wait->holds) {
            lock_stretches *holds = &find_lock(holders, thread->pid, event->wait->holds)->holds;
            vector_push(holds, stretch_of_wait(event, thread));
        } else if (event->kind == EVENT_SAMPLE && event->sample->holds &&
                   sampled_event_is_clock(
                       catalog_string(catalog, (string_id)event->sample->event))) {
            // It speaks for the time from the sample before it to the one after.
            lock_stretches *holds = &find_lock(holders, thread->pid, event->sample->holds)->holds;
            vector_push(holds, (struct lock_stretch){
                                   excess_u64(event->time_ns, event->sample->weight),
                                   event->time_ns + event->sample->weight, .tid = thread->tid,
                                   .stack = (stack_id)event->sample->stack});
        }
    }
}

static void take_waits(void *state, struct event_batch events)
{
    struct lock_holders *holders = state;
    const struct analysis_context *context = holders->context;
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (event->kind != EVENT_WAIT || !event->wait->lock)
            continue;
        const struct thread *thread = catalog_thread(context->catalog, event->thread);
        struct lock_stretch wait = stretch_of_wait(event, thread);
        wait.chosen_ns = filter_prorate(context->filter, event->time_ns, event->wait->span_ns,
                                        event->wait->span_ns);
        lock_stretches *waits = &find_lock(holders, thread->pid, event->wait->lock)->waits;
        vector_push(waits, wait);
    }
}

// The innermost frame in Python that is the program's own, or else any in Python, or else the leaf.
static frame_id find_telling_frame(const struct analysis_context *context, stack_id stack)
{
    const struct catalog *catalog = context->catalog;
    frame_id leaf = stack ? catalog_stack(catalog, stack)->frame : 0;
    frame_id of_library = 0;
    for (; stack; stack = catalog_stack(catalog, stack)->parent) {
        frame_id frame = catalog_stack(catalog, stack)->frame;
        const struct function *function = function_table_get(
            context->functions, *function_table_of_frame(context->functions, frame).ids);
        if (function->kind == STEP_PYTHON && !function->roles)
            return frame;
        if (function->kind == STEP_PYTHON && !of_library)
            of_library = frame;
    }
    return of_library ?: leaf;
}

static void write_rows(const struct lock_holders *holders, struct table_sink *sink)
{
    const struct analysis_context *context = holders->context;
    const struct catalog *catalog = context->catalog;
    SCOPED(ranking) struct ranking lines = {0};
    VECTOR_EACH(row, &holders->caused.rows)
        ranking_add(
            &lines,
            key_pair((string_id)(row->key >> 32), find_telling_frame(context, (stack_id)row->key)),
            row->cost);
    function_table_label(context->functions);
    ranking_sort(&lines);
    VECTOR_EACH(row, &lines.rows) {
        frame_id frame = (frame_id)row->key;
        struct locations places = catalog_locations(catalog, frame);
        struct location place = places.count ? *places.items : (struct location){0};
        const struct function *function =
            function_table_get(context->functions,
                               frame ? *function_table_of_frame(context->functions, frame).ids : 0);
        if (!SINK_ROW(sink, cell_text(catalog_string(catalog, (string_id)(row->key >> 32))),
                      cell_text(frame ? function->label : "[holder not seen]"),
                      cell_text(catalog_string(catalog, place.file)),
                      cell_number_if(place.line, place.line), cell_number(row->cost.weight),
                      cell_text(function->language)))
            return;
    }
}

void lock_holders_write(const struct analysis_context *context, struct table_sink *sink)
{
    struct lock_holders holders = {context};
    const struct scan_consumer consumers[] = {
        {BIT(EVENT_SAMPLE) | BIT(EVENT_WAIT), SCAN_UNFILTERED, take_holds, &holders},
        {BIT(EVENT_WAIT), SCAN_CHOSEN, take_waits, &holders},
    };
    scan_run(context->reading, consumers, COUNT_OF(consumers));
    settle(&holders, UINT64_MAX);
    write_rows(&holders, sink);
    MAP_EACH(entry, &holders.locks) {
        struct watched_lock *lock = entry->value.pointer;
        vector_free(&lock->holds);
        vector_free(&lock->waits);
        free(lock);
    }
    map_cleanup(&holders.locks);
    ranking_cleanup(&holders.caused);
}
