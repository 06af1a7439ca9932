// A thread's call stack, found from inside it.
//
// A new stack is mostly the same as the last new one. That is kept with the address and value of
// each word of the stack that unwinding it read. Once a walk comes to a frame of it, those words
// are compared, which takes a load each; if they are unchanged, so is the rest of the stack. Unlike
// a match of stack pointers alone, this cannot mistake one caller for another.
//
// Frames that need more than the simple rules, such as signal frames and generated code, are left
// to the general walker. No word is read before its page is known to be readable.
#pragma once

#include "agent/heap/code.h"
#include "model/heap_wire.h"

// Where a function will return to.
struct caller {
    uint64_t pc;
    uint64_t sp;
    uint64_t fp;
};

#define CALLER                                                      \
    (&(const struct caller){(uintptr_t)__builtin_return_address(0), \
                            (uintptr_t)__builtin_dwarf_cfa(),       \
                            *(const uint64_t *)__builtin_frame_address(0)})

struct stack_check {
    const uint64_t *slot;
    uint64_t value;
};

// All that a walk depended on, besides its caller's `pc` and `sp`.
struct stack_proof {
    const struct stack_check *checks; // outermost first
    size_t count;
    bool needs_fp;
};

struct stack_finder;

// NULL without memory. It is never freed.
struct stack_finder *stack_finder_create(void);
// One that always exists.
struct stack_finder *stack_finder_spare(void);
// The next stack shares nothing with the last, and no number is known.
void stack_finder_forget(struct stack_finder *finder);

struct found_stack {
    struct heap_origin origin;
    size_t count;
    const uint64_t *addresses;             // valid until the finder's next use
    const struct loaded_code *unannounced; // if not NULL, announce this and walk again
};

// The number that a walk has given to this stack, or 0. `caller` is that of a function that has not
// returned.
uint32_t stack_finder_recall(struct stack_finder *finder, enum heap_function function,
                             const struct caller *caller, uint32_t visit);
// Call it just after stack_finder_recall() gave 0. Gives at most HEAP_MAX_FRAMES addresses. If they
// do not all reach the recorder, call stack_finder_forget().
struct found_stack stack_finder_walk(struct stack_finder *finder, enum heap_function function,
                                     const struct caller *caller);

// The rest is for a process that numbers its stacks itself, and so knows each by a hash. Once it
// has used these on a finder, it must not go back to the two above.
struct hashed_stack {
    uint64_t hash; // of its addresses
    size_t count;
    unsigned ending;
    bool is_unusual;        // it needed the general walker
    bool may_be_in_handler; // of a signal
    const struct loaded_code *unannounced;
};

static inline uint64_t stack_hash_mix(uint64_t hash, uint64_t word)
{
    unsigned __int128 product = (unsigned __int128)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

// The hash that a walk has given to this stack, or 0.
uint64_t stack_finder_recall_hash(struct stack_finder *finder, const struct caller *caller,
                                  uint32_t visit);
// Call it just after stack_finder_recall_hash(), and say whether that knew the stack.
struct hashed_stack stack_finder_walk_and_hash(struct stack_finder *finder,
                                               const struct caller *caller, bool is_known);

enum {
    STACK_SCRATCH_WORDS = 5 * HEAP_MAX_FRAMES
};
// How many outer frames the stack that was just walked shares with the last that was spelled; 0
// unless they reach in as far as `address`.
size_t stack_finder_shared(const struct stack_finder *finder, uint64_t address);
// Gives STACK_SCRATCH_WORDS words, which are the caller's until the next walk. They start with the
// addresses of the `count` frames that were just walked but for the `shared` ones, leaf first, and
// then their stack pointers.
uint64_t *stack_finder_spell(struct stack_finder *finder, size_t count, size_t shared);
