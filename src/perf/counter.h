// The events that can be sampled, by the names that perf gives them.
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "base/error.h"

struct counter {
    const char *name;
    uint32_t type; // PERF_TYPE_*
    uint64_t config;
    const char *alias;
};

// Ends with a NULL name. The first is the software clock.
extern const struct counter known_counters[];

// Also takes a raw code such as "r01c2", in which case `counter` points to `name`.
MUST_USE struct error *counter_find(const char *name, struct counter *counter);

// Settings that every one of sonde's events has: off at first, user space only, on our clock.
struct perf_event_attr perf_attributes(uint32_t type, uint64_t config);
// A descriptor that is closed on exec, or -1 with errno set.
int perf_open(struct perf_event_attr *attributes, pid_t pid, int cpu, unsigned long flags);
