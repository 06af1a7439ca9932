#include "page/series.h"
#include "unit.h"

enum {
    THREADS = 3,
    KEYS = 5
};

static void rows_stay_apart_below_the_limit(void **state)
{
    SCOPED(page_series) struct page_series series = {.limit = 100};
    for (uint64_t i = 0; i < 100; i++)
        page_series_add(&series, (struct series_row){.end_ns = i, .count = 1});
    assert_int_equal(series.rows.count, 100);
    assert_int_equal(series.slice_bits, 0);
}

static void thinning_keeps_sums_and_long_rows(void **state)
{
    for (uint64_t seed = 1; seed <= 30; seed++) {
        SCOPED(page_series) struct page_series series = {.limit = 400};
        uint64_t amounts[THREADS][KEYS] = {0};
        uint64_t random = seed;
        uint64_t time_ns = 0;
        for (size_t i = 0; i < 20000; i++) {
            time_ns += next_random(&random) % (seed * seed * 100);
            struct series_row row = {time_ns,
                                     next_random(&random) % 50,
                                     (uint32_t)(next_random(&random) % THREADS),
                                     (uint32_t)(next_random(&random) % KEYS),
                                     1,
                                     next_random(&random) % 1000};
            amounts[row.thread][row.key] += row.amount;
            page_series_add(&series, row);
        }
        page_series_add(&series, (struct series_row){time_ns, time_ns, .count = 1});
        assert_in_range(series.rows.count, 100, 400);
        assert_int_equal(series.rows.items[series.rows.count - 1].span_ns, time_ns);
        assert_int_equal(series.rows.items[series.rows.count - 1].count, 1);
        uint64_t count = 0;
        VECTOR_EACH(row, &series.rows) {
            amounts[row->thread][row->key] -= row->amount;
            count += row->count;
        }
        assert_int_equal(count, 20001);
        assert_memory_equal(amounts, (uint64_t[THREADS * KEYS]){0}, sizeof amounts);
    }
}

static void rows_that_cannot_merge_are_all_kept(void **state)
{
    SCOPED(page_series) struct page_series series = {.limit = 10};
    for (uint32_t i = 0; i < 1000; i++)
        page_series_add(&series, (struct series_row){.end_ns = UINT64_MAX - 1000 + i, .key = i});
    assert_int_equal(series.rows.count, 1000);
}
int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_stay_apart_below_the_limit),
        cmocka_unit_test(thinning_keeps_sums_and_long_rows),
        cmocka_unit_test(rows_that_cannot_merge_are_all_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
