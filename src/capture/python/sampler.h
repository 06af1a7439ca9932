// The BPF program that makes a reading of Python's frames at the instant of each sample. It needs
// root, and Linux 5.17 with BTF.
//
// It writes to a ring of its own, so it takes no room from the samples, and it always lets the
// kernel go on to take the sample. The kernel itself skips a sample of an event that has a program
// while the CPU is in another such program, or is changing a map; so no event gets this one until
// Python has been seen.
#pragma once

#include "capture/python/thread_queues.h"
#include "runtimes/python/python.h"

struct python_sampler;

// NULL where BPF is refused. `queues` gets the records, and must outlive it.
struct python_sampler *python_sampler_load(struct thread_queues *queues);
void python_sampler_destroy(struct python_sampler *sampler);

// For PERF_EVENT_IOC_SET_BPF.
int python_sampler_fd(const struct python_sampler *sampler);
// Has the process's threads read from now on. False if the program cannot tell them from others:
// that is so in a PID namespace inside the recorder's, unless that is the machine's first.
bool python_sampler_add(struct python_sampler *sampler, struct python *python);
void python_sampler_remove(struct python_sampler *sampler, uint32_t pid);
// Moves the records that have been written to the queues.
void python_sampler_collect(struct python_sampler *sampler);
