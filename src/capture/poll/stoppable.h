// Tells which processes may be sampled by stops although the user has not allowed those: programs
// of pure Go. No agent can run in one. But its own runtime interrupts its threads with signals at
// any moment, so it already copes with all that a stop can do to a system call.
//
// A set-uid program that a thread becomes during a stop would lose its privilege. So a program that
// has syscall.Exec is left alone, unless it can gain no privilege anyway.
#pragma once

#include <sys/types.h>

#include "base/map.h"

// All zeros is ready.
struct stoppable {
    struct map files; // what is known of each
};

void stoppable_cleanup(struct stoppable *known);

// Whether the process would be if it ran the program at that path.
bool stoppable_program(struct stoppable *known, const char *path, pid_t pid);
bool stoppable_process(struct stoppable *known, pid_t pid);
