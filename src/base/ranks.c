#include "base/ranks.h"

enum {
    // Past this the normal approximation is used, which errs on the safe side in the tails.
    MAX_EXACT_RANKS = 100,
    BISECTIONS = 64
};

int compare_leading_real(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

static real_vector sorted_copy(const real_vector *values)
{
    real_vector sorted = {memory_copy(values->items, values->count * sizeof(double)), values->count,
                          values->count};
    vector_sort(&sorted, compare_leading_real);
    return sorted;
}

double reals_quantile(const real_vector *values, double share)
{
    if (!values->count)
        return NAN;
    SCOPED(vector) real_vector sorted = sorted_copy(values);
    double place = share * (double)(sorted.count - 1);
    double below = sorted.items[(size_t)floor(place)];
    return below + (sorted.items[(size_t)ceil(place)] - below) * (place - floor(place));
}

double normal_critical(double alpha)
{
    double low = 0;
    double high = 40;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        *(erfc(middle / M_SQRT2) > alpha ? &low : &high) = middle;
    }
    return high;
}

// How many of the smallest rank sums together have a chance of at most alpha / 2.
static size_t signed_rank_tail(size_t count, double alpha)
{
    size_t sums = count * (count + 1) / 2;
    if (count > MAX_EXACT_RANKS) {
        double deviation = sqrt((double)sums * (double)(2 * count + 1) / 12);
        return (size_t)fmax(0, (double)sums / 2 - normal_critical(alpha) * deviation + 0.5);
    }
    SCOPED(memory) double *chances = NEW_ARRAY(double, sums + 1);
    chances[0] = 1;
    for (size_t rank = 1; rank <= count; rank++) {
        for (size_t sum = rank * (rank + 1) / 2 + 1; sum--;)
            chances[sum] = (chances[sum] + (sum >= rank ? chances[sum - rank] : 0)) / 2;
    }
    size_t tail = 0;
    for (double chance = chances[0]; tail < sums && chance <= alpha / 2;)
        chance += chances[++tail];
    return tail;
}

// Counts the averages of two values (a value with itself too) that are at most `bound`, and finds
// the largest of them.
static size_t count_averages(const real_vector *sorted, double bound, double *largest)
{
    size_t count = 0;
    *largest = -INFINITY;
    for (size_t first = 0, end = sorted->count; first < end;) {
        double average = (sorted->items[first] + sorted->items[end - 1]) / 2;
        if (average > bound) {
            end--;
            continue;
        }
        count += end - first++;
        *largest = fmax(*largest, average);
    }
    return count;
}

// The average of that rank, from 1, found without listing them all.
static double ranked_average(const real_vector *sorted, size_t rank)
{
    double low = sorted->items[0] - 1;
    double high = sorted->items[sorted->count - 1];
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        double largest;
        if (count_averages(sorted, middle, &largest) >= rank)
            high = largest;
        else
            low = middle;
    }
    return high;
}

struct interval signed_rank_interval(const real_vector *values, double alpha)
{
    struct interval result = {NAN, -INFINITY, INFINITY};
    if (!values->count)
        return result;
    SCOPED(vector) real_vector sorted = sorted_copy(values);
    size_t averages = sorted.count * (sorted.count + 1) / 2;
    result.middle =
        (ranked_average(&sorted, (averages + 1) / 2) + ranked_average(&sorted, averages / 2 + 1)) /
        2;
    size_t tail = signed_rank_tail(sorted.count, alpha);
    if (tail) {
        result.low = ranked_average(&sorted, tail);
        result.high = ranked_average(&sorted, averages + 1 - tail);
    }
    return result;
}

struct interval median_interval(const real_vector *values, double alpha)
{
    struct interval result = {reals_median(values), -INFINITY, INFINITY};
    size_t count = values->count;
    size_t tail = 0;
    double log_chance = -(double)count * M_LN2;
    double chance = exp(log_chance);
    while (chance <= alpha / 2) {
        log_chance += log((double)(count - tail) / (double)(tail + 1));
        chance += exp(log_chance);
        tail++;
    }
    if (tail) {
        SCOPED(vector) real_vector sorted = sorted_copy(values);
        result.low = sorted.items[tail - 1];
        result.high = sorted.items[count - tail];
    }
    return result;
}

size_t interval_least_count(double alpha)
{
    return (size_t)ceil(log2(2 / alpha));
}
