#include <math.h>

#include "base/histogram.h"
#include "base/map.h"
#include "unit.h"

static void few_values_are_exact(void **state)
{
    static const uint64_t values[] = {9000, 2000, 4000, 4000, 4000, 5000, 5000, 7000};
    SCOPED(histogram) struct histogram histogram = {0};
    assert_int_equal(histogram_percentile(&histogram, 0.5), 0);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        histogram_add(&histogram, values[i]);
    assert_int_equal(histogram_total(&histogram), 40000);
    assert_int_equal(histogram_mean(&histogram), 5000);
    assert_int_equal(histogram_percentile(&histogram, 0.5), 4000);
    assert_int_equal(histogram_percentile(&histogram, 0.8), 7000);
    assert_int_equal(histogram_count_below(&histogram, 5000), 4);
    assert_true(fabs(histogram_deviation(&histogram) - sqrt(32e6 / 7)) < 1e-9);
}

static void a_small_spread_of_huge_values_is_exact(void **state)
{
    SCOPED(histogram) struct histogram histogram = {0};
    for (uint64_t i = 0; i < 101; i++)
        histogram_add(&histogram, UINT64_MAX - i);
    assert_int_equal(histogram_mean(&histogram), UINT64_MAX - 50);
    assert_int_equal(histogram_total(&histogram), UINT64_MAX);
    assert_true(fabs(histogram_deviation(&histogram) - sqrt(101.0 * 102 / 12)) < 1e-9);
}

static void merged_parts_agree_with_sorting(void **state)
{
    for (uint64_t seed = 1; seed <= 200; seed++) {
        SCOPED(vector) u64_vector values = {0};
        SCOPED(histogram) struct histogram whole = {0};
        for (uint64_t part = 0; part < 4; part++) {
            SCOPED(histogram) struct histogram histogram = {0};
            for (uint64_t i = hash_u64(seed * 4 + part) % 150; i < 150; i++) {
                uint64_t random = hash_u64(seed << 20 | values.count);
                vector_push(&values, random >> (20 + part * 6 + random % 26));
                histogram_add(&histogram, values.items[values.count - 1]);
            }
            histogram_merge(&whole, &histogram);
        }
        vector_sort(&values, compare_leading_u64);
        assert_int_equal(whole.count, values.count);
        for (size_t i = 0; i < values.count; i++) {
            double found =
                (double)histogram_percentile(&whole, (double)(i + 1) / (double)values.count);
            assert_true(fabs(found - (double)values.items[i]) <= 0.008 * (double)values.items[i]);
        }
        for (unsigned bit = 0; bit < 64; bit++)
            assert_int_equal(histogram_count_below(&whole, BIT(bit)),
                             vector_rank(&values, BIT(bit) - 1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_values_are_exact),
        cmocka_unit_test(a_small_spread_of_huge_values_is_exact),
        cmocka_unit_test(merged_parts_agree_with_sorting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
