// The perf events that follow the target. For each CPU, and each thread that is attached to, there
// is one event for mappings and forks, one for switches, and one for each thing sampled. New
// threads and processes inherit them.
//
// When related threads take turns on a CPU, the kernel lets them trade their events. A parent that
// keeps starting brief children therefore keeps getting a fresh timer, and is sampled too seldom,
// which the report states. Forbidding the trade makes a pipe ping-pong take 2.5 times as long.
//
// The default is the software clock even where there are hardware counters: each of its samples
// stands for the same time, on every machine.
#pragma once

#include "base/map.h"
#include "capture/cpu/rings.h"
#include "capture/source.h"
#include "perf/core_kinds.h"
#include "perf/counter.h"
#include "perf/record.h"

enum {
    MAX_SAMPLED_EVENTS = 8
};

// What an event is for. The counters follow in their order.
enum {
    SLOT_TASKS,
    SLOT_SWITCHES,
    SLOT_WAITS, // a sample at each switch
    SLOT_COUNTERS,
    SLOT_LIMIT = SLOT_COUNTERS + MAX_SAMPLED_EVENTS
};

struct open_event {
    int fd;
    uint32_t slot;
    uint64_t id; // in its records
};

typedef VECTOR(struct open_event) open_events;

struct event_set {
    bool only_tasks; // set it before opening: nothing is sampled, and the caller adds raw samples
    struct counter counters[MAX_SAMPLED_EVENTS];
    size_t counter_count;
    struct core_kinds core_kinds; // read only if a hardware event is sampled
    uint64_t frequency_hz;
    bool samples_kernel;
    uint32_t clock_slot; // 0 unless threads are followed and time is sampled
    bool follows_switches;
    bool samples_switches;
    bool counts_losses;
    // A thread that started while we attached may have inherited events and been given its own.
    bool may_overlap;
    uint32_t stack_bytes;
    struct perf_layout layout;
    u64_vector attached_pids;
    u64_vector online_cpus; // as last read
    ring_set rings;
    open_events events;
    int program_fd;      // see event_set_attach_program(); 0 if there is none
    pid_t signalled_tid; // see event_set_signal_samples()
    struct map slots;    // by the id in records
};

// `set` must be zeroed, and needs cleaning up even after a failure.
MUST_USE struct error *event_set_open(struct event_set *set,
                                      const struct capture_settings *settings,
                                      struct journal *journal);
// What all the events have in common.
struct perf_event_attr event_set_attributes(const struct event_set *set,
                                            const struct capture_settings *settings);
// A launched target's events turn on by themselves when it execs.
MUST_USE struct error *event_set_enable(struct event_set *set,
                                        const struct capture_settings *settings);
// Attaches to one more process and its descendants, and turns their events on.
MUST_USE struct error *event_set_add(struct event_set *set, pid_t pid, struct journal *journal);
// Events on a whole CPU or a cgroup exist only while their CPU is online, so those of a CPU that
// has come online since the last call are opened now. A thread's events need nothing.
void event_set_follow_hotplug(struct event_set *set, const struct capture_settings *settings,
                              struct journal *journal);
// Gives a thread another set of the events that sample, which what it starts does not inherit. The
// caller closes them, even after a failure.
MUST_USE struct error *event_set_sample_again(struct event_set *set, pid_t tid,
                                              open_events *opened);
void event_set_disable(struct event_set *set);
void event_set_stop_switches(struct event_set *set);
// The CPU time of all the target's threads, past and present. It needs a `clock_slot`.
uint64_t event_set_cpu_ns(const struct event_set *set);
// All that the kernel has dropped from rings of that role; 0 where the kernel does not say.
uint64_t event_set_lost(const struct event_set *set, enum ring_role role);
void event_set_cleanup(struct event_set *set);

// event_hooks.c. Has a BPF program run before each sample, but for those of threads that have
// inherited their events already. The caller keeps it open. False if no event would take it.
bool event_set_attach_program(struct event_set *set, int program_fd);
// Has each sample send SIGIO to a thread of ours; or, with 0, no longer. Unlike a ring's own
// wake-ups this can be changed at any time, and also reaches the events that were inherited.
void event_set_signal_samples(struct event_set *set, pid_t tid);
// Gives a new event those two.
void event_set_add_hooks(const struct event_set *set, const struct open_event *event);
