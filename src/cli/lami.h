// LAMI 1.0, the protocol by which Trace Compass runs an analysis: a handshake, then tables as JSON
// on standard output. Its timestamps are on the recording's clock.
#pragma once

#include "cli/command.h"
#include "pipeline/report.h"

struct lami_arguments {
    bool version;
    bool metadata;
    bool compatibility;
    bool progress;
};

extern const struct flag lami_flags[];

// Answers the handshake, or runs the view. A failure is also written as LAMI's error object.
MUST_USE struct error *lami_run(const struct lami_arguments *arguments,
                                const struct report_request *request, const char *path,
                                uint64_t limit);
