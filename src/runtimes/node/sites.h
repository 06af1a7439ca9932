// Says what was at a *site*, an address in generated code or an offset in some bytecode, at the
// time of a sample. It can only be read later, and by then the collector may have put something
// else there.
//
// What a sample's frame uses was alive then, and stays where it is for the rest of that phase
// (heaps.h). So usually one read of the heap's counters shows that everything remembered still
// holds. A site that is found unchanged in a later phase held the same in between. That leaves
// samples near a full collection, at sites that are new or have changed. They are named only if the
// frame's closure agrees, the script is known to be older than the sample, and no other function
// has been seen there.
//
// Limits: it starts afresh after 262,144 sites or 1,024 heaps.
#pragma once

#include "runtimes/node/code.h"

// Set the first two; the rest starts as zeros.
struct v8_sites {
    struct v8_objects *objects;
    struct token_table *tokens;
    struct map sites;
    struct map heaps;
    struct map latest_heaps; // by tid
};

void v8_sites_cleanup(struct v8_sites *sites);

// How a frame came by an address in generated code.
enum v8_address_use {
    V8_RUNS_THERE,
    V8_CALLS_THERE,
    V8_MAY_CALL_THERE, // or it may be left over from code that is dead
};

// Both are for the thread that the objects' memory names. They give V8_NOT_FOUND if it is not sure.
// `time_ns` is 0 for now.
struct v8_code v8_sites_find_code(struct v8_sites *sites, const struct v8_frame_words *words,
                                  uint64_t address, enum v8_address_use use, uint64_t time_ns);
struct v8_code v8_sites_find_bytecode(struct v8_sites *sites, const struct v8_frame_words *words,
                                      int64_t offset, uint64_t time_ns);
