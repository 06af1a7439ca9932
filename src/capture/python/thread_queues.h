// Keeps readings, and the copies of code that go with them, until their samples' turn comes. Each
// thread's are in the order in which they were added. All zeros is empty.
#pragma once

#include "base/map.h"
#include "capture/python/records.h"

struct thread_queues {
    struct map queues; // by tid
};

void thread_queues_cleanup(struct thread_queues *queues);

// Copies the record and what follows it.
void thread_queues_add(struct thread_queues *queues, const struct python_record *record);
// The thread's record that follows `after`, or with NULL its first. NULL at the end. A record lasts
// until the next one is added, even if it is dropped.
const struct python_record *thread_queues_next(const struct thread_queues *queues, uint32_t tid,
                                               const struct python_record *after);
void thread_queues_drop_first(struct thread_queues *queues, uint32_t tid);
// Forgets the threads that have had no record since that time.
void thread_queues_expire(struct thread_queues *queues, uint64_t time_ns);
