// A perf event that sends one thread the CPU agent's signal for each period of its CPU time.
//
// - It sends none for a period that ends in the kernel, so its signal never meets a system call.
// - The recorder holds it, so the program has no descriptor, and the signals end with the recorder.
// - The kernel removes it at an exec, since the signal would end a program that has no handler.
// - It sends only as many signals as it has been granted. So few can pile up where the signal is
//   blocked, and they stop soon if the recorder or the agent does.
#pragma once

#include "base/macros.h"

struct thread_clock_request {
    uint32_t tid;
    uint64_t period_ns;
    // The thread has `token` at this address for as long as it can take the signal.
    uint64_t token_address;
    uint64_t token;
};

struct signal_clock {
    int fd; // -1 if there is none
    uint64_t period_ns;
    uint64_t granted;
};

// Whether this kernel sends the signal before the thread runs on.
bool thread_clocks_are_harmless(void);
// It has no `fd` if the thread has gone or run another program, or the kernel is older than 5.13.
struct signal_clock thread_clock_open(struct thread_clock_request request);
// The thread has had that many signals in all.
void thread_clock_grant(struct signal_clock *clock, uint64_t signal_count);
