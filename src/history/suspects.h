// Profiles both sides of a regression, and names the functions that grew.
#pragma once

#include "history/trial.h"

struct suspect {
    const char *benchmark;
    const char *function;
    const char *caller; // through which it grew most; may be NULL
    const char *view;   // "cpu", "wall" or "heap"
    double old;         // for one run: nanoseconds, or bytes for the heap
    double change;
    const char *language; // may be NULL
};

typedef VECTOR(struct suspect) suspect_vector;

// Appends them, largest first. Each side is profiled once even if the deadline has passed.
MUST_USE struct error *suspects_find(struct session *session, const struct trial *trial,
                                     const struct side *sides, uint64_t deadline_ns,
                                     suspect_vector *suspects);
void suspects_write(const suspect_vector *suspects, struct table_sink *sink);
