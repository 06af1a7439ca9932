// Cost against input size: least-squares fits, and the choice of a complexity class.
#pragma once

#include "base/ranks.h"

enum family {
    FAMILY_CONSTANT,    // b0
    FAMILY_LOG,         // b0 + b1 ln n
    FAMILY_LINEAR,      // b0 + b1 n
    FAMILY_N_LOG_N,     // b0 + b1 n ln n
    FAMILY_QUADRATIC,   // b0 + b1 n + b2 n^2
    FAMILY_CUBIC,       // b0 + b1 n + b2 n^2 + b3 n^3
    FAMILY_POWER,       // b0 n^b1, fitted to the logarithm of the cost
    FAMILY_EXPONENTIAL, // b0 b1^n, likewise
    FAMILY_COUNT,
};

enum {
    MAX_COEFFICIENTS = 4,
    MIN_CLASS_SIZES = 4 // with fewer sizes, any class would do
};

// NULL for FAMILY_COUNT.
const char *family_name(enum family family);

// Both are finite.
struct point {
    double size;
    double cost;
};

typedef VECTOR(struct point) point_vector;

struct fit {
    double coefficients[MAX_COEFFICIENTS]; // NaN where the family has none
    double r2;                             // NaN if there are too few sizes to fit
    size_t points;                         // without those that a logarithm cannot take
};

// Ordinary least squares.
struct fit fit_points(const point_vector *points, enum family family);

// Points of one size, or of neighbouring sizes where there are many.
struct bin {
    struct point median;
    double least_size;
    double greatest_size;
    double low_cost; // the quartiles
    double high_cost;
    size_t count;
};

typedef VECTOR(struct bin) bin_vector;

// Sorts the points, and appends the bins in order of size.
void points_bin(point_vector *points, bin_vector *bins);
// The cost at a bin's size, by a line through the bins near it.
double bins_smooth(const bin_vector *bins, size_t index);

struct classification {
    enum family best;                  // FAMILY_COUNT if there are too few sizes
    double error_ratios[FAMILY_COUNT]; // each family's typical miss; NaN where it cannot fit
};

// Goes by medians and relative errors, so that neither stalls nor the largest inputs decide, and
// charges for each parameter.
struct classification bins_classify(const bin_vector *bins);

struct class_change {
    enum family old;
    enum family new;
    int direction;       // 1 for a worse class, -1 for a better one, 0 if none is shown
    double growth_ratio; // how much more the new cost grows than the old one, over the same sizes
};

struct class_change bins_compare(const bin_vector *old, const bin_vector *new);
