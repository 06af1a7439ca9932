// Numbers the stacks of a process that runs Python, and tells the recorder of each new one.
//
// Many of Python's stacks share one native stack, and a service may start a thread for each
// request. So a stack is known by a hash of its native frames and its Python ones, in a table that
// all threads share. Among a million stacks, two have the same hash once in thirty million
// recordings.
#pragma once

#include "agent/heap/stack_finder.h"

// False without memory.
bool python_stacks_prepare(void);
// In a forked child: numbers start from 1 again, which keeps the recorder's table small.
void python_stacks_count_anew(void);

struct python_stack {
    uint32_t number;                       // see heap_process_origin()
    const struct loaded_code *unannounced; // if not NULL, announce this and ask again
};

// Call it outside any reservation.
struct python_stack python_stack_find(struct stack_finder *finder, enum heap_function function,
                                      const struct caller *caller, uint32_t visit);
