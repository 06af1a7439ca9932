// Curves that assume no family: medians by size, and a smooth line through them.
#include "analysis/models/fit.h"

enum {
    MAX_BINS = 40,
    SMOOTHING_REACH = 3
};

static struct bin make_bin(const struct point *points, size_t count)
{
    SCOPED(vector) real_vector sizes = {0};
    SCOPED(vector) real_vector costs = {0};
    for (size_t i = 0; i < count; i++) {
        vector_push(&sizes, points[i].size);
        vector_push(&costs, points[i].cost);
    }
    return (struct bin){.median = {reals_median(&sizes), reals_median(&costs)},
                        .least_size = points[0].size,
                        .greatest_size = points[count - 1].size,
                        .low_cost = reals_quantile(&costs, 0.25),
                        .high_cost = reals_quantile(&costs, 0.75),
                        .count = count};
}

// Each bin has about as many distinct sizes.
void points_bin(point_vector *points, bin_vector *bins)
{
    vector_sort(points, compare_leading_real);
    SCOPED(vector) u64_vector starts = {0};
    for (size_t i = 0; i < points->count; i++) {
        if (!i || points->items[i].size != points->items[i - 1].size)
            vector_push(&starts, i);
    }
    size_t sizes = starts.count;
    size_t count = min_u64(sizes, MAX_BINS);
    vector_push(&starts, points->count);
    for (size_t i = 0; i < count; i++) {
        size_t first = starts.items[i * sizes / count];
        vector_push(bins,
                    make_bin(points->items + first, starts.items[(i + 1) * sizes / count] - first));
    }
}

// Local linear regression with tricube weights.
double bins_smooth(const bin_vector *bins, size_t index)
{
    struct point here = bins->items[index].median;
    size_t first = excess_u64(index + 1, SMOOTHING_REACH);
    size_t end = min_u64(index + SMOOTHING_REACH, bins->count);
    bool logarithmic = true;
    for (size_t i = first; i < end; i++)
        logarithmic &= bins->items[i].median.size > 0 && bins->items[i].median.cost > 0;
    struct {
        double one, x, y, xx, xy;
    } sum = {0};
    for (size_t i = first; i < end; i++) {
        struct point point = bins->items[i].median;
        double weight = pow(1 - pow(fabs((double)i - (double)index) / SMOOTHING_REACH, 3), 3);
        double x = logarithmic ? log(point.size / here.size) : point.size - here.size;
        double y = logarithmic ? log(point.cost) : point.cost;
        sum.one += weight;
        sum.x += weight * x;
        sum.y += weight * y;
        sum.xx += weight * x * x;
        sum.xy += weight * x * y;
    }
    double spread = sum.one * sum.xx - sum.x * sum.x;
    if (!(spread > 0))
        return here.cost;
    double level = (sum.y * sum.xx - sum.x * sum.xy) / spread;
    return logarithmic ? exp(level) : level;
}
