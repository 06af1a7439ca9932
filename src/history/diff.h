// `sonde diff`: a view of two recordings, table by table.
#pragma once

#include "history/table_diff.h"

struct diff_request {
    const char *paths[SIDES];
    // With no analysis, the first view that both recordings have. With no tables, its usual ones.
    struct report_request report;
    struct diff_settings settings;
    bool with_stacks; // as well as the usual tables
};

// All zeros is empty.
struct diff {
    struct captured reports[SIDES];
    VECTOR(struct table_diff *) tables;
    class_rows classes;
    struct quality quality; // of the worse side, with the notes of both
    struct string_pool strings;
    const char *subject;
};

MUST_USE struct error *diff_run(struct diff *diff, const struct diff_request *request);
void diff_cleanup(struct diff *diff);

// Opens the sink, but leaves closing it to the caller. `brief` shows only what changed in all but
// the first table with keys, and leaves out stacks.
void diff_write(const struct diff *diff, bool brief, struct table_sink *sink);
// The same for a differential flame graph.
MUST_USE struct error *diff_write_flames(const struct diff *diff, struct table_sink *sink);
