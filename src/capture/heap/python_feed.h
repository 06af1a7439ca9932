// What the recorder does for a heap agent whose process has CPython.
#pragma once

#include "capture/agents/hub.h"

// Tells the agent of CPython's layout, if the task's process has one that is known.
void python_feed_offer(struct tracker *tracker, const struct agent_process *process,
                       const struct task *task, uint64_t time_ns);
// Call it for a HEAP_CODE, once the tracker has read its range.
void python_feed_take_library(struct tracker *tracker, const struct agent_process *process,
                              struct task *task, const struct agent_record *record);
stack_id python_feed_stack(struct tracker *tracker, struct task *task,
                           const struct stack_capture *capture);
// For a HEAP_RECYCLES.
void python_feed_note_recycling(struct journal *journal, const struct task *task);
