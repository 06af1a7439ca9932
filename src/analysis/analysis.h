// The one interface of all analyses: events in, tables out. An analysis never prints.
#pragma once

#include "analysis/explain/explain_options.h"
#include "analysis/filter.h"
#include "analysis/heap/heap_options.h"
#include "analysis/kernel/options.h"
#include "analysis/txn/txn_options.h"
#include "model/info.h"
#include "model/table.h"

struct analysis_options {
    const char *event;       // which sampled event; NULL for the first
    const char *function;    // for tables about one function; NULL for the costliest
    text_vector source_maps; // "OLD=NEW"
    text_vector symbol_directories;
    uint64_t interval_ns; // 0 lets the analysis choose
    uint64_t min_ns;
    uint64_t max_ns;       // 0: no bound
    double min_tree_ratio; // branches of a tree below this share are left out
    bool subtract_hooks;
    struct heap_options heap;
    struct kernel_options kernel;
    struct txn_options txn;
    struct explain_options explain;
};

// Outlives the analysis.
struct analysis_context {
    const struct catalog *catalog;
    const struct info *info;
    const struct analysis_options *options;
    const struct filter *filter; // already applied to the events
    struct function_table *functions;
    struct quality *quality; // the analysis fills in what it knows, and adds notes
    uint64_t begin_ns;       // of the recording
    uint64_t end_ns;
    uint64_t file_bytes;
    struct recording *recording; // for a table that reads the events again, to store nothing
    bool is_summary;
};

struct table_maker {
    struct table table;
    void (*fill)(void *state, struct table_sink *sink);
    // Whatever can fail or add a note. It runs before any output. May be NULL.
    MUST_USE struct error *(*prepare)(void *state);
    // Where the columns depend on the options: the table to use in place of `table`. May be NULL.
    const struct table *(*describe)(void *state);
    bool is_usual_with_begin;
};

struct late_names;

struct analysis {
    const char *view;
    const char *summary;
    const char *source; // the source whose events it needs; NULL if it suits any recording
    event_kinds needs;
    bool from_start; // it is also given the events from before the chosen time
    void *(*create)(const struct analysis_context *context);
    void (*consume)(void *state, struct event_batch events); // in time order
    MUST_USE struct error *(*finish)(void *state);           // after the last events
    void (*destroy)(void *state);
    const struct table_maker *const *tables; // ends with NULL
    // In place of `consume`, for a view that seeks what it needs in the recording. May be NULL.
    MUST_USE struct error *(*read)(void *state, struct late_names *names);
    // It gets every event from the start of the recording, and applies the filter itself.
    bool unfiltered;
    // In place of begin, `fill` and end, for tables whose shape depends on the options. May be
    // NULL.
    void (*write)(void *state, const struct table_maker *maker, struct table_sink *sink);
};

extern const struct analysis analysis_summary;
extern const struct analysis analysis_cpu;
extern const struct analysis analysis_wall;
extern const struct analysis analysis_hang;
extern const struct analysis analysis_calls;
extern const struct analysis analysis_trace;
extern const struct analysis analysis_models;

// The same for one thread under all its names. The mask keeps a damaged tid from giving the one key
// that a map refuses.
static inline uint64_t thread_key(const struct thread *thread)
{
    return key_pair(thread->tid & INT32_MAX, thread->generation);
}

void quality_note(struct quality *quality, const char *format, ...) PRINTF_LIKE(2, 3);
