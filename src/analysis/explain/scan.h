// The explain view reads only the parts of a recording that it needs, in several passes.
#pragma once

#include "analysis/analysis.h"
#include "store/event_reader.h"
#include "symbols/late_names.h"
#include "symbols/probe_frames.h"

struct scanner {
    const struct analysis_context *context;
    struct late_names *names;
};

// No filter is applied.
MUST_USE static inline struct error *scan_events(struct scanner scanner, struct event_query query,
                                                 void (*take)(void *state, const struct event *),
                                                 void *state)
{
    SCOPED(event_reader) struct event_reader *reader = NULL;
    TRY(event_reader_open(scanner.context->recording, query, &reader));
    SCOPED(probe_frames)
    struct probe_frames probe_frames =
        probe_frames_of(scanner.names->catalog, scanner.context->info);
    for (struct event_batch events; (events = event_reader_next(reader)).count;) {
        late_names_update(scanner.names);
        probe_frames_hide(&probe_frames, events);
        for (size_t i = 0; i < events.count; i++)
            take(state, &events.items[i]);
    }
    return NULL;
}

static inline uint64_t time_after(uint64_t time_ns, uint64_t span_ns)
{
    return time_ns + min_u64(span_ns, ~time_ns);
}
