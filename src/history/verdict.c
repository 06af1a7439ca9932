#include "history/verdict.h"

#define FIRST_LOOK_PAIRS 16
#define LOOK_GROWTH 1.5
// As many as fit below MAX_PAIRS. They share half of the error rate.
#define EARLY_LOOKS 16
// "The same" would be an empty claim if a change of this size could have been missed.
#define NOISY_RATIO 0.10
// The normal quantile of 0.9.
#define POWER_Z 1.2816
// What stands for the ratio of something to nothing.
#define MAX_RATIO 1e6

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {"noisy", "same", "slower", "faster", "incomparable"};
    return names[verdict];
}

static double log_ratio(double old, double new)
{
    return old == new ? 0 : log(fmin(fmax(new / old, 1 / MAX_RATIO), MAX_RATIO));
}

static struct judgement judge(struct interval logs, struct criteria criteria)
{
    double threshold = log1p(criteria.threshold_ratio);
    double seen = (logs.high - logs.low) / 2 * (1 + POWER_Z / normal_critical(criteria.alpha));
    struct judgement result = {
        .change = {expm1(logs.middle), isfinite(logs.low) ? expm1(logs.low) : NAN,
                   isfinite(logs.high) ? expm1(logs.high) : NAN},
        .detectable_ratio = expm1(fmax(seen, threshold)),
    };
    bool rose = logs.low > 0 && logs.middle >= threshold;
    bool fell = logs.high < 0 && logs.middle <= -threshold;
    bool within = logs.low >= -threshold && logs.high <= threshold;
    if (rose || fell)
        result.verdict = rose != criteria.higher_is_better ? VERDICT_SLOWER : VERDICT_FASTER;
    else if (within || result.detectable_ratio <= fmax(NOISY_RATIO, 2 * criteria.threshold_ratio))
        result.verdict = VERDICT_SAME;
    result.settled = within || logs.low > threshold || logs.high < -threshold;
    return result;
}

struct judgement judge_pairs(const real_vector *old, const real_vector *new,
                             struct criteria criteria)
{
    SCOPED(vector) real_vector logs = {0};
    for (size_t i = 0; i < old->count; i++)
        vector_push(&logs, log_ratio(old->items[i], new->items[i]));
    return judge(signed_rank_interval(&logs, criteria.alpha), criteria);
}

struct judgement judge_apart(const real_vector *old, const real_vector *new,
                             struct criteria criteria, double drift_ratio)
{
    struct interval before = median_interval(old, criteria.alpha / 2);
    struct interval after = median_interval(new, criteria.alpha / 2);
    struct interval logs = {log_ratio(before.middle, after.middle), -INFINITY, INFINITY};
    if (isfinite(before.low) && isfinite(after.low)) {
        logs.low = log_ratio(before.high, after.low) - log1p(drift_ratio);
        logs.high = log_ratio(before.low, after.high) + log1p(drift_ratio);
    }
    // Drift alone must not make every verdict `noisy`.
    criteria.threshold_ratio = fmax(criteria.threshold_ratio, 1.5 * drift_ratio);
    return judge(logs, criteria);
}

double look_schedule_spend(struct look_schedule *schedule, size_t pairs, bool is_last)
{
    double each = schedule->alpha / 2 / EARLY_LOOKS;
    if (is_last)
        return schedule->alpha - each * schedule->looks;
    if (schedule->looks == EARLY_LOOKS ||
        (double)pairs < FIRST_LOOK_PAIRS * pow(LOOK_GROWTH, schedule->looks))
        return 0;
    schedule->looks++;
    return each;
}
