// `sonde bench`: measures commits one at a time, and stores what it finds.
#pragma once

#include "history/comparison.h"
#include "history/project.h"

struct measured_commit {
    struct commit commit;
    bool dirty;
    struct comparison measured; // only the new side
};

struct model_row {
    const char *commit;
    const char *series;
    const char *recording; // its id
    enum family best;
};

// All zeros is empty.
struct bench {
    VECTOR(struct measured_commit) commits;
    VECTOR(struct model_row) models;
};

// With no commits, measures the working tree. Among several, one that fails is skipped with a note.
MUST_USE struct error *bench_run(struct bench *bench, struct project *project,
                                 const commit_vector *commits);
void bench_write(const struct bench *bench, struct table_sink *sink);
void bench_cleanup(struct bench *bench);

// Appends a trial for each job, with runs of only its new side.
MUST_USE struct error *bench_measure(struct comparison *measured, struct project *project,
                                     const struct side *side);

// clang-format off
#define SUMMARY_COLUMNS                        \
    {"median", COLUMN_TEXT},                   \
    {"spread_ratio", COLUMN_RATIO},            \
    {"runs", COLUMN_COUNT},                    \
    {"value", COLUMN_REAL, COLUMN_DETAIL},     \
    {"low", COLUMN_REAL, COLUMN_DETAIL},       \
    {"high", COLUMN_REAL, COLUMN_DETAIL},      \
    {"unit", COLUMN_TEXT, COLUMN_DETAIL}
// clang-format on

// The median of some runs, and its 95% interval.
struct summary {
    struct interval median;
    size_t runs;
    const char *unit;
};

struct summary summary_of(const real_vector *values, const char *unit);

#define SUMMARY_CELLS(summary)                                                                   \
    cell_text(amount_text((summary).median.middle, (summary).unit).text),                        \
        cell_real(((summary).median.high - (summary).median.low) / 2 / (summary).median.middle), \
        cell_number((summary).runs), cell_real((summary).median.middle),                         \
        cell_real((summary).median.low), cell_real((summary).median.high),                       \
        cell_text((summary).unit)
