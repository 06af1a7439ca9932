// Finds each thread's CPU time by reading its clock now and then, for targets that switch too often
// for a cpu_meter. A thread's last stretch cannot be read, so whatever the target's total has that
// live threads do not is shared among those that have just ended.
#pragma once

#include "capture/tracker.h"

struct cpu_poller;

// `counted_ns` is the part of the total that is already in the recording.
struct cpu_poller *cpu_poller_create(struct tracker *tracker, struct writer *writer,
                                     uint32_t stream, uint64_t counted_ns);
void cpu_poller_destroy(struct cpu_poller *poller);

// The more threads, the less often, so that polling takes about 1% of a CPU at most.
bool cpu_poller_is_due(const struct cpu_poller *poller, uint64_t time_ns);
void cpu_poller_emit(struct cpu_poller *poller, uint64_t total_ns, uint64_t time_ns);
