// What the shape of the JVM's generated code is on this CPU.
#pragma once

#include "runtimes/java/code_cache.h"
#include "unwind/infer.h"
#include "unwind/walker.h"

// An interpreted frame has these at fixed distances below its frame pointer.
enum {
    CALLER_SP_BELOW_FP = 8, // before the frame's locals were added to its arguments
    METHOD_BELOW_FP = 24,
#if defined(__x86_64__)
    BYTECODE_BELOW_FP = 64,
    BYTECODE_REGISTER = 13, // which has it while the frame is the innermost
#else
    BYTECODE_BELOW_FP = 72,
    BYTECODE_REGISTER = 22,
#endif
};

// For a function that has left the stack as it found it.
#define NO_FRAME_RULE \
    ((struct unwind_rule){HAS_LINK_REGISTER ? 0 : 8, 0, HAS_LINK_REGISTER ? 0 : -8, RULE_FROM_SP})

// For a frame of that size, which ends with the caller's frame pointer and the return address.
static inline struct unwind_rule whole_frame_rule(uint32_t bytes)
{
    struct unwind_rule rule = FRAME_POINTER_RULE;
    rule.kind = RULE_FROM_SP;
    rule.cfa_offset = (int32_t)bytes;
    return rule;
}

// The rule for an instruction of a prologue or an epilogue; RULE_NONE for any other.
struct unwind_rule machine_edge_rule(const struct blob *blob, uint64_t pc);
// How much is about to be popped from the top of a frame, where that is plain to see.
uint32_t machine_pushed_bytes(const struct blob *blob, uint64_t pc);
struct instruction_flow machine_decode(const struct blob *blob, uint64_t pc);
// Whether a call ends at `pc`. Sets `target` to what it calls, or to 0 if that is not known.
bool machine_follows_call(const struct blob *blob, uint64_t pc, uint64_t *target);

// What the caller of a frame may be, likeliest first.
struct caller_guesses {
    struct frame_state callers[4];
    size_t count;
    uint64_t method; // that is being entered, or 0
};

// For an adapter, which moves the return address about. False if it needs more registers.
bool machine_guess_in_adapter(const struct blob *blob, const struct stack_memory *copy,
                              const struct frame_state *frame, struct caller_guesses *guesses);
// For the interrupted interpreter. False if its frame is whole, and so there is no need to guess.
bool machine_guess_in_interpreter(const struct code_cache *cache, const struct blob *blob,
                                  const struct stack_memory *copy, const struct frame_state *frame,
                                  struct caller_guesses *guesses);
