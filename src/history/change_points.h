// Where a series of measurements steps to a new level.
#pragma once

#include "base/ranks.h"

struct change_point {
    size_t index; // of the first value at the new level
    double before;
    double after;
};

typedef VECTOR(struct change_point) change_point_vector;

// Appends them in order. Values are not negative. A step counts if it stands out from the series'
// own noise and exceeds `least_change`; one value that is out of line is no step.
void change_points_find(const real_vector *values, double least_change,
                        change_point_vector *points);
