// Recording without end into a store.
//
// The recorder keeps a bounded file, and saves a copy of it into the spool at each interval, named
// for the stretch of time that is new in it. A thread pushes that stretch and then removes the
// file, so whatever is in the spool after a failure or a kill is pushed later, and counted once.
#pragma once

#include "pipeline/record.h"

struct continuous_settings {
    bool is_on;
    const char *url;
    text_vector labels;
    uint64_t interval_ns; // 0 for the default, as below
    const char *spool;
    uint64_t spool_bytes;
};

// Does what record_run() does.
MUST_USE struct error *continuous_run(const struct continuous_settings *settings,
                                      struct record_request *request, struct record_result *result);
