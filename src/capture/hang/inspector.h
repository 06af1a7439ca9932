// Records what each of a tracker's threads is doing now: its stack, what it waits on, and who could
// end that wait. Blocked threads are not disturbed; running ones are stopped for a moment.
#pragma once

#include "capture/tracker.h"

void inspect_threads(struct tracker *tracker, struct writer *writer, uint32_t stream,
                     struct journal *journal);
