// Reads a stack as a person would: which of the program's functions, and what it had asked for.
#pragma once

#include "analysis/analysis.h"

struct stack_reading {
    // The innermost that is not of the C or C++ runtime, and not inlined. If there is none, the
    // runtime's function that was called. Under Python or the like, no library's counts either.
    function_id function;
    function_id caller;  // of that
    const char *entry;   // the function of the runtime that it had called, or NULL
    const char *syscall; // that the kernel's frames show, or NULL
    const char *object;  // such as "a mutex", if the runtime's frames show what it waits for
    bool in_sonde;
    bool in_kernel;
    bool in_fault;
    bool in_interrupt;
};

struct stack_reading stack_read(const struct analysis_context *context, stack_id whole);
// What a system call waits for, where that is not a file; or NULL.
const char *syscall_object(const char *name);
