#include "analysis/kernel/tallies.h"

struct tally *tallies_row(struct tallies *tallies, uint64_t key)
{
    union map_value *place = map_put(&tallies->places, key & INT64_MAX);
    if (!place->number) {
        vector_push(&tallies->rows, (struct tally){key & INT64_MAX});
        place->number = tallies->rows.count;
    }
    return &tallies->rows.items[place->number - 1];
}

struct tally *tallies_add(struct tallies *tallies, uint64_t key, uint64_t duration_ns)
{
    struct tally *tally = tallies_row(tallies, key);
    histogram_add(&tally->durations, duration_ns);
    return tally;
}

static int compare_durations(const void *left, const void *right)
{
    const struct tally *a = left;
    const struct tally *b = right;
    return COMPARE(b->durations.total, a->durations.total) ?: COMPARE(a->key, b->key);
}

static int compare_first_sums(const void *left, const void *right)
{
    const struct tally *a = left;
    const struct tally *b = right;
    return COMPARE(b->sums[0], a->sums[0]) ?: COMPARE(a->key, b->key);
}

void tallies_sort(struct tallies *tallies, enum tally_order order)
{
    vector_sort(&tallies->rows, order == BY_KEY        ? compare_leading_u64
                                : order == BY_DURATION ? compare_durations
                                                       : compare_first_sums);
    for (size_t i = 0; i < tallies->rows.count; i++)
        map_put(&tallies->places, tallies->rows.items[i].key)->number = i + 1;
}

void tallies_cleanup(struct tallies *tallies)
{
    VECTOR_EACH(tally, &tallies->rows)
        histogram_cleanup(&tally->durations);
    vector_free(&tallies->rows);
    map_cleanup(&tallies->places);
}
