// Which transactions count, in which category, and with which of their steps.
#pragma once

#include "analysis/analysis.h"
#include "state/transactions.h"

// One word of a probe's data, as in "parsed.a", or some bits of it, as in "parsed.a[8:16]".
struct data_field {
    char *probe;
    unsigned word;
    unsigned shift;
    uint64_t mask;
};

struct data_condition {
    struct data_field field;
    unsigned accepted; // bit 0: less; bit 1: equal; bit 2: greater
    uint64_t value;
};

struct selection {
    const struct catalog *catalog;
    const struct analysis_options *options;
    size_t counter_count;
    struct data_field category; // its probe is NULL without --category
    VECTOR(struct data_condition) conditions;
    VECTOR(struct txn_step) steps; // of the last projection
    u64_vector counters;
};

struct category {
    uint64_t value;
    bool known;
};

// Call selection_cleanup() even on failure.
MUST_USE struct error *selection_init(struct selection *selection,
                                      const struct analysis_context *context, size_t counter_count);
void selection_cleanup(struct selection *selection);

// False if it is left out. Otherwise it may have been projected, and then lasts until the next
// call.
bool selection_apply(struct selection *selection, struct transaction *transaction,
                     struct category *category);
// Appends the patterns of the options that name probes.
void selection_list_patterns(const struct selection *selection, text_vector *patterns);
