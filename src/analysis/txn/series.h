// The statistics of real numbers: durations finer than a nanosecond, counts, and metrics that may
// be negative. Percentiles lie between the two nearest values. They are exact while the values are
// kept, and within 0.8% (or half of 1 / `scale`) once series_drop_values() has been called.
#pragma once

#include "base/histogram.h"

// All zeros but the scale is empty.
struct series {
    double scale; // what makes whole numbers of the values, for the histograms
    uint64_t count;
    double min;
    double max;
    double first;
    double distances; // from the first value
    double squares;   // of those distances
    struct histogram positives;
    struct histogram negatives;
    VECTOR(double) values;
    bool values_dropped;
};

struct series_summary {
    double total;
    double min;
    double mean;
    double percentiles[4]; // 50, 95, 99 and 99.9
    double max;
    double deviation; // NaN for fewer than two values
};

void series_add(struct series *series, double value);
void series_drop_values(struct series *series);
// The series must not be empty.
struct series_summary series_summarise(struct series *series);
void series_cleanup(struct series *series);

static inline double series_total(const struct series *series)
{
    return series->first * (double)series->count + series->distances;
}
