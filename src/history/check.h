// `sonde check`: the working tree against a base.
#pragma once

#include "history/bench.h"

// Builds both and runs them in pairs. What was measured is stored.
MUST_USE struct error *check_interleaved(struct comparison *comparison, struct project *project,
                                         const struct commit *base, bool no_suspects);
// Measures only the working tree, and takes the base's results on this machine from the store.
MUST_USE struct error *check_against_store(struct comparison *comparison, struct project *project,
                                           const struct commit *base);
