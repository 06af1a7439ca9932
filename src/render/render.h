// Sinks that write tables for people and for scripts. They write to a stream that the caller owns.
#pragma once

#include <stdio.h>

#include "model/table.h"

struct render_settings {
    FILE *out;
    uint64_t limit;         // rows of each table; 0 for all
    uint64_t default_limit; // text only: with no limit, rows of a table that is not a listing
    bool colour;            // text only
    size_t width;           // text only: columns of the terminal; 0 if it is none
};

struct table_sink *text_sink_create(struct render_settings settings);
struct table_sink *json_sink_create(struct render_settings settings);
// One table, as in RFC 4180 but with LF line ends. A cell that a spreadsheet would take for a
// formula is led by an apostrophe.
struct table_sink *csv_sink_create(struct render_settings settings);
// GitHub's dialect. Every row is written.
struct table_sink *markdown_sink_create(struct render_settings settings);
