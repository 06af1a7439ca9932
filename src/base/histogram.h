// The distribution of any number of values, in bounded memory. All zeros is an empty histogram.
//
// Count, total, minimum, maximum, mean and deviation are exact. The first few values are kept as
// they are; after that each doubling has 64 buckets, so that a percentile is within 0.8%.
#pragma once

#include "base/vector.h"

struct histogram {
    uint64_t count;
    uint64_t min;
    uint64_t max;
    unsigned __int128 total;
    unsigned __int128 squares; // may wrap: only its distance from the mean's square is used
    uint64_t *slots;           // the values in order, or counts from `first_bucket` on
    uint32_t first_bucket;
    uint32_t bucket_count; // 0 while `slots` holds values
};

void histogram_add(struct histogram *histogram, uint64_t value);
void histogram_merge(struct histogram *into, const struct histogram *from);
// Leaves an empty, usable histogram.
void histogram_cleanup(struct histogram *histogram);

// UINT64_MAX if it would be more.
uint64_t histogram_total(const struct histogram *histogram);
// Rounded to the nearest; 0 if empty.
uint64_t histogram_mean(const struct histogram *histogram);
// The sample standard deviation (divided by count - 1); 0 for fewer than two values.
double histogram_deviation(const struct histogram *histogram);
// The least value that `share` (0 to 1) of the values do not exceed; 0 if empty.
uint64_t histogram_percentile(const struct histogram *histogram, double share);
// How many values are below `limit`. Exact where `limit` is a power of two or below 128.
uint64_t histogram_count_below(const struct histogram *histogram, uint64_t limit);
