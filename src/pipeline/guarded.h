// Runs work that may hang or crash, on a thread that can be given up. A process would be a safer
// place for it, but under Yama only an ancestor may read the command's memory.
#pragma once

#include "base/macros.h"

enum guarded_outcome {
    GUARDED_DONE,
    GUARDED_FAILED,
    GUARDED_TOO_SLOW
};

// After anything but GUARDED_DONE, the thread may have left locks held: from then on the caller
// must not allocate, use stdio, or call exit().
enum guarded_outcome guarded_run(void (*work)(void *context), void *context, uint64_t limit_ns);
