// Stands in front of Python's allocators for objects and for other memory, and passes each call on
// to the one that was there. What those take from malloc() and mmap() is not recorded again. The
// third, "raw" allocator is malloc() itself.
#pragma once

#include "base/macros.h"

// Does nothing if they are wrapped already, or may be.
void python_allocators_wrap(void);

// Since they were wrapped.
extern bool python_allocators_were_called;
// They were wrapped over a hook such as tracemalloc's, whose removal would take ours with it.
extern bool python_allocators_may_be_lost;

// Before 3.12, nothing in a code object tells it from an earlier one at its address. So those that
// are freed are counted, by a hash of the address.
enum {
    PYTHON_FREED_CODE_COUNTS = 1 << 14
};
extern uint32_t python_freed_codes[PYTHON_FREED_CODE_COUNTS];

static inline uint32_t *python_freed_codes_at(uint64_t code)
{
    return &python_freed_codes[code / 64 % PYTHON_FREED_CODE_COUNTS];
}
