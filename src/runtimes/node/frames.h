// Steps through V8's frames. Each is linked by the frame pointer, and has these words below it:
//
//     a function's:   context, closure, argument count, [bytecode, offset in it, feedback]
//     any other:      a small number that gives its type
//
// The words in brackets are those of the interpreter and of baseline code. An interpreted function
// is found by its bytecode, a compiled one by its address. Builtins and stubs are hidden.
//
// Code that was interrupted may have no frame, and the frame pointer is then its caller's. The
// return address is looked for on top of the stack, and in the registers, where some builtins keep
// it while they move arguments.
#pragma once

#include "runtimes/node/regions.h"
#include "runtimes/node/sites.h"

struct v8_frames {
    struct v8_objects objects;
    struct v8_regions regions;
    struct v8_sites sites;
    u64_vector interpreter_returns; // offsets in the builtins
};

// `frames` must not move afterwards. `bias` is that of the file.
void v8_frames_init(struct v8_frames *frames, const struct v8_file *file, uint64_t bias,
                    const struct target_memory *memory, struct token_table *tokens);
void v8_frames_cleanup(struct v8_frames *frames);

// As `step` of struct runtime_type, for a frame in one of the regions.
enum step_result v8_frames_step(struct v8_frames *frames, const struct stack_memory *copy,
                                struct frame_state *frame, uint64_t time_ns);
