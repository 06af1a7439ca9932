// The flags of function tracing and static probes.
#pragma once

#include "cli/command.h"
#include "pipeline/recorder.h"

// For a struct call_settings.
extern const struct flag call_flags[];

// Adds the sources that the flags ask for.
MUST_USE struct error *call_flags_apply(struct recorder_settings *settings);
