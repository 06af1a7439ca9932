// /proc gives only the stack pointer and pc of a blocked thread, and the function that makes the
// system call often has its return address in the link register alone.
//
// But its caller has saved a return address of its own. That follows a call, which names the
// caller. The caller's code then has a call of the blocked function, whose unwind rule must put the
// saved address exactly where it was found. Of several such calls the first is taken, so the line
// may be off. A caller that was itself called through a pointer is not found.
#pragma once

#include <sys/types.h>

#include "unwind/walker.h"

// Steps from a function with call frame information that has not saved its return address.
enum step_result step_without_link(pid_t tid, const struct walker *walker,
                                   const struct code_range *code, const struct stack_memory *memory,
                                   struct frame_state *frame);

// The row for a run-time address. False if there is none.
bool row_at_address(const struct code_range *code, uint64_t address, struct cfi_entry *entry,
                    struct cfi_row *row);
