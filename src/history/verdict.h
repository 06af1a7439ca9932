// From measurements to a verdict. docs/history.md gives the reasoning.
#pragma once

#include "base/ranks.h"

// The chance that any interval of a comparison misses, over all its benchmarks, metrics and looks.
#define FAMILY_ALPHA 0.01
// How far a machine's speed may differ between measurements that were not interleaved.
#define DRIFT_RATIO 0.10

enum verdict {
    VERDICT_NOISY,
    VERDICT_SAME,
    VERDICT_SLOWER, // worse, whatever the metric
    VERDICT_FASTER,
    VERDICT_INCOMPARABLE,
};

const char *verdict_name(enum verdict verdict);

struct criteria {
    double alpha;
    double threshold_ratio; // smaller changes do not count
    bool higher_is_better;
};

struct judgement {
    enum verdict verdict;
    struct interval change;  // as ratios: 0.05 is 5% more
    double detectable_ratio; // the least change that would have been seen nine times in ten
    bool settled;            // more runs would hardly alter the verdict
};

#define INCOMPARABLE_JUDGEMENT ((struct judgement){VERDICT_INCOMPARABLE, {NAN, NAN, NAN}, NAN})

// For values that were measured in pairs, each pair in random order. None is negative.
struct judgement judge_pairs(const real_vector *old, const real_vector *new,
                             struct criteria criteria);
// For values that were measured at different times.
struct judgement judge_apart(const real_vector *old, const real_vector *new,
                             struct criteria criteria, double drift_ratio);

// Testing after every pair would find a change sooner or later. So data is looked at only a few
// times, and each look spends a part of the error rate. All zeros but `alpha` is a new schedule.
struct look_schedule {
    double alpha;
    unsigned looks;
};

enum {
    MAX_PAIRS = 10000
};

// The error rate to judge these pairs at, or 0 where it is not time to look. The last look gets
// all that is left.
double look_schedule_spend(struct look_schedule *schedule, size_t pairs, bool is_last);
