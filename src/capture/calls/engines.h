// The two ways to trace calls. Each is a whole source, and takes `files` from before the start.
#pragma once

#include "capture/calls/call_log.h"
#include "capture/calls/target_files.h"

// Through the agent, in a launched command.
MUST_USE struct error *patched_calls_open(const struct capture_settings *settings,
                                          struct journal *journal, const struct target_files *files,
                                          struct source **result);
MUST_USE struct error *probed_calls_open(const struct capture_settings *settings,
                                         struct journal *journal, const struct target_files *files,
                                         struct source **result);

// Takes the error that a pattern has matched nothing so far, and returns it unless it still may.
MUST_USE struct error *excuse_unmatched(struct error *error, const struct target_files *files,
                                        struct journal *journal);
