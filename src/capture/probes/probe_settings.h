// What `record --probes` and `--counters` ask for.
#pragma once

#include "base/vector.h"

struct probe_settings {
    const char *patterns; // globs between commas; "" for all, and NULL without --probes
    text_vector counters; // names of counters and of derived metrics
    u64_vector cpus;      // whose totals to count
};

extern const struct source_type source_probes;
extern const struct source_type source_cpu_counters;
