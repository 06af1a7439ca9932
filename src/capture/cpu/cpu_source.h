// The state of the CPU source, shared by the file that runs it and the one that reads its records.
#pragma once

#include "capture/cpu/clock_feed.h"
#include "capture/cpu/cpu_audit.h"
#include "capture/cpu/cpu_meter.h"
#include "capture/cpu/cpu_poller.h"
#include "capture/cpu/event_set.h"
#include "capture/cpu/ring_reader.h"
#include "capture/cpu/state_meter.h"
#include "capture/python/python_samples.h"

// A switch record costs the target about half a microsecond. Past this many in an interval, which
// is 1% of a CPU, threads' clocks are polled instead. A fork costs enough to pay for some more.
enum {
    SWITCH_BUDGET = 5000,
    SWITCHES_PER_FORK = 20
};

struct cpu_state {
    uint64_t last_record_ns[RING_ROLES];
    uint64_t throttled_ns;
};

struct cpu_source {
    struct source source;
    const struct capture_settings *settings;
    struct journal *journal;
    struct event_set events;
    struct ring_reader *reader;
    enum ring_pace pace;

    struct writer *writer;
    uint32_t stream;
    struct tracker *tracker;
    struct python_samples *python;
    struct clock_feed *feed; // only for a launched Python program, without root
    struct cpu_meter *meter;
    struct cpu_poller *poller;  // takes over from the meter
    struct state_meter *states; // only when waiting is recorded
    struct cpu_audit audit;     // only when CPU time is recorded
    int64_t switch_budget;
    string_id event_names[MAX_SAMPLED_EVENTS];
    VECTOR(struct cpu_state) cpus;
    struct map owners; // where events overlap: the one whose records count, by thread, CPU and slot
    uint64_t lost[RING_ROLES];
    uint64_t start_ns;
    uint64_t time_ns; // how far the stream has got
    uint64_t metered_ns;
    uint64_t look_ns; // when the watcher of `states` is due
};

// Records must come in time order.
void cpu_take_record(struct cpu_source *cpu, const struct perf_record *record);
struct clock_feed_output cpu_feed_output(struct cpu_source *cpu);
void cpu_note_overflow(struct cpu_source *cpu, enum ring_role role, uint64_t count,
                       uint64_t since_ns);
// Gets ready for the runtimes in the task's process, and lowers `pace` to what they need.
void cpu_notice_runtimes(struct cpu_source *cpu, const struct task *task);
// Does nothing unless waiting is recorded.
void cpu_note_activity(struct cpu_source *cpu, uint32_t tid, enum activity activity,
                       uint64_t time_ns);
