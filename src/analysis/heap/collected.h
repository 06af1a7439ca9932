// The sizes of the heaps that runtimes collect themselves, added up over all processes.
#pragma once

#include "analysis/analysis.h"

// All zeros is empty.
struct collected_history {
    struct map sizes;    // by pid
    u64_vector runtimes; // their names, as the catalog's strings
    uint64_t now_bytes;
    uint64_t greatest_bytes; // within the chosen time; 0 if no size is known
    uint64_t last_bytes;     // before the last process ended
};

// `has_begun` is whether the chosen time has.
void collected_history_add(struct collected_history *history, const struct catalog *catalog,
                           const struct event *event, bool has_begun);
// Leads the report with what it leaves out, if there is such a heap.
void collected_history_warn(const struct collected_history *history,
                            const struct analysis_context *context);
void collected_history_cleanup(struct collected_history *history);
