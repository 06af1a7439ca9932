// Metrics derived from counters, such as instructions per cycle and level-1 top-down. Each is one
// weighted sum of counters over another.
#pragma once

#include "model/event.h"

enum {
    MAX_METRIC_INPUTS = 5,
    MAX_FAMILY_METRICS = 4,
};

struct metric {
    const char *name;
    int8_t above[MAX_METRIC_INPUTS]; // the weights of its family's inputs
};

// Metrics that share their inputs and their divisor.
struct metric_family {
    const char *name; // what --counters calls it; several CPUs' families may share one
    const char *summary;
    const char *pmus; // libpfm4's names for the CPUs that it suits, between commas; NULL for any
    const char *inputs[MAX_METRIC_INPUTS + 1];
    int8_t below[MAX_METRIC_INPUTS];
    struct metric metrics[MAX_FAMILY_METRICS + 1];
};

// Ends with a NULL name.
extern const struct metric_family metric_families[];

// A metric whose inputs are among a list of counters.
struct bound_metric {
    const struct metric_family *family;
    const struct metric *metric;
    uint8_t places[MAX_METRIC_INPUTS]; // of its inputs in the list
    uint16_t needs;                    // the same as bits
};

typedef VECTOR(struct bound_metric) bound_metrics;

// Whether two names are of one counter, whatever their case and punctuation.
bool counter_names_agree(const char *left, const char *right);
// Appends every metric that the first MAX_PROBE_COUNTERS of `counters` allow.
void metrics_bind(const text_vector *counters, bound_metrics *metrics);
// NaN where the divisor is 0.
double metric_value(const struct bound_metric *bound, const uint64_t *counts);
