// Walks a stack from registers and a copy of stack memory. Allocates nothing and makes no system
// call, so it can also run inside a target.
//
// Nearly every row of call frame information says the same simple thing: the CFA is the stack or
// frame pointer plus a constant, and the return address and the saved frame pointer are at
// constant offsets from it. Such a row is compiled on first use to eight bytes and cached by
// address, and a step is then a lookup and two loads. Other rows go through cfi_step(). The cheap
// steps do not track the other registers; in the rare walk that turns out to need one, the walk
// starts again with general steps throughout.
#pragma once

#include "unwind/cfi.h"

struct unwind_module {
    struct cfi_section eh_frame;
    struct cfi_section debug_frame;
    uint32_t serial; // not 0, and not shared with another module that the same cache has seen
};

// Finds the entry for a link-time address in either section. Returns that section, or NULL.
const struct cfi_section *unwind_module_find(const struct unwind_module *module, uint64_t address,
                                             struct cfi_entry *entry);

struct code_range {
    uint64_t start;
    uint64_t end;
    uint64_t bias;                      // run-time address minus link-time address
    const struct unwind_module *module; // NULL for generated code and for unreadable files
};

enum rule_kind {
    RULE_NONE,
    RULE_ROOT,
    RULE_FROM_SP,
    RULE_FROM_FP,
    RULE_GENERAL,
};

struct unwind_rule {
    int32_t cfa_offset;
    int16_t fp_offset; // from the CFA; 0 if the frame pointer is unchanged
    // From the CFA. With a link register it is added to `fp_offset`, and 0 means that register.
    int8_t return_offset;
    uint8_t kind;
};

// The frame that a compiler builds when it keeps frame pointers.
#define FRAME_POINTER_RULE ((struct unwind_rule){16, -16, HAS_LINK_REGISTER ? 8 : -8, RULE_FROM_FP})

// The rule at a link-time address.
struct unwind_rule unwind_rule_compile(const struct unwind_module *module, uint64_t address);
static inline uint64_t unwind_rule_return_slot(struct unwind_rule rule, uint64_t cfa)
{
    return cfa + (uint64_t)(rule.return_offset + (HAS_LINK_REGISTER ? rule.fp_offset : 0));
}

// Takes a step by a rule of kind RULE_FROM_SP or RULE_FROM_FP.
enum step_result unwind_rule_step(struct unwind_rule rule, const struct stack_memory *memory,
                                  struct frame_state *frame);

enum {
    RULE_CACHE_SETS = 1 << 13,
    RULE_CACHE_WAYS = 2
};

// All zeros is empty. One thread at a time.
struct rule_cache {
    struct cached_rule {
        uint64_t address;
        uint32_t serial;
        struct unwind_rule rule;
    } sets[RULE_CACHE_SETS][RULE_CACHE_WAYS];
};

struct walker {
    struct rule_cache *cache;
    void *context;
    bool (*find_code)(void *context, uint64_t address, struct code_range *range);
    // Takes a step where the call frame information is missing or leads nowhere. If NULL, frame
    // pointers are followed.
    enum step_result (*guess_step)(const struct walker *walker, const struct code_range *code,
                                   const struct stack_memory *memory, struct frame_state *frame);
    // Gives the real return address where a tracer has put its own; `sp` is the caller's stack
    // pointer. May be NULL.
    uint64_t (*restore_return)(void *context, uint64_t return_address, uint64_t sp);
};

// Addresses as frame_state_address() gives them, leaf first.
struct walk_trace {
    uint64_t *addresses;
    size_t count;
    size_t capacity;
    // Each frame's stack pointer at its address, which is where its own part of the stack starts;
    // the next frame's is where that ends. NULL if they are not wanted.
    uint64_t *stack_pointers;
};

// The trace must have room.
static inline void walk_trace_add(struct walk_trace *trace, uint64_t address,
                                  uint64_t stack_pointer)
{
    if (trace->stack_pointers)
        trace->stack_pointers[trace->count] = stack_pointer;
    trace->addresses[trace->count++] = address;
}

enum walk_end {
    WALK_ROOT,
    WALK_PAST_COPY, // with more memory, the walk can go on from `frame`
    WALK_NO_RULE,
    WALK_FULL,
};

// Appends `frame` and its callers to `trace`, and leaves `frame` at the last of them.
enum walk_end walker_walk(const struct walker *walker, const struct stack_memory *memory,
                          struct frame_state *frame, struct walk_trace *trace);
// Goes up that many callers, and keeps track of every register that they preserve.
bool walker_step_exactly(const struct walker *walker, const struct stack_memory *memory,
                         struct frame_state *frame, size_t steps);
