// Statistics that go by order, and so are not thrown by a few wild values.
#pragma once

#include <math.h>

#include "base/vector.h"

typedef VECTOR(double) real_vector;

// The qsort order of doubles, and of structs that start with one. None may be NaN.
int compare_leading_real(const void *left, const void *right);
// Interpolates between neighbours. NaN for no values.
double reals_quantile(const real_vector *values, double share);

static inline double reals_median(const real_vector *values)
{
    return reals_quantile(values, 0.5);
}

// The z beyond which both tails of the normal distribution together hold `alpha`.
double normal_critical(double alpha);

// An estimate, and bounds that miss the truth at a stated rate. They are infinite where there are
// too few values to promise that.
struct interval {
    double middle;
    double low;
    double high;
};

// The centre of a symmetric distribution: the Hodges-Lehmann estimate, between the bounds that
// Wilcoxon's signed-rank test would not reject at the two-sided rate `alpha`.
struct interval signed_rank_interval(const real_vector *values, double alpha);
// The median of any distribution, between the bounds that the sign test gives.
struct interval median_interval(const real_vector *values, double alpha);
// The fewest values for which either has finite bounds.
size_t interval_least_count(double alpha);
