// What the heap agent writes into its rings, and what the recorder tells it.
#pragma once

#include "model/wire.h"

#define HEAP_AGENT_KIND "heap"
#define HEAP_AGENT_VARIABLE "SONDE_HEAP"

enum heap_setting {
    HEAP_SETTING_VERSION,
    HEAP_SETTING_INTERVAL_BYTES, // the mean distance between samples; 0 records everything
    HEAP_SETTING_PRECISE_TIMES,
};

// A service keeps its dormant agent through an upgrade of sonde, so each side tells the other its
// version, which changes whenever this file does.
enum {
    HEAP_WIRE_VERSION = 8,
    HEAP_MAX_FRAMES = 4000,
    HEAP_MAX_STACK_NUMBER = 4095,
    HEAP_MAX_PROCESS_STACKS = 1 << 17,
};

// A block's release is committed before the allocator is called, and its allocation is stamped
// after, so that the records of one address are in order across threads. realloc() and mremap() are
// both, and whether the release took place is known only afterwards.
enum heap_tag {
    HEAP_ALLOCATED = WIRE_FIRST_FREE_TAG, // heap_origin; address, size, frames
    HEAP_FREEING,                         // heap_free_flag; address
    HEAP_MAPPED,                          // heap_origin; address, size, frames
    HEAP_UNMAPPING,                       // heap_free_flag; address, size
    HEAP_SETTLED,                         // 1 if the thread's tentative release took place
    HEAP_CODE,                            // start, end: a library; the thread waits
    HEAP_EXITING,                         // the thread waits, for a last look at the memory
    HEAP_GREETING,                        // HEAP_WIRE_VERSION; first of a thread in each visit
    HEAP_BYPASSED,                        // it loads a library that binds to libc's allocator
    HEAP_STACK_PART,                      // how many words came before it; words
    // heap_process_origin; how many native frames, enum stack_ending, whether any of them may be of
    // generated code, and how many are shared
    HEAP_STACK_END,
    HEAP_SHUTDOWN, // Python is about to free everything; the thread waits, and nothing follows
    HEAP_RECYCLES, // Python's free lists cannot be turned off
};

enum heap_free_flag {
    HEAP_TENTATIVE = 1,    // a HEAP_SETTLED follows
    HEAP_NONE_BETWEEN = 2, // the thread has made no unrecorded allocation since its last record
    HEAP_UNCOUNTED = 4,    // the agent has taken it out of the filter
};

enum heap_function {
    HEAP_MALLOC,
    HEAP_CALLOC,
    HEAP_REALLOC,
    HEAP_ALIGNED,
    HEAP_NEW,
    HEAP_NEW_ARRAY,
    HEAP_MMAP,
    HEAP_MMAP_FILE,
    HEAP_MREMAP,
    HEAP_PYMEM_MALLOC,
    HEAP_PYMEM_CALLOC,
    HEAP_PYMEM_REALLOC,
    HEAP_PYOBJECT_MALLOC,
    HEAP_PYOBJECT_CALLOC,
    HEAP_PYOBJECT_REALLOC,
    HEAP_FUNCTION_COUNT,
};

// The record's frames come leaf first, each inside its call. Outside them are the `shared`
// outermost frames of the last stack that the thread spelled out. A record with neither frames nor
// shared ones has the stack that the thread last gave the same `number`.
struct heap_origin {
    unsigned function; // enum heap_function
    unsigned ending;   // enum stack_ending
    size_t shared;
    size_t number; // 0 for none
};

static inline uint64_t heap_origin_pack(struct heap_origin origin)
{
    return origin.function | origin.ending << 8 | origin.shared << 16 | origin.number << 28;
}

static inline struct heap_origin heap_origin_unpack(uint64_t value)
{
    return (struct heap_origin){value & 0xff, value >> 8 & 0xff, value >> 16 & 0xfff,
                                value >> 28 & HEAP_MAX_STACK_NUMBER};
}

// Where Python runs, the process numbers its stacks, and a record has this in place of a
// heap_origin. A number holds until HEAP_MAX_PROCESS_STACKS later ones have been given, and 0 is a
// stack that is not known. Before its first use, a stack is spelled out in parts: the addresses of
// its native frames, leaf first, then their stack pointers, and then a reading of Python's frames
// (runtimes/python/reading.h). If it has the Python frames of the last one that its thread spelled
// out, it may share that one's outer native frames. Those and the reading are then left out.
#define HEAP_NUMBERED_BY_PROCESS BIT(WIRE_VALUE_BITS - 1)

static inline uint64_t heap_process_origin(enum heap_function function, uint32_t number)
{
    return HEAP_NUMBERED_BY_PROCESS | (uint64_t)number << 8 | function;
}

static inline uint32_t heap_process_number(uint64_t value)
{
    return (uint32_t)(value >> 8);
}

typedef _Atomic uint16_t heap_filter_count;
enum {
    HEAP_FILTER_COUNTS = 1 << 18,
    HEAP_FILTER_RECENT = 1 << 9,
};

// The mailbox, when sampling. It counts the family's live samples whose addresses fall on each
// index, so that most calls of free() need no record. The agent adds, and the recorder takes away.
// That takes a while, in which a busy address is freed many times, so the agent takes away what it
// remembers.
struct heap_filter {
    heap_filter_count counts[HEAP_FILTER_COUNTS];
    _Atomic uint64_t
        recent[HEAP_FILTER_RECENT]; // by index; each stands for a counted block, or is 0
    // Starts with a struct python_offer, whether sampling or not. A mailbox is a multiple of this
    // size, although its address is aligned only to a page.
    uint64_t python_offer[WIRE_ALIGNMENT / sizeof(uint64_t) - HEAP_FILTER_RECENT];
};
_Static_assert(sizeof(struct heap_filter) % WIRE_ALIGNMENT == 0, "the size of a mailbox");

// Neighbours stay neighbours, and share a count for each 512 bytes, so that the counts that a
// program uses stay in its cache.
static inline size_t heap_filter_index(uint64_t address)
{
    return ((address >> 9) + (address >> 27) * 40503) % HEAP_FILTER_COUNTS;
}
