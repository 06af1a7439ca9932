// What differs between CPUs in how V8 builds its frames. Every frame that has made a call is linked
// by the frame pointer; these help with the one that was interrupted.
#pragma once

#include "base/buffer.h"
#include "runtimes/target_memory.h"

struct v8_machine {
    // Registers are given by their DWARF numbers.
    unsigned closure_register;  // at a call
    unsigned bytecode_register; // while the interpreter runs
    unsigned bytecode_offset_register;
    unsigned entry_frame_bytes; // from its frame pointer to the stack pointer of its C++ caller
};

extern const struct v8_machine v8_machine;

// Whether the frame pointer is still, or again, the caller's at that instruction of the code that
// begins at `start`.
bool v8_optimised_code_lacks_frame(const struct target_memory *memory, uint64_t start,
                                   uint64_t address);
// False if the builtin at that offset never builds a frame that looks like a function's.
bool v8_builtin_may_be_function(const struct buffer *builtins, uint64_t offset);
