// The recorder's side of agents that read Python's frames (agent/python/interpreter.h).
#pragma once

#include "capture/agents/hub.h"
#include "runtimes/python/agent_wire.h"

// Whether the command is Python: by its name, by what its file has or links, or by its #! line.
bool python_is_command(const char *command);

// Offers the layout of the CPython that the task's process has mapped. False if it has none that is
// known. Call it when a process joins, and when one that has no layout yet may have loaded CPython.
bool python_agent_offer(struct python_offer *offer, struct tracker *tracker,
                        const struct task *task, uint64_t time_ns);

// Takes a record if it has an enum python_tag, and tells the tracker's reader of each code object
// that is complete. `pieces` is the thread's own, and holds at most one object's.
bool python_agent_take(struct buffer *pieces, struct tracker *tracker, const struct task *task,
                       const struct agent_record *record);
