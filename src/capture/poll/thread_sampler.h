// Gets the stacks of running threads one thread at a time, for a source that finds its threads in
// /proc. There are two kinds: by perf events, which are harmless, and by ptrace stops, which are
// not.
#pragma once

#include "capture/tracker.h"

// Where samples go. All of it must outlive the sampler.
struct sample_output {
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct journal *journal;
};

// A thread that has used the CPU since it was last looked at.
struct busy_thread {
    struct task *task;
    uint64_t cpu_ns; // its own clock
    bool is_runnable;
};

struct thread_sampler {
    uint64_t sample_count;
    // Asks for samples of the thread. Call it at each look that finds the thread busy.
    void (*request)(struct thread_sampler *sampler, struct busy_thread thread, uint64_t time_ns);
    // Lets go the threads that have stopped meanwhile. May be NULL.
    void (*release)(struct thread_sampler *sampler);
    // Whether the thread, or with 0 any thread, has been asked to stop and not let go. May be NULL.
    bool (*is_holding)(const struct thread_sampler *sampler, uint32_t tid);
    // Emits the samples that have come in. `round_ns` is the usual time between two calls.
    void (*emit)(struct thread_sampler *sampler, uint64_t time_ns, uint64_t round_ns);
    // Where a running thread is now, without kernel frames. No stack if that cannot be had quickly.
    struct built_stack (*stack_now)(struct thread_sampler *sampler, struct task *task);
    void (*destroy)(struct thread_sampler *sampler);
};

#define STACK_NOW_PATIENCE_NS MILLISECONDS(200)

struct thread_sampler *perf_sampler_create(struct sample_output output, uint64_t period_ns,
                                           bool samples_kernel);
// A stop acts as a signal does, so it can change what the thread computes: see stop_guard.h.
// Stops come at system calls far too often. With `only_user_code` those are left out, and samples
// stand for time in user mode, as timers' do.
struct thread_sampler *stop_sampler_create(struct sample_output output, uint64_t period_ns,
                                           bool only_user_code);

// Emits a sample of the clock.
void sample_output_emit(const struct sample_output *output, struct task *task,
                        struct built_stack stack, uint64_t weight_ns, uint64_t time_ns);
