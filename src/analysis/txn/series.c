#include "analysis/txn/series.h"

#include <math.h>

#define MAX_SCALED 9e18

void series_add(struct series *series, double value)
{
    if (UNLIKELY(!series->count++))
        series->first = series->min = series->max = value;
    series->min = value < series->min ? value : series->min;
    series->max = value > series->max ? value : series->max;
    double distance = value - series->first;
    series->distances += distance;
    series->squares += distance * distance;
    double scaled = fabs(value) * series->scale + 0.5;
    histogram_add(value < 0 ? &series->negatives : &series->positives,
                  (uint64_t)(int64_t)(scaled < MAX_SCALED ? scaled : MAX_SCALED));
    if (!series->values_dropped)
        vector_push(&series->values, value);
}

void series_drop_values(struct series *series)
{
    vector_free(&series->values);
    series->values_dropped = true;
}

static int compare_values(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

// Ranks count from 0.
static double value_at(const struct series *series, uint64_t rank)
{
    if (!series->values_dropped)
        return series->values.items[rank];
    uint64_t negatives = series->negatives.count;
    const struct histogram *side = rank < negatives ? &series->negatives : &series->positives;
    uint64_t place = rank < negatives ? negatives - rank : rank - negatives + 1;
    double size = (double)histogram_percentile(side, (double)place / (double)side->count);
    return fmin(fmax((rank < negatives ? -size : size) / series->scale, series->min), series->max);
}

struct series_summary series_summarise(struct series *series)
{
    static const double shares[] = {0.5, 0.95, 0.99, 0.999};
    double count = (double)series->count;
    double spread = series->squares - series->distances * series->distances / count;
    struct series_summary summary = {
        .total = series_total(series),
        .min = series->min,
        .mean = series_total(series) / count,
        .max = series->max,
        .deviation = series->count > 1 ? sqrt(fmax(0, spread) / (count - 1)) : NAN,
    };
    vector_sort(&series->values, compare_values);
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        double place = shares[i] * (count - 1);
        double below = value_at(series, (uint64_t)place);
        double above = value_at(series, min_u64((uint64_t)place + 1, series->count - 1));
        summary.percentiles[i] = below + (above - below) * (place - floor(place));
    }
    return summary;
}

void series_cleanup(struct series *series)
{
    histogram_cleanup(&series->positives);
    histogram_cleanup(&series->negatives);
    vector_free(&series->values);
}
