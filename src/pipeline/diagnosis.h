// Watches a process tree for a while, inspects it, and writes the hang view. It needs no privilege
// for descendants, and the tree carries on.
#pragma once

#include "model/table.h"
#include "store/recording_file.h"

struct diagnosis_request {
    pid_t pid; // our own stands for all our descendants
    const char *subject;
    uint64_t sample_ns;
    struct file_settings file; // with no path, nothing is saved
    bool for_people;
};

// A recording that cannot be saved is an error, but only after the view has been written.
MUST_USE struct error *diagnosis_run(const struct diagnosis_request *request,
                                     struct table_sink *sink);
