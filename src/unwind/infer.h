// Works out an unwind rule for code that has none, by following its instructions to a return and
// noting what they do to the stack and frame pointers. This needs no symbols, and is exact in
// prologues and frameless functions, where following frame pointers would skip a caller.
#pragma once

#include "unwind/code_reader.h"

// For a function that keeps a frame pointer: how far below it the prologue puts the stack pointer.
struct frame_size {
    uint32_t bytes; // at least this; 0 in a build without Zydis
    bool is_fixed;  // nothing in the function moves it by an amount that is computed
};

struct frame_size frame_size_infer(struct code_reader *reader, uint64_t start, uint64_t end);

// `after_call` says that `pc` is a return address. Gives RULE_NONE where no path to a return is
// found within 2,000 instructions, and always in a build without Zydis.
struct unwind_rule rule_infer(struct code_reader *reader, uint64_t pc, bool after_call);

// Where an instruction leads.
struct instruction_flow {
    enum {
        FLOW_GOES_ON,
        FLOW_MAY_JUMP,
        FLOW_JUMPS,
        FLOW_LEAVES, // it returns, or jumps to an address that is not known
    } kind;
    uint32_t size; // 0 if it cannot be decoded, and always in a build without Zydis
    uint64_t target;
};

struct instruction_flow instruction_flow_infer(struct cursor code, uint64_t pc);
