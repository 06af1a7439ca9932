// The flags of probes, counters and transactions.
#pragma once

#include "cli/command.h"
#include "pipeline/recorder.h"

// For a struct probe_settings.
extern const struct flag probe_flags[];
// For a struct txn_options.
extern const struct flag txn_flags[];

// Adds the sources that the flags ask for. Call it after any other source that has spans.
MUST_USE struct error *probe_flags_apply(struct recorder_settings *settings);
