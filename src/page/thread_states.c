#include "page/thread_states.h"

#include "base/text.h"

void tracks_add_span(struct tracks *tracks, enum track_kind kind, const struct event *event,
                     uint64_t span_ns, uint32_t key, uint64_t amount)
{
    const struct filter *filter = tracks->context->filter;
    amount = filter_prorate(filter, event->time_ns, span_ns, amount);
    if (amount)
        page_series_add(
            &tracks->series[kind],
            (struct series_row){tracks_time(tracks, min_u64(event->time_ns, filter->end_ns)),
                                filter_prorate(filter, event->time_ns, span_ns, span_ns),
                                tracks_thread(tracks, event->thread), key, kind == TRACK_WAITS,
                                amount});
}

static void add_thread_time(struct tracks *tracks, const struct event *event)
{
    const struct thread_time_event *time = event->thread_time;
    uint64_t throttled_ns = min_u64(time->throttled_ns, time->runnable_ns);
    const uint64_t parts[THREAD_STATE_COUNT] = {
        time->running_ns, time->runnable_ns - throttled_ns, throttled_ns, time->blocked_ns,
        excess_u64(time->span_ns, time->running_ns + time->runnable_ns + time->blocked_ns)};
    for (enum thread_state state = 0; state < THREAD_STATE_COUNT; state++)
        tracks_add_span(tracks, TRACK_THREAD_TIME, event, time->span_ns, state, parts[state]);
}

static void add_stretch(struct tracks *tracks, const struct event *event)
{
    const struct thread_state_event *stretch = event->thread_state;
    tracks_add_span(tracks, TRACK_STATES, event, stretch->span_ns,
                    stretch->state == THREAD_WAS_RUNNING     ? THREAD_RUNNING
                    : stretch->state == THREAD_WAS_PREEMPTED ? THREAD_RUNNABLE
                    : stretch->state == THREAD_WAS_BLOCKED   ? THREAD_BLOCKED
                                                             : THREAD_UNKNOWN,
                    stretch->span_ns);
}

static void enter_state(struct tracks *tracks, uint32_t place, enum thread_state state,
                        uint64_t time_ns)
{
    struct tracked_thread *thread = &tracks->threads.items[place];
    uint64_t span_ns = excess_u64(time_ns, thread->since_ns);
    if (thread->state != THREAD_UNKNOWN && span_ns && place)
        page_series_add(&tracks->series[TRACK_SWITCHES],
                        (struct series_row){tracks_time(tracks, time_ns), span_ns, place,
                                            thread->state, 0, span_ns});
    thread->state = state;
    thread->since_ns = time_ns;
}

static void switch_thread(struct tracks *tracks, uint64_t id, enum thread_state state,
                          uint64_t time_ns)
{
    if (catalog_thread(tracks->context->catalog, (thread_id)id)->tid)
        enter_state(tracks, tracks_thread(tracks, (thread_id)id), state, time_ns);
}

static void forget_states(struct tracks *tracks, uint64_t time_ns)
{
    for (uint32_t place = 1; place < tracks->threads.count; place++)
        enter_state(tracks, place, THREAD_UNKNOWN, time_ns);
}

static void leave_cpu(struct tracks *tracks, const struct event *event)
{
    if (!catalog_thread(tracks->context->catalog, event->thread)->tid)
        return;
    uint32_t place = tracks_thread(tracks, event->thread);
    // If it was not seen to get the CPU, its wait ended at an unknown time.
    if (tracks->threads.items[place].state != THREAD_RUNNING)
        tracks->threads.items[place].state = THREAD_UNKNOWN;
    uint64_t reason = event->sched_switch->reason;
    enter_state(tracks, place,
                reason == SWITCH_PREEMPTED ? THREAD_RUNNABLE
                : reason == SWITCH_DEAD    ? THREAD_UNKNOWN
                                           : THREAD_BLOCKED,
                event->time_ns);
}

static void add_switch(struct tracks *tracks, const struct event *event)
{
    const struct sched_switch_event *change = event->sched_switch;
    if (!(change->outsiders & OUTSIDER_PREVIOUS))
        leave_cpu(tracks, event);
    if (!(change->outsiders & OUTSIDER_NEXT))
        switch_thread(tracks, change->next, THREAD_RUNNING, event->time_ns);
}

// Only a thread that was seen to block: any other may be an outsider, or still on its CPU.
static void add_wakeup(struct tracks *tracks, const struct event *event)
{
    const union map_value *place =
        map_find(&tracks->places, tracks_thread_key(tracks, (thread_id)event->sched_wakeup->wakee));
    if (place && tracks->threads.items[place->number].state == THREAD_BLOCKED)
        enter_state(tracks, (uint32_t)place->number, THREAD_RUNNABLE, event->time_ns);
}

static bool hides_switches(const struct tracks *tracks, const struct loss_event *loss)
{
    const char *what = catalog_string(tracks->context->catalog, (string_id)loss->what);
    return text_list_contains(LOSS_KERNEL "," LOSS_SKIPPED "," LOSS_DAMAGE, what);
}

void thread_states_add(struct tracks *tracks, const struct event *event)
{
    if (event->kind == EVENT_CPU_TIME)
        tracks_add_span(tracks, TRACK_CPU_TIME, event, event->cpu_time->span_ns, THREAD_RUNNING,
                        event->cpu_time->cpu_ns);
    else if (event->kind == EVENT_THREAD_TIME)
        add_thread_time(tracks, event);
    else if (event->kind == EVENT_THREAD_STATE)
        add_stretch(tracks, event);
    else if (event->kind == EVENT_SCHED_SWITCH)
        add_switch(tracks, event);
    else if (event->kind == EVENT_SCHED_WAKEUP)
        add_wakeup(tracks, event);
    else if (event->kind == EVENT_SCHED_RUNNING && !event->sched_running->outsider)
        switch_thread(tracks, event->thread, THREAD_RUNNING, event->time_ns);
    else if (event->kind == EVENT_LOSS && hides_switches(tracks, event->loss))
        forget_states(tracks, excess_u64(event->time_ns, event->loss->span_ns));
}

void thread_states_finish(struct tracks *tracks)
{
    forget_states(tracks, min_u64(tracks->context->end_ns, tracks->context->filter->end_ns));
}
