// Applies any row of call frame information to a frame: the general, slow way to take a step.
// Allocates nothing. Limits: an expression has a stack of 32 values and runs for 1,000 operations.
#pragma once

#include "unwind/cfi.h"

// On STEP_DONE, `frame` has become its caller.
enum step_result cfi_step(const struct cfi_entry *entry, const struct cfi_row *row,
                          const struct stack_memory *memory, struct frame_state *frame);

// Evaluates a rule's DWARF expression (DWARF 5, section 2.5.1). `initial` may be NULL.
enum step_result cfi_evaluate(const struct cfi_rule *rule, const uint64_t *initial,
                              const struct stack_memory *memory, struct frame_state *frame,
                              uint64_t *result);
