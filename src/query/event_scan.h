// Reads one table's events between two times, in order. A join asks for many short stretches, so
// chunks are found by bisection, and those last decoded are kept.
#pragma once

#include "query/database.h"

struct cached_chunk;

struct stream_chunks {
    uint64_t stream;
    VECTOR(const struct chunk *) chunks;
};

// Shared by the scans of one table.
struct event_store {
    struct database *database;
    event_kinds kinds;
    const char *foreign_name; // if not NULL, only events of that name
    VECTOR(struct stream_chunks) streams;
    VECTOR(struct cached_chunk *) cache; // the most recently used last
};

struct stream_place {
    size_t next_chunk;
    struct cached_chunk *held; // NULL at the end
    size_t next_event;
};

// All zeros but the store is a scan at its end.
struct event_scan {
    struct event_store *store;
    VECTOR(struct stream_place) places; // by stream
    uint64_t begin_ns;
    uint64_t end_ns;           // inclusive
    const struct event *event; // NULL at the end
    uint64_t place;            // tells the event from all others of the table
    size_t stream;             // that it came from
};

void event_store_init(struct event_store *store, struct database *database, event_kinds kinds,
                      const char *foreign_name);
void event_store_cleanup(struct event_store *store);

void event_scan_start(struct event_scan *scan, uint64_t begin_ns, uint64_t end_ns);
void event_scan_next(struct event_scan *scan);
void event_scan_cleanup(struct event_scan *scan);
