#include "base/histogram.h"

#include <math.h>

enum {
    PRECISION_BITS = 6,
    BUCKETS_PER_DOUBLING = 1 << PRECISION_BITS,
    MAX_KEPT_VALUES = 64,
};

static uint32_t bucket_of(uint64_t value)
{
    uint32_t shift =
        (uint32_t)(63 - PRECISION_BITS - __builtin_clzll(value | BUCKETS_PER_DOUBLING));
    return (shift << PRECISION_BITS) + (uint32_t)(value >> shift);
}

static uint64_t middle_of(uint32_t bucket)
{
    if (bucket < 2 * BUCKETS_PER_DOUBLING)
        return bucket;
    uint32_t shift = (bucket >> PRECISION_BITS) - 1;
    return ((uint64_t)(bucket - (shift << PRECISION_BITS)) << shift) + BIT(shift - 1);
}

// Makes buckets for every value from `min` to `max`, and moves what is there into them.
static void cover(struct histogram *histogram, uint64_t min, uint64_t max)
{
    uint32_t first = bucket_of(min) & ~(BUCKETS_PER_DOUBLING - 1U);
    uint32_t count = (bucket_of(max) | (BUCKETS_PER_DOUBLING - 1U)) + 1 - first;
    if (count == histogram->bucket_count)
        return;
    uint64_t *buckets = NEW_ARRAY(uint64_t, count);
    if (histogram->bucket_count)
        memcpy(buckets + (histogram->first_bucket - first), histogram->slots,
               histogram->bucket_count * sizeof *buckets);
    for (size_t i = 0; !histogram->bucket_count && i < histogram->count; i++)
        buckets[bucket_of(histogram->slots[i]) - first]++;
    free(histogram->slots);
    histogram->slots = buckets;
    histogram->first_bucket = first;
    histogram->bucket_count = count;
}

static void keep_value(struct histogram *histogram, uint64_t value)
{
    size_t at = histogram->count;
    if (!(at & (at - 1)))
        histogram->slots = memory_resize(histogram->slots, max_u64(2, 2 * at), sizeof value);
    for (; at && histogram->slots[at - 1] > value; at--)
        histogram->slots[at] = histogram->slots[at - 1];
    histogram->slots[at] = value;
}

void histogram_add(struct histogram *histogram, uint64_t value)
{
    histogram->min = histogram->count ? min_u64(histogram->min, value) : value;
    histogram->max = max_u64(histogram->max, value);
    if (histogram->count < MAX_KEPT_VALUES) {
        keep_value(histogram, value);
    } else {
        uint32_t bucket = bucket_of(value);
        if (UNLIKELY(bucket - histogram->first_bucket >= histogram->bucket_count))
            cover(histogram, histogram->min, histogram->max);
        histogram->slots[bucket - histogram->first_bucket]++;
    }
    histogram->count++;
    histogram->total += value;
    histogram->squares += (unsigned __int128)value * value;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    if (!from->bucket_count) {
        for (size_t i = 0; i < from->count; i++)
            histogram_add(into, from->slots[i]);
        return;
    }
    into->min = into->count ? min_u64(into->min, from->min) : from->min;
    into->max = max_u64(into->max, from->max);
    cover(into, into->min, into->max);
    for (uint32_t i = 0; i < from->bucket_count; i++)
        into->slots[from->first_bucket - into->first_bucket + i] += from->slots[i];
    into->count += from->count;
    into->total += from->total;
    into->squares += from->squares;
}

void histogram_cleanup(struct histogram *histogram)
{
    free(histogram->slots);
    *histogram = (struct histogram){0};
}

uint64_t histogram_total(const struct histogram *histogram)
{
    return histogram->total > UINT64_MAX ? UINT64_MAX : (uint64_t)histogram->total;
}

uint64_t histogram_mean(const struct histogram *histogram)
{
    uint64_t count = histogram->count;
    return count ? (uint64_t)((histogram->total + count / 2) / count) : 0;
}

double histogram_deviation(const struct histogram *histogram)
{
    uint64_t count = histogram->count;
    if (count < 2)
        return 0;
    // Distances from the whole part of the mean, in integers, so that nothing cancels inexactly.
    unsigned __int128 whole = histogram->total / count;
    double rest = (double)(histogram->total % count);
    unsigned __int128 distances =
        histogram->squares - 2 * whole * histogram->total + count * whole * whole;
    return sqrt(fmax(0, (double)distances - rest * rest / (double)count) / (double)(count - 1));
}

uint64_t histogram_percentile(const struct histogram *histogram, double share)
{
    // The margin keeps 0.95 * 100 from rounding up to 96.
    double wanted = ceil(share * (double)histogram->count * (1 - 1e-14));
    if (!histogram->count || wanted <= 1)
        return histogram->min;
    if (wanted >= (double)histogram->count)
        return histogram->max;
    uint64_t rank = (uint64_t)wanted;
    if (!histogram->bucket_count)
        return histogram->slots[rank - 1];
    uint32_t at = 0;
    for (uint64_t seen = histogram->slots[0]; seen < rank; seen += histogram->slots[at])
        at++;
    uint64_t middle = middle_of(histogram->first_bucket + at);
    return min_u64(max_u64(middle, histogram->min), histogram->max);
}

uint64_t histogram_count_below(const struct histogram *histogram, uint64_t limit)
{
    if (!histogram->bucket_count)
        return limit ? sorted_rank(histogram->slots, histogram->count, sizeof limit, limit - 1) : 0;
    uint64_t end =
        min_u64(excess_u64(bucket_of(limit), histogram->first_bucket), histogram->bucket_count);
    uint64_t count = 0;
    for (size_t i = 0; i < end; i++)
        count += histogram->slots[i];
    return count;
}
