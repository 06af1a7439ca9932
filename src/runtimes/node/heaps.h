// V8's heaps: the main thread has one, and each worker another.
//
// Code, bytecode and what describes functions move, or are freed, only in a full collection. The
// time from one of those to the next is a *phase*, and a heap's counters say which it is in.
//
// Limits: 256 heaps are found, in 16,384 mappings.
#pragma once

#include "runtimes/node/objects.h"

#define V8_PAGE_BYTES KIB(256)

// The heap that has the address in one of its pages, or 0.
uint64_t v8_heap_at(const struct v8_objects *objects, uint64_t address);
bool v8_is_code_page(const struct v8_objects *objects, uint64_t address);

// Twice the number of full collections, less one while one goes on.
typedef uint64_t v8_phase;
#define V8_UNKNOWN_PHASE UINT64_MAX

static inline bool v8_phase_is_steady(v8_phase phase)
{
    return phase % 2 == 0;
}

v8_phase v8_heap_phase(const struct v8_objects *objects, uint64_t heap);

// Replaces `heaps` with those that have a page at the start of one of the process's mappings.
void v8_heaps_find(const struct v8_objects *objects, u64_vector *heaps);
// Without the young generation, which is mostly garbage. 0 if it is not known.
uint64_t v8_heap_used_bytes(const struct v8_objects *objects, uint64_t heap);
