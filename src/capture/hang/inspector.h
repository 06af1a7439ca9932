// Records what each of a tracker's threads is doing now: its stack, what it waits on, and who could
// end that wait. Blocked threads are not disturbed.
#pragma once

#include "capture/poll/thread_sampler.h"

// Brings the tracker's list of threads up to date.
struct thread_finder {
    void *context;
    void (*find)(void *context);
};

// A running thread's stack comes from the first of `samplers` that can give it. They end with NULL.
// Returns how many running threads are left without a stack.
size_t inspect_threads(const struct sample_output *output, struct thread_sampler *const *samplers,
                       struct thread_finder finder);
