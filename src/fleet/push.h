// Uploading a recording's CPU samples. Doing it again, or after any failure, counts nothing twice.
#pragma once

#include "clickhouse/database.h"
#include "fleet/digest.h"

// A recording's facts with this before their keys are labels.
#define LABEL_FACT "label."

struct push_result {
    uint64_t samples;
    uint64_t new_stacks;
    bool was_there;
    bool is_refused; // the error is the recording's, so trying again is of no use
};

// Each is "KEY=VALUE".
MUST_USE struct error *labels_check(const text_vector *labels);
// Adds the label unless `value` is NULL. `made` owns its text.
void labels_add(text_vector *labels, string_list *made, const char *key, const char *value);
void labels_to_facts(const text_vector *labels, struct info *facts);

// `labels` win over the recording's own, and `host` is by default the machine that it was made on.
MUST_USE struct error *push_recording(struct database *database, struct recording *recording,
                                      struct time_range range, const text_vector *labels,
                                      struct push_result *result);
