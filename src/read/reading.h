// A recording as its readers see it: with the names of frames completed, sonde's own frames hidden,
// and one set of filters, functions and threads. Events come from it through scan.h or seek.h.
// One thread at a time. Several readings may share a recording.
#pragma once

#include "model/table.h"
#include "read/contents.h"
#include "read/filter.h"
#include "read/hidden_frames.h"
#include "read/threads.h"
#include "symbols/late_names.h"

// All zeros reads everything, with the names that were recorded.
struct reading_settings {
    const struct filter_settings *filter;
    const text_vector *symbol_directories; // any implies `rename`
    bool rename;                           // look for better names on this machine
    const char *kallsyms;
    bool all_frames; // also an interpreter's own
};

struct reading {
    struct recording *recording;
    const struct catalog *catalog;
    const struct info *info;
    content_set contents;
    uint64_t begin_ns; // of the recording
    uint64_t end_ns;
    struct function_table *functions;
    struct thread_table *threads;
    struct filter filter;

    // For this folder only.
    struct late_names names;
    struct hidden_frames hidden_frames;
    bool has_all_labels;
};

// The recording, and what the settings point to, must outlive the reading.
MUST_USE struct error *reading_open(struct recording *recording, struct reading_settings settings,
                                    struct reading **result);
void reading_destroy(struct reading *reading);
DEFINE_SCOPED(reading)

// For a reader that cannot wait for the end of a scan: labels the functions of the whole recording.
// Only the first call does anything.
void reading_label_all_functions(struct reading *reading);

// For this folder only. Names the new frames of freshly decoded events, and hides frames.
void reading_prepare_events(struct reading *reading, struct event_batch events);
