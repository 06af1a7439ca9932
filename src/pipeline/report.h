// Opens a recording, runs a view over it, and pushes its tables into a sink.
#pragma once

#include "analysis/analysis.h"
#include "store/recording.h"

// Every view, the summary first. Ends with NULL.
extern const struct analysis *const all_analyses[];

// NULL if there is no such view.
const struct analysis *analysis_named(const char *view);

// "-" is standard input. What cannot be seeked, such as a pipe, is first read into memory.
MUST_USE struct error *input_open(const char *path, struct recording **result);

struct report_request {
    const struct analysis *analysis;
    text_vector tables;    // none means the view's usual ones
    bool first_table_only; // of the usual ones
    bool for_people;       // the sink is for text
    bool rename;           // look for better names on this machine
    const char *kallsyms;  // may be NULL
    struct filter_settings filter;
    struct analysis_options options;
};

struct report;

// Reads the events. Nothing fails after this but writing. Both arguments must outlive the report.
MUST_USE struct error *report_create(struct recording *recording,
                                     const struct report_request *request, struct report **result);
void report_destroy(struct report *report);
DEFINE_SCOPED(report)

const struct quality *report_quality(const struct report *report);
MUST_USE struct error *report_write(struct report *report, struct table_sink *sink);
