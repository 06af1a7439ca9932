// The events of the heap. The recorder matches each release with its allocation, so no event has an
// address, and a reader needs no state for each block. An event's thread is the one that allocated,
// and its stack ends in a frame named for the function that was called.
//
// Where the fact `heap.interval_bytes` is not 0, blocks are a sample: one of `size` bytes was
// recorded with probability 1 - exp(-size / interval).
#pragma once

#include <stdint.h>

#define HEAP_EVENTS(X)                      \
    X(EVENT_HEAP_ALLOC, heap_alloc)         \
    X(EVENT_HEAP_FREE, heap_free)           \
    X(EVENT_HEAP_BLOCKS, heap_blocks)       \
    X(EVENT_HEAP_MAPPING, heap_mapping)     \
    X(EVENT_HEAP_UNTOUCHED, heap_untouched) \
    X(EVENT_MEMORY_USAGE, memory_usage)     \
    X(EVENT_COLLECTED_HEAP, collected_heap)

#define LOSS_HEAP "heap" // allocations or releases

// How many blocks a recorded one stands for.
double heap_sample_weight(uint64_t size_bytes, uint64_t interval_bytes);

struct heap_alloc_event {
    uint64_t stack;
    uint64_t size_bytes;
};

// These bits are stored in recordings.
enum heap_free_trait {
    FREED_AS_TEMPORARY = 1, // by its own thread, before that allocated anything else
    FREED_BY_OTHER_THREAD = 2,
};

struct heap_free_event {
    uint64_t stack;
    uint64_t size_bytes;
    uint64_t age_ns; // exactly the time since its heap_alloc
    uint64_t traits;
};

// These numbers are stored in recordings.
enum heap_fate {
    HEAP_NEW_MAPPING = 0,
    HEAP_RESTATED = 1, // still there, at a checkpoint
    HEAP_LEFT = 2,     // never released by a process that has exited
    HEAP_DROPPED = 3,  // released by an exec or an munmap(), or by a free() that was lost
};

// Blocks of one stack and size.
struct heap_blocks_event {
    uint64_t stack;
    uint64_t size_bytes;
    uint64_t age_ns; // their mean
    uint64_t count;
    uint64_t fate; // enum heap_fate
};

// Memory from mmap(), in whole pages. It may be dropped in parts.
struct heap_mapping_event {
    uint64_t stack;
    uint64_t size_bytes;
    uint64_t is_file;
    uint64_t fate; // enum heap_fate
};

// Of the large blocks or anonymous mappings from that stack, this much has no page behind it. These
// come just before the memory_usage of their process, and hold until its next.
struct heap_untouched_event {
    uint64_t stack;
    uint64_t size_bytes;
    uint64_t is_mapping;
};

// A look at the thread's process. All zeros means that it has ended.
struct memory_usage_event {
    uint64_t anonymous_bytes; // resident, and private to it
    uint64_t file_bytes;      // resident pages of files; shared memory is left out
    uint64_t live_bytes;      // in recorded blocks
    uint64_t untouched_bytes; // of those
    uint64_t gap_bytes;       // the rest of the pages that small live blocks are on
    uint64_t mapped_bytes;    // of the anonymous ones, in its private mappings
    uint64_t shared_bytes;    // resident in its anonymous mappings that are shared
};

// A look at a heap that the process's runtime collects itself, and whose objects are not recorded.
struct collected_heap_event {
    uint64_t runtime;    // string, such as "Java"; 0 once the process has ended
    uint64_t size_bytes; // in use; 0 if that is not known
};
