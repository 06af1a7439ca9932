// Reads a recording's events in time order, merging its streams. Where times tie, the lower stream
// comes first. Several readers may be open on one recording, from one thread.
#pragma once

#include "store/recording.h"

enum {
    MAX_STREAMS = 1024
};

struct event_query {
    event_kinds kinds;
    uint64_t begin_ns;
    uint64_t end_ns;      // inclusive
    bool from_checkpoint; // start each stream at its last checkpoint before `begin_ns`
};

#define EVERY_EVENT ((struct event_query){.kinds = ALL_EVENT_KINDS, .end_ns = UINT64_MAX})

struct event_reader;

MUST_USE struct error *event_reader_open(struct recording *recording, struct event_query query,
                                         struct event_reader **result);
void event_reader_destroy(struct event_reader *reader);
DEFINE_SCOPED(event_reader)

// The batch lasts until the next call. It is empty at the end.
struct event_batch event_reader_next(struct event_reader *reader);
