// Says when a process calls a shared allocator by that allocator's own names, such as mallocx or
// mi_free. The agent cannot stand in front of those: programs take their presence as a sign that
// the allocator is there.
#pragma once

#include "capture/heap/allocator.h"
#include "state/address_space.h"

#define BYPASS_ADVICE                                                                              \
    "Blocks that are got that way are missing, and those that are freed that way show as leaked. " \
    "To see them, start it without sonde and attach with sudo and -p."

// All zeros is empty.
struct bypass_watch {
    struct map files; // by the hash of their identity
};

// Notes each file in `space` that wants such a function, if another has it.
void bypass_check(struct bypass_watch *watch, const struct allocator_watch *allocators,
                  const address_space *space);
void bypass_watch_cleanup(struct bypass_watch *watch);
