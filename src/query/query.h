// SQL over a recording: its events and the tables of its views, as SQLite virtual tables.
// docs/query.md has the schema. A query can read nothing but the recording, and write no file.
#pragma once

#include "pipeline/report.h"

struct query_request {
    const char *sql; // one statement or several
    bool one_result; // the sink holds one table, so only the last statement may give rows
    struct report_request report; // the filters and options; its view and tables are not used
};

// Each statement that has columns gives a table: "result", then "result_2" and so on.
// `quality` is filled in for the sink, and the caller frees its notes.
MUST_USE struct error *query_run(struct recording *recording, const struct query_request *request,
                                 struct table_sink *sink, struct quality *quality);
