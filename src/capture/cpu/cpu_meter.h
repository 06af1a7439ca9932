// Adds up each thread's time on each CPU from context switches. Samples alone cannot show what
// they missed: time in the kernel without privilege, or threads too brief to be sampled.
#pragma once

#include "capture/tracker.h"

struct cpu_meter;

struct cpu_meter *cpu_meter_create(struct tracker *tracker, struct writer *writer, uint32_t stream);
void cpu_meter_destroy(struct cpu_meter *meter);

// The thread came on to the CPU.
void cpu_meter_enter(struct cpu_meter *meter, uint32_t cpu, uint32_t tid, uint64_t time_ns);
// The thread is on the CPU. Its time there so far is counted, under the name it has now.
void cpu_meter_observe(struct cpu_meter *meter, uint32_t cpu, uint32_t tid, uint64_t time_ns);
void cpu_meter_leave(struct cpu_meter *meter, uint32_t cpu, uint32_t tid, uint64_t time_ns);
// Switches on the CPU were lost.
void cpu_meter_forget(struct cpu_meter *meter, uint32_t cpu);
// All that has been emitted.
uint64_t cpu_meter_total_ns(const struct cpu_meter *meter);
// Emits the time up to now as events. Call it before an epoch ends.
void cpu_meter_emit(struct cpu_meter *meter, uint64_t time_ns);
