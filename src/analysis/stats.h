// Durations as table cells: the statistics that every latency table has, and log-scale histograms.
//
//     columns: {"function", COLUMN_TEXT, COLUMN_KEY}, STATS_COLUMNS, {NULL}
//     a row:   struct cell cells[1 + STATS_CELL_COUNT] = {cell_text(name)};
//              stats_cells(&durations, cells + 1);
#pragma once

#include "base/histogram.h"
#include "model/table.h"

// clang-format off
#define STATS_COLUMNS                                       \
    {"count", COLUMN_COUNT, COLUMN_MEASURE},                \
    {"total_ns", COLUMN_NS, COLUMN_MEASURE},                \
    {"min_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_DETAIL},  \
    {"mean_ns", COLUMN_NS, COLUMN_MEASURE},                 \
    {"p50_ns", COLUMN_NS, COLUMN_MEASURE},                  \
    {"p95_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_DETAIL},  \
    {"p99_ns", COLUMN_NS, COLUMN_MEASURE},                  \
    {"p999_ns", COLUMN_NS, COLUMN_MEASURE | COLUMN_DETAIL}, \
    {"max_ns", COLUMN_NS, COLUMN_MEASURE},                  \
    {"stddev_ns", COLUMN_NS, COLUMN_DETAIL}

// A row counts the durations from `from_ns` up to, but not including, `below_ns`.
#define HISTOGRAM_COLUMNS                    \
    {"from_ns", COLUMN_NS, COLUMN_KEY},      \
    {"below_ns", COLUMN_NS, 0},              \
    {"count", COLUMN_COUNT, COLUMN_MEASURE}, \
    {"count_ratio", COLUMN_RATIO, 0},        \
    {"distribution", COLUMN_TEXT, COLUMN_LABEL}
// clang-format on

enum {
    STATS_CELL_COUNT = 10
};

// Fills the cells of STATS_COLUMNS, and returns the cell after them.
struct cell *stats_cells(const struct histogram *durations, struct cell *cells);
// Writes a row of `keys` and then STATS_COLUMNS. False once the sink wants no more rows.
bool stats_row(struct table_sink *sink, const struct cell *keys, size_t key_count,
               const struct histogram *durations);
// Writes a row of `keys` and then HISTOGRAM_COLUMNS for each doubling from the least duration to
// the greatest. False once the sink wants no more rows.
bool stats_histogram_rows(struct table_sink *sink, const struct cell *keys, size_t key_count,
                          const struct histogram *durations);
