// The stacks that the heap agent of a process with Python has numbered: see heap_process_origin().
//
// Most new ones differ from their thread's last only in the native frames that the innermost Python
// frame has called, as when a module is compiled. Only those are then sent, and if each is known
// from an earlier stack, nothing is woven.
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
    // By address. Empty it when the process's code or the epoch changes.
    struct map inner_frames;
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

// The last stack that a thread has spelled out. All zeros is empty.
struct spelled_stack {
    u64_vector parts; // of the next, so far
    // Outermost first.
    VECTOR(struct spelled_frame {
        uint64_t address;
        uint64_t stack_pointer;
        stack_id callers; // all that is outside the next native frame; 0 if that is not known
    }) frames;
    size_t shared; // with the one before
    enum stack_ending ending;
    u64_vector reading;
    u64_vector walk;
};

void spelled_stack_cleanup(struct spelled_stack *spelled);
void spelled_stack_add_part(struct spelled_stack *spelled, const struct agent_record *part);
// False if the parts do not make a stack.
bool spelled_stack_end(struct spelled_stack *spelled, const struct agent_record *end);
// 0 if the stack has to be woven.
stack_id spelled_stack_extend(struct spelled_stack *spelled, const struct process_stacks *stacks,
                              struct catalog *catalog);
// The results last until the next part.
void spelled_stack_decode(struct spelled_stack *spelled, struct given_walk *walk,
                          struct cursor *reading);
// Learns from what the stack has been woven into.
void spelled_stack_learn(struct spelled_stack *spelled, struct process_stacks *stacks,
                         const struct catalog *catalog, const address_space *space, stack_id woven);
// Call it when the epoch changes.
void spelled_stack_forget_ids(struct spelled_stack *spelled);
