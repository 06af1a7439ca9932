// A thread that is off the CPU, seen through /proc/PID/task/TID/syscall and its memory. Unlike a
// ptrace stop, this never wakes it or interrupts its system call.
#pragma once

#include "capture/tracker.h"

struct blocked_call {
    long number; // -1 if it is not in a system call
    uint64_t arguments[6];
    uint64_t sp;
    uint64_t pc;
};

enum sighting {
    SEEN_BLOCKED,
    SEEN_RUNNABLE,
    SEEN_BLOCKED_OPAQUE, // we may not know where
    SEEN_GONE,
};

enum sighting blocked_call_read(const struct task *task, struct blocked_call *call);

// Gives no stack if the thread has run since `runs` was read, since its memory may have changed.
struct built_stack blocked_call_stack(struct tracker *tracker, struct task *task,
                                      const struct blocked_call *call, uint64_t runs,
                                      uint64_t time_ns);
