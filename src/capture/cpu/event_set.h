// The perf events that follow the target. For each CPU, and each thread that is attached to, there
// is one event for mappings and forks and one for each thing sampled. New threads and processes
// inherit them.
#pragma once

#include "base/map.h"
#include "capture/cpu/rings.h"
#include "capture/source.h"
#include "perf/counter.h"
#include "perf/record.h"

enum {
    MAX_SAMPLED_EVENTS = 8
};

struct open_event {
    int fd;
    uint32_t slot; // 0 for the event of mappings and forks; else 1 + the index of its counter
};

struct event_set {
    struct counter counters[MAX_SAMPLED_EVENTS];
    size_t counter_count;
    uint64_t frequency_hz;
    bool samples_kernel;
    bool follows_switches;
    bool counts_losses;
    // A thread that started while we attached may have inherited events and been given its own.
    bool may_overlap;
    uint32_t stack_bytes;
    struct perf_layout layout;
    u64_vector attached_pids;
    ring_set rings;
    VECTOR(struct open_event) events;
    struct map slots; // by the id in records
};

// `set` must be zeroed, and needs cleaning up even after a failure.
MUST_USE struct error *event_set_open(struct event_set *set,
                                      const struct capture_settings *settings,
                                      struct journal *journal);
// A launched target's events turn on by themselves when it execs.
MUST_USE struct error *event_set_enable(struct event_set *set,
                                        const struct capture_settings *settings);
void event_set_disable(struct event_set *set);
// All that the kernel has dropped from rings of that role; 0 where the kernel does not say.
uint64_t event_set_lost(const struct event_set *set, enum ring_role role);
void event_set_cleanup(struct event_set *set);
