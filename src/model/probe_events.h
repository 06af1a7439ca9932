// The events of probes and their counters. state/transactions.h makes transactions of them.
#pragma once

#include <stdint.h>

#define PROBE_EVENTS(X)                 \
    X(EVENT_PROBE, probe)               \
    X(EVENT_PROBE_DATA, probe_data)     \
    X(EVENT_PROBE_DETAIL, probe_detail) \
    X(EVENT_CPU_COUNTER, cpu_counter)

#define LOSS_PROBES "probes" // the ring of the event's thread was full

// These numbers are stored in recordings, and in programs.
enum probe_role {
    PROBE_POINT = 0,
    PROBE_BEGIN = 1,
    PROBE_END = 2,
    PROBE_SUSPEND = 3, // the transaction leaves the thread
    PROBE_RESUME = 4,
    PROBE_FORK = 5, // it can be resumed elsewhere, and goes on here too
    PROBE_ROLE_COUNT,
};

// A thread passed a probe.
struct probe_event {
    uint64_t name; // string
    uint64_t role; // enum probe_role
};

// The same with 128 bits of data. For a suspend, a fork or a resume, `a` is the token instead.
struct probe_data_event {
    uint64_t name;
    uint64_t role;
    uint64_t a;
    uint64_t b;
};

enum {
    MAX_PROBE_COUNTERS = 12
};

// More about the thread's next hit, which follows at the same time.
struct probe_detail_event {
    uint64_t late_ps; // it was this much after its time, on a clock finer than a nanosecond
    uint64_t known;   // bit n is set if counter n is known
    // How much the thread counted since its last hit. The fact "probes.counters" names them.
    uint64_t counters[MAX_PROBE_COUNTERS];
};

// What a CPU counted, for all that ran on it, in the `span_ns` before this event.
struct cpu_counter_event {
    uint64_t span_ns;
    uint64_t cpu;
    uint64_t counter; // string
    uint64_t count;
};

// "point", "begin" and so on; "?" for a number that is no role.
const char *probe_role_name(uint64_t role);
