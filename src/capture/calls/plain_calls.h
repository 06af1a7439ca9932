// The common case, in one tight loop: entries and exits of one thread that simply nest.
#pragma once

#include "capture/agents/hub.h"
#include "capture/calls/call_log.h"

// Takes such records from the run, and stops at the first that needs more thought.
void plain_calls_take(struct call_log *log, struct nest *nest, struct agent_run *run);
