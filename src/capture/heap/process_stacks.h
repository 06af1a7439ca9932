// The stacks that the heap agent of a process with Python has numbered: see heap_process_origin().
//
// Limits: HEAP_MAX_FRAMES native frames, and MAX_PYTHON_ITEMS items in a reading.
#pragma once

#include "capture/agents/hub.h"
#include "model/heap_wire.h"

// All zeros is empty.
struct process_stacks {
    // By the number's remainder, so a new one takes the place of one that has run out.
    VECTOR(struct numbered_stack {
        uint32_t number;
        stack_id stack;
    }) numbered;
};

void process_stacks_put(struct process_stacks *stacks, uint32_t number, stack_id stack);

// 0 if it is not known.
static inline stack_id process_stacks_get(const struct process_stacks *stacks, uint32_t number)
{
    size_t index = number % HEAP_MAX_PROCESS_STACKS;
    return LIKELY(index < stacks->numbered.count && stacks->numbered.items[index].number == number)
               ? stacks->numbered.items[index].stack
               : 0;
}

// `words` are those of the parts that the thread has sent so far.
void process_stack_add_part(u64_vector *words, const struct agent_record *part);
// The results point into `words`, and last until the next part. False if the parts do not make a
// stack.
bool process_stack_decode(u64_vector *words, const struct agent_record *end,
                          struct given_walk *walk, struct cursor *reading);
