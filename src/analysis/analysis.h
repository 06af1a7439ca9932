// The one interface of all analyses: events in, tables out. An analysis never prints.
#pragma once

#include "analysis/explain/explain_options.h"
#include "analysis/heap/heap_options.h"
#include "analysis/kernel/options.h"
#include "analysis/txn/txn_options.h"
#include "read/scan.h"

struct analysis_options {
    const char *event;       // which sampled event; NULL for the first
    const char *function;    // for tables about one function; NULL for the costliest
    text_vector source_maps; // "OLD=NEW"
    bool embeds_any_source;  // in a page; see page/sources.h
    text_vector symbol_directories;
    uint64_t interval_ns; // 0 lets the analysis choose
    uint64_t min_ns;
    uint64_t max_ns;       // 0: no bound
    double min_tree_ratio; // branches of a tree below this share are left out
    bool subtract_hooks;
    bool all_frames;    // also an allocator's own, and an interpreter's
    bool spans_by_time; // the trace view lists them as they begin, each before those inside it
    struct heap_options heap;
    struct kernel_options kernel;
    struct txn_options txn;
    struct explain_options explain;
};

// Outlives the analysis.
struct analysis_context {
    struct reading *reading; // for a view or table that scans the events itself
    const struct analysis_options *options;
    struct quality *quality; // the analysis fills in what it knows, and adds notes
    bool is_summary;

    // Parts of the reading.
    const struct catalog *catalog;
    const struct info *info;
    const struct filter *filter;
    struct function_table *functions;
    uint64_t begin_ns; // of the recording
    uint64_t end_ns;
};

struct analysis_context analysis_context_of(struct reading *reading,
                                            const struct analysis_options *options,
                                            struct quality *quality);

struct table_maker {
    struct table table;
    void (*fill)(void *state, struct table_sink *sink);
    // Whatever can fail or add a note. It runs before any output. May be NULL.
    MUST_USE struct error *(*prepare)(void *state);
    // Where the columns depend on the options: the table to use in place of `table`. May be NULL.
    const struct table *(*describe)(void *state);
    bool is_usual_with_begin;
    filter_kinds refuses;   // beyond those that its view does
    content_set contents;   // without any of these it has no rows; 0 if its view's are enough
    const char *when_empty; // advice, as a sentence; may be NULL
};

struct analysis {
    const char *view;
    const char *summary;
    content_set contents;   // it fails unless the recording has one of these; 0 suits any
    content_set in_summary; // the summary shows it only if the recording has one of these too
    filter_kinds refuses;   // it fails under these filters, which it cannot apply
    bool is_verdict;        // its tables are a diagnosis in words, which leads a report
    event_kinds needs;
    enum scan_scope scope;
    void *(*create)(const struct analysis_context *context);
    // In time order. NULL for a view that seeks what it needs when it finishes.
    void (*consume)(void *state, struct event_batch events);
    void (*take_states)(void *state, struct state_spans spans); // may be NULL
    MUST_USE struct error *(*finish)(void *state);              // after the last events
    void (*destroy)(void *state);
    const struct table_maker *const *tables; // ends with NULL
    // In place of begin, `fill` and end, for tables whose shape depends on the options. May be
    // NULL.
    void (*write)(void *state, const struct table_maker *maker, struct table_sink *sink);
};

// Whether the summary of a recording with these contents shows the view.
bool analysis_is_summarised(const struct analysis *analysis, content_set contents);

// Every view, in the order in which the summary shows them. Each is defined as analysis_NAME.
// clang-format off
#define ALL_VIEWS(X) \
    X(summary) \
    X(hang) \
    X(cpu) \
    X(wall) \
    X(calls) \
    X(txn) \
    X(counters) \
    X(explain) \
    X(heap) \
    X(trace) \
    X(usage) \
    X(sched) \
    X(syscalls) \
    X(io) \
    X(irq) \
    X(pages) \
    X(periods) \
    X(events) \
    X(models)
// clang-format on

#define DECLARE_VIEW(name) extern const struct analysis analysis_##name;
ALL_VIEWS(DECLARE_VIEW)
