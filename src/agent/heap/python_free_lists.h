// Keeps CPython from recycling objects while the heap is recorded. One that came from a free list
// would never pass the allocator, and would stay with the line that first had its block.
//
// - A list that is a chain is taken from while it has a link, and added to while its count is low.
//   So a large number is added to the count. Before 3.14, a full collection resets it.
// - A list that is an array has only its count. In 3.13, a count of -1 turns it off. Before that,
//   it is emptied after each list or dict has been destroyed, and before each allocation.
//
// All is put back at the first allocation after a recording.
#pragma once

#include "base/macros.h"

// Call it when an interpreter starts.
void python_free_lists_forget(void);

// There may be something to put back.
extern bool python_free_lists_are_off;

// Call it before each call that allocates is passed on, while recording or while they are off. It
// may call the allocator itself, and keeps errno.
void python_free_lists_tend(bool is_for_object);
