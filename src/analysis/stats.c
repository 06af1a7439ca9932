#include "analysis/stats.h"

#include <assert.h>

struct cell *stats_cells(const struct histogram *durations, struct cell *cells)
{
    static const double shares[] = {0.5, 0.95, 0.99, 0.999};
    bool any = durations->count != 0;
    *cells++ = cell_number(durations->count);
    *cells++ = cell_number(histogram_total(durations));
    *cells++ = cell_number_if(any, durations->min);
    *cells++ = cell_number_if(any, histogram_mean(durations));
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        *cells++ = cell_number_if(any, histogram_percentile(durations, shares[i]));
    *cells++ = cell_number_if(any, durations->max);
    *cells++ =
        cell_number_if(durations->count > 1, (uint64_t)round(histogram_deviation(durations)));
    return cells;
}

// Returns the cell after the keys.
static struct cell *copy_keys(struct cell *cells, const struct cell *keys, size_t key_count)
{
    assert(key_count + STATS_CELL_COUNT <= MAX_TABLE_COLUMNS);
    for (size_t i = 0; i < key_count; i++)
        *cells++ = keys[i];
    return cells;
}

bool stats_row(struct table_sink *sink, const struct cell *keys, size_t key_count,
               const struct histogram *durations)
{
    struct cell cells[MAX_TABLE_COLUMNS];
    stats_cells(durations, copy_keys(cells, keys, key_count));
    return sink->row(sink, cells);
}

// 0 for 0, then 1 for 1, 2 for 2 and 3, and so on.
static unsigned doubling_of(uint64_t value)
{
    return value ? (unsigned)(64 - __builtin_clzll(value)) : 0;
}

bool stats_histogram_rows(struct table_sink *sink, const struct cell *keys, size_t key_count,
                          const struct histogram *durations)
{
    static const char bar[] = "########################################";
    if (!durations->count)
        return true;
    unsigned first = doubling_of(durations->min);
    unsigned last = doubling_of(durations->max);
    uint64_t counts[65];
    uint64_t seen = 0;
    uint64_t most = 1;
    for (unsigned i = first; i <= last; i++) {
        counts[i] = (i < 64 ? histogram_count_below(durations, BIT(i)) : durations->count) - seen;
        seen += counts[i];
        most = max_u64(most, counts[i]);
    }
    struct cell cells[MAX_TABLE_COLUMNS];
    struct cell *own = copy_keys(cells, keys, key_count);
    for (unsigned i = first; i <= last; i++) {
        size_t length = (size_t)ceil((double)counts[i] / (double)most * (sizeof bar - 1));
        own[0] = cell_number(i ? BIT((i - 1) % 64) : 0);
        own[1] = cell_number_if(i < 64, BIT(i % 64));
        own[2] = cell_number(counts[i]);
        own[3] = cell_share(counts[i], durations->count);
        own[4] = (struct cell){.known = true, .text = bar + (sizeof bar - 1 - length)};
        if (!sink->row(sink, cells))
            return false;
    }
    return true;
}
