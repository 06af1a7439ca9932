// An event that equals an earlier one of its chunk but for the time is stored as two bytes, and
// costs next to nothing to write or to read. This pays where times are coarse, since a repeat has
// the time of the event before it.
#pragma once

#include "base/macros.h"

enum {
    MAX_ORDER_ROWS = 1 << 15
};

// Names an event of a stream. 0 names none.
typedef uint64_t event_mark;

// The chunk's order block so far.
struct repeats {
    event_mark first; // of the chunk
    event_mark next;  // of the event that is emitted next
    uint64_t time_ns;
    size_t count;
    uint16_t order[MAX_ORDER_ROWS]; // varints, all of two bytes
};

static inline void repeats_push(struct repeats *repeats, uint64_t number)
{
    repeats->order[repeats->count++] = (uint16_t)(0x80 | (number & 0x7f) | number >> 7 << 8);
}

// Has the marked event happen again. If that fails, emit it, and use repeats_renew().
static inline bool repeats_add(struct repeats *repeats, event_mark mark, uint64_t time_ns)
{
    if (mark < repeats->first || time_ns != repeats->time_ns ||
        repeats->count == MAX_ORDER_ROWS - 1)
        return false;
    repeats_push(repeats, mark - repeats->first + 1);
    return true;
}

// The mark to keep for an event that is about to be emitted. The old one compresses better.
static inline event_mark repeats_renew(const struct repeats *repeats, event_mark old)
{
    return old >= repeats->first ? old : repeats->next;
}
