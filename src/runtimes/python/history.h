// The stacks that late readings (late.h) have found in one process, as a tree of their items.
#pragma once

#include "runtimes/python/late.h"

// An item with all its callers. Numbers of places start at 1, and 0 is none.
struct python_place {
    struct python_item item;
    struct python_bytecode bytecode;
    frame_token token;
    uint32_t caller;
    uint32_t older;         // the place before it that has a frame at the same address
    uint64_t reading_count; // that have had it
    uint64_t first_reading; // their numbers
    uint64_t last_reading;
    uint64_t first_ns;
    uint64_t alive_ns; // when its code object was last known to exist
};

struct python_history {
    VECTOR(struct python_place) places;
    struct map numbers;    // of places, by a hash of the item and its caller
    struct map by_address; // the newest place that has a frame there
    struct map tenants;    // see tenants.h
    uint64_t reading_count;
    struct {
        uint32_t tid;
        uint32_t flags;
        uint32_t leaf;
        uint64_t time_ns;
    } latest;                // reading
    uint64_t rests_until_ns; // before which the main thread makes no reading of its own
    struct map call_sites;   // see instruction_pointers.h
};

static inline struct python_place *python_place(const struct python_history *history,
                                                uint32_t number)
{
    return number ? &history->places.items[number - 1] : NULL;
}

// Adds a late reading of the thread in question, as far in as its code objects can be named, and
// makes it `latest`. This may first forget all places.
void python_history_add(struct python *python, struct cursor reading);
// Whether the program seems to have moved on: the place or a caller has been missing from readings
// for much longer than it used to be.
bool python_place_is_past(const struct python_history *history, const struct python_place *place);
// Whether other code may have had the address of the place's at the time in question.
bool python_place_may_be_displaced(const struct python *python, const struct python_place *place);
// Whether the place's code object still existed at that time.
bool python_place_is_alive(struct python *python, struct python_place *place, uint64_t time_ns);
