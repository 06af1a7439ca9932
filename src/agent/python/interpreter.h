// What an agent needs to read Python's frames from inside, with runtimes/python/walk.h. The
// recorder's side is capture/agents/python_agents.h.
//
// Nothing here calls the interpreter, whose library may be half loaded or gone, and whose
// thread-local variables the loader may have to allocate. So all of it is safe in a signal handler.
// It may change errno. `memory` is as in own_memory_read().
#pragma once

#include "agent/python/own_memory.h"
#include "runtimes/python/agent_wire.h"
#include "runtimes/python/reading.h"

// NULL until the recorder has offered a layout that fits this process. A program that starts with
// CPython has it once link_open() has returned. It costs two loads unless there is a new offer.
const struct python_layout *python_take_layout(const struct python_offer *offer);

// What one thread remembers of its searches. All zeros at first.
struct python_state_search {
    uint64_t state;
    uint64_t first_state; // of all, at the last search that failed
    uint32_t failures;    // since that changed
};

// The address of the calling thread's state, or 0 if it has no frames.
uint64_t python_own_state(const struct python_layout *layout, struct own_memory *memory,
                          struct python_state_search *search);

// Module-level code is freed, and processes end, before the recorder could read them. This writes
// a copy of the frame's code object to the thread's ring, unless the process has done so already;
// then it costs a few loads. Call it outside any reservation, before the record that has the frame.
void python_send_code(const struct python_layout *layout, struct own_memory *memory,
                      const struct python_item *frame);
