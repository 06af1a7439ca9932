// `sonde record --vtune`: has Intel VTune collect hotspots, here or on a device, and imports them.
#pragma once

#include "cli/command.h"
#include "pipeline/record.h"

// The request's sources have been chosen. `on` may be NULL.
MUST_USE struct error *vtune_record(const struct record_request *request, struct operands command,
                                    const char *on, bool quiet, int *status);
