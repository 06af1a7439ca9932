// The part of a stack that is known to be readable. Threads also run on signal stacks and fibres,
// whose bounds nothing tells, so the kernel is asked about each new page.
#pragma once

#include "base/macros.h"

struct readable {
    uint64_t start;
    uint64_t end;
};

// `sp` is in use, so it can be read.
void readable_start_at(struct readable *range, uint64_t sp);
// Grows the range up to the word at `address`, if all between can be read.
bool readable_reach(struct readable *range, uint64_t address);
// Moves to another stack, if the word at `address` can be read.
bool readable_jump(struct readable *range, uint64_t address);

static inline bool readable_has(const struct readable *range, uint64_t address)
{
    return address >= range->start && address < range->end - (sizeof(uint64_t) - 1) && range->end;
}

static inline const void *memory_at(uint64_t address)
{
    return (const void *)address;
}
