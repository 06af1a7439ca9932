// The flags of the heap source.
#pragma once

#include "cli/command.h"
#include "pipeline/recorder.h"

// Offsets are in struct heap_settings.
extern const struct flag heap_record_flags[];

// Call it after the other sources have been chosen.
MUST_USE struct error *heap_choose(struct recorder_settings *settings);
