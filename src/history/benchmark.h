// What is to be measured. Strings are borrowed, and one that was not given is NULL.
#pragma once

#include "base/clock.h"
#include "base/units.h"
#include "history/generator.h"

#define DEFAULT_THRESHOLD_RATIO 0.02
#define DEFAULT_MAX_TIME_NS SECONDS(30)
// Which pages of a library happen to be mapped moves the peak by about this much.
#define LEAST_MEMORY_CHANGE_BYTES MIB(1)

enum metric_kind {
    METRIC_WALL,
    METRIC_CPU,
    METRIC_MEMORY,
    METRIC_COUNTER,
    METRIC_PRINTED, // by the command
    METRIC_FIGURE,  // of a view
};

struct metric {
    const char *name;
    enum metric_kind kind;
    const char *unit; // "ns", "bytes", or anything else
    bool higher_is_better;
    bool advisory;          // it never fails a check
    double threshold_ratio; // NaN for the benchmark's
    const char *pattern;    // an extended regular expression whose first group is the number
    const char *source;     // what to record
    const char *view;
    const char *table;
    const char *column;
    text_vector where; // a column, a pattern for it, and so on
};

struct benchmark {
    const char *name;
    text_vector commands; // for a server, its load
    VECTOR(struct generator) workloads;
    text_vector sources;           // flags of `sonde record`; the first may lack its dashes
    VECTOR(struct metric) metrics; // the first three are in the order of their kinds
    const char *setup;
    const char *server;
    const char *ready;
    const char *teardown;
    bool pin;
    double threshold_ratio;
    uint64_t max_time_ns;
    uint64_t timeout_ns; // of one step
    uint64_t warmup;
    uint64_t runs; // for `sonde bench`
};

// With the default settings, and wall time, CPU time and peak memory for metrics.
struct benchmark benchmark_usual(void);
// With no names, adds instructions and cycles as advisory metrics, if this machine counts them.
MUST_USE struct error *benchmark_add_counters(struct benchmark *benchmark,
                                              const text_vector *names);
void benchmark_cleanup(struct benchmark *benchmark);

// A value with its unit, for people.
struct short_text amount_text(double value, const char *unit);

// One command of a benchmark on one workload.
struct job {
    const struct benchmark *benchmark;
    const char *command;
    const char *series; // the same for all of the command's workloads
    const char *name;
    struct workload workload;
};

typedef VECTOR(struct job) job_vector;

// A step of the job with its {workload} and {size} filled in. The caller frees it.
char *job_fill(const struct job *job, const char *step);
