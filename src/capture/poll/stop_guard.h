// A stop makes a long read or write return early, as any signal does, and some programs take the
// short count for the whole. So a thread that looks as if it is making such calls is not stopped.
#pragma once

#include "state/tasks.h"

// All zeros for a new thread.
struct stop_guard {
    uint64_t checked_ns;
    uint64_t user_ticks;
    uint64_t system_ticks;
    uint64_t bytes;
    uint64_t calls;
    bool is_fragile;
    bool was_hurt; // a stop has shortened a call; set by the caller
};

bool stop_guard_allows(struct stop_guard *guard, const struct task *task, uint64_t now_ns);
