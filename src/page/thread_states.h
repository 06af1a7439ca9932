// The tracks of whether each thread ran, could have run, or was blocked.
#pragma once

#include "page/tracks.h"

#define THREAD_STATE_EVENTS                                                         \
    (BIT(EVENT_CPU_TIME) | BIT(EVENT_THREAD_TIME) | BIT(EVENT_THREAD_STATE) |       \
     BIT(EVENT_SCHED_SWITCH) | BIT(EVENT_SCHED_WAKEUP) | BIT(EVENT_SCHED_RUNNING) | \
     BIT(EVENT_LOSS))

// Ignores other events.
void thread_states_add(struct tracks *tracks, const struct event *event);
void thread_states_finish(struct tracks *tracks);

// Adds the part of an event's span, and of `amount`, that lies in the chosen time.
void tracks_add_span(struct tracks *tracks, enum track_kind kind, const struct event *event,
                     uint64_t span_ns, uint32_t key, uint64_t amount);
