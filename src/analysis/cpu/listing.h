// What the source and disassembly tables share: choosing a function, and adding up the cost of
// places inside it.
#pragma once

#include "analysis/cpu/profile.h"

// A frame's part in a listing.
struct frame_place {
    uint32_t row; // index + 1; 0 if it has none
    bool is_own;  // as a leaf, its cost is the row's own and not an inlined callee's
};

// Says whether the listing could show that location of the frame.
typedef bool listable_test(const struct catalog *catalog, frame_id frame, size_t location);

// Of the functions that --function allows. Either is 0 if there is none.
struct listing_choice {
    function_id costliest;
    function_id listable; // the costliest of those that pass the test
};

MUST_USE struct error *listing_choose(const struct cpu_profile *profile, listable_test *test,
                                      struct listing_choice *choice);
// The error for when none can be listed.
MUST_USE struct error *listing_lacks(const struct cpu_profile *profile, const char *needed);
// For each frame, 1 + the index of the function's innermost location in it, or 0. Only frames of
// the profile's stacks have one. The caller frees the result.
uint32_t *listing_find_frames(const struct cpu_profile *profile, function_id function);
// `places` is by frame.
void listing_add_costs(const struct cpu_profile *profile, const struct frame_place *places,
                       struct listing *listing);
void listing_emit(const struct cpu_profile *profile, const struct listing *listing,
                  struct table_sink *sink);

#define LISTING_COST_COLUMNS                                                                     \
    {"self_ratio", COLUMN_RATIO, COLUMN_MEASURE | COLUMN_SPARSE},                                \
        {"total_ratio", COLUMN_RATIO, COLUMN_MEASURE | COLUMN_SPARSE},                           \
        {"self_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_SPARSE},                          \
        {"total_samples", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL}, LANGUAGE_DETAIL_COLUMN, \
    {                                                                                            \
        0                                                                                        \
    }
