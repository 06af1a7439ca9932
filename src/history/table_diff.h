// What grew and shrank between two tables of one kind, found through their key and measure columns.
#pragma once

#include "history/classes.h"

struct diff_settings {
    const char *measure;    // NULL lets each table choose
    double threshold_ratio; // negative for the default
    bool times_comparable;
    bool is_exact[SIDES]; // every event was counted, so its "samples" have no noise
    uint64_t samples;     // of the side that has fewer
};

struct diff_row {
    const struct cell *cells; // of one of the rows that it stands for
    const char *measure;
    double values[SIDES]; // NaN where unknown
    double variances[SIDES];
    double counts[SIDES];
    double noise;
    const char *verdict; // "grew", "shrank", "same" or "incomparable"
    bool changed;
    struct cell language;
};

// Borrows from the tables that it was made from.
struct table_diff {
    const struct table *input;
    const struct column *measure; // NULL where there is a row for each measure
    size_t keys[MAX_TABLE_COLUMNS];
    size_t key_count;
    int language;                 // the input's column; -1 if it has none
    VECTOR(struct diff_row) rows; // changes first, the largest first
    struct table table;
    struct column columns[MAX_TABLE_COLUMNS];
    char names[4][32];
};

// NULL if the tables have nothing to compare by, or lack the measure that was asked for.
struct table_diff *table_diff_create(const struct captured_table *old,
                                     const struct captured_table *new,
                                     const struct diff_settings *settings);
void table_diff_destroy(struct table_diff *diff);

void table_diff_write(const struct table_diff *diff, bool only_changes, struct table_sink *sink);
// A diff of stacks as a flame graph takes it: weighed by old plus new, with new less old beside it.
void table_diff_write_flames(const struct table_diff *diff, struct table_sink *sink);
