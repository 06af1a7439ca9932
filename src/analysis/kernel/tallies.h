// Durations and sums by key. All zeros is empty.
#pragma once

#include "base/histogram.h"
#include "base/map.h"

enum {
    TALLY_SUMS = 6
};

struct tally {
    uint64_t key;
    struct histogram durations;
    uint64_t sums[TALLY_SUMS]; // each view names its own
};

struct tallies {
    VECTOR(struct tally) rows;
    struct map places; // by key; index + 1
};

// The row lasts until the next call. A key is below 2^63.
NEVER_NULL struct tally *tallies_row(struct tallies *tallies, uint64_t key);
struct tally *tallies_add(struct tallies *tallies, uint64_t key, uint64_t duration_ns);

enum tally_order {
    BY_KEY,
    BY_DURATION,  // the greatest total first
    BY_FIRST_SUM, // the greatest first
};

void tallies_sort(struct tallies *tallies, enum tally_order order);
// Leaves empty, usable tallies.
void tallies_cleanup(struct tallies *tallies);
