// Steps through code that has no call frame information: musl, hand-written assembly, stripped Go,
// JIT code, lld's PLT. It reads the code, and takes a step only if it leads to just after a call.
// For the recorder alone: it allocates, and reads files and the target's memory.
#pragma once

#include <sys/types.h>

#include "unwind/walker.h"

struct guesser;

struct guesser *guesser_create(void);
void guesser_destroy(struct guesser *guesser);

// Generated code can change, so call this now and then.
void guesser_forget_generated_code(struct guesser *guesser);

// The body of a walker's `guess_step`. Modules must be those of unwind tables. `pid` is used to
// tell processes apart, and `tid` to read generated code.
enum step_result guesser_step(struct guesser *guesser, pid_t pid, pid_t tid,
                              const struct walker *walker, const struct code_range *code,
                              const struct stack_memory *memory, struct frame_state *frame);

// Steps from the trampoline that a signal handler returns to, to the code that was interrupted.
enum step_result signal_frame_step(const struct stack_memory *memory, struct frame_state *frame);
