// Gives each perf sample of a Python thread a reading of its frames: one that a BPF program made at
// the instant (sampler.h), or else one from just afterwards (late_reader.h). It does nothing until
// it is shown a process that has Python.
#pragma once

#include "capture/cpu/ring_reader.h"
#include "capture/python/second_events.h"
#include "capture/tracker.h"

struct python_samples;

// The arguments must outlive it, but that `rings` must have been destroyed before it is.
struct python_samples *python_samples_create(struct event_set *events, struct ring_reader *rings,
                                             struct tracker *tracker, struct journal *journal);
void python_samples_destroy(struct python_samples *samples);

// Loads the BPF program before the command starts, if that is Python, so that it is ready in time.
void python_samples_expect(struct python_samples *samples, const char *command);
// Call it when the task's process may have come to have Python.
void python_samples_notice(struct python_samples *samples, const struct task *task);
// Call it when a thread ends, and when it execs.
void python_samples_forget(struct python_samples *samples, const struct task *task);
// Call it for every sample, in their order.
enum sample_standing python_samples_judge(struct python_samples *samples,
                                          const struct perf_record *sample, uint32_t slot);
// Call it for a sample that is not used, since the CPU agent samples its thread.
void python_samples_pass_over(struct python_samples *samples);
// For a struct stack_capture. It lasts until the next call.
struct cursor python_samples_reading(struct python_samples *samples, const struct task *task,
                                     const struct perf_record *sample);
// Call it about once a second. `time_ns` is how far the samples have got.
void python_samples_tidy(struct python_samples *samples, uint64_t time_ns);
