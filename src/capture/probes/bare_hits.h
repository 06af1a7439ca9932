// The quick way to write a flood: thousands of one thread's hits in a row, with no data.
#pragma once

#include "capture/probes/hits.h"

// Takes those at the start of the run, if there are many.
void bare_hits_take(struct hit_reader *reader, const hit_names *names, struct agent_thread *thread,
                    struct agent_run *run);
