// A thread's events are copies that it inherited, and a BPF program reaches only the copies that
// are made after it was attached. So a Python thread that is older than the program gets a second
// set of sampling events, which have it. From their first sample on, the first set's are ignored.
// That thread is then interrupted twice as often; what it starts is not.
#pragma once

#include "capture/cpu/event_set.h"
#include "state/tasks.h"

// All zeros is empty.
struct second_events {
    struct map threads; // by tid
    struct map ids;     // of all such events that there have been
    size_t open_count;  // of threads
};

void second_events_cleanup(struct second_events *second);

// Call it for each sample that the program should have seen.
void second_events_note_sample(struct second_events *second, struct event_set *events,
                               const struct task *task, bool was_seen);

enum sample_standing {
    SAMPLE_IS_ORDINARY,
    SAMPLE_IS_SECOND,
    SAMPLE_IS_IGNORED,
};

// `task` may be NULL.
enum sample_standing second_events_judge(struct second_events *second, const struct task *task,
                                         const struct perf_record *sample, uint32_t slot);
// Closes the thread's events. Call it when it ends or execs.
void second_events_forget(struct second_events *second, uint32_t tid);
