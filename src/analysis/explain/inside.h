// What happened inside subjects that is no cause of its own: faults, allocations, system calls
// and interrupts.
#pragma once

#include "analysis/explain/breakdown.h"

struct happening {
    const char *what; // interned, like `name`
    const char *name;
    double count;
    double total_ns; // NaN if it does not apply, like `bytes`
    double bytes;
};

typedef VECTOR(struct happening) happening_list;

// Fills the list with the means for one subject: longest first, then most frequent.
void happenings_count(happening_list *list, struct splitter *splitter,
                      const subject_list *subjects);
// NULL if it is not listed.
struct happening *happenings_find(const happening_list *list, const char *what, const char *name);
