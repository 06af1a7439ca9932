#include "history/change_points.h"

#include "history/verdict.h"

#define LEAST_NOISE 0.01
// Between levels that each lasted. Others need more, since the machine may have drifted.
#define LEAST_STEP_RATIO 0.05
#define LASTING_COUNT 3
#define PENALTY 5.0
// The median of |a - b| for two standard normal values.
#define MEDIAN_DIFFERENCE 0.9539

// Optimal partitioning: the least squared error, with a charge for each level. `starts` gets the
// beginning of each level, and then the end of the last.
static void partition(const real_vector *logs, double charge, u64_vector *starts)
{
    size_t count = logs->count;
    SCOPED(memory) double *costs = NEW_ARRAY(double, count + 1);
    SCOPED(memory) size_t *previous = NEW_ARRAY(size_t, count + 1);
    for (size_t end = 1; end <= count; end++) {
        costs[end] = INFINITY;
        double mean = 0;
        double squares = 0;
        for (size_t first = end; first--;) {
            double offset = logs->items[first] - mean;
            mean += offset / (double)(end - first);
            squares += offset * (logs->items[first] - mean);
            if (costs[first] + squares + charge < costs[end]) {
                costs[end] = costs[first] + squares + charge;
                previous[end] = first;
            }
        }
    }
    for (size_t end = count; end; end = previous[end])
        vector_push(starts, end);
    vector_push(starts, 0);
    vector_sort(starts, compare_leading_u64);
}

static struct change_point point_at(const real_vector *values, const uint64_t *start)
{
    return (struct change_point){
        *start, reals_median(&(real_vector){values->items + start[-1], start[0] - start[-1]}),
        reals_median(&(real_vector){values->items + start[0], start[1] - start[0]})};
}

// Below 1, the step is too small to count.
static double strength(const real_vector *values, const uint64_t *start, double least_change)
{
    struct change_point point = point_at(values, start);
    bool lasting = start[0] - start[-1] >= LASTING_COUNT && start[1] - start[0] >= LASTING_COUNT;
    double least = (lasting ? LEAST_STEP_RATIO : 2 * DRIFT_RATIO) * fmin(point.before, point.after);
    return fabs(point.after - point.before) / fmax(fmax(least, least_change), 1e-300);
}

void change_points_find(const real_vector *values, double least_change, change_point_vector *points)
{
    if (values->count < 2)
        return;
    double floor = fmax(reals_quantile(values, 1) * 1e-9, 1e-300);
    SCOPED(vector) real_vector logs = {0};
    SCOPED(vector) real_vector steps = {0};
    for (size_t i = 0; i < values->count; i++) {
        bool inside = i && i + 1 < values->count;
        double level =
            inside ? reals_median(&(real_vector){values->items + i - 1, 3}) : values->items[i];
        vector_push(&logs, log(level + floor));
        if (i)
            vector_push(&steps,
                        fabs(log((values->items[i] + floor) / (values->items[i - 1] + floor))));
    }
    // In a short series the step itself would pass for noise.
    double noise = steps.count < 3 ? DRIFT_RATIO / 2
                                   : fmax(reals_median(&steps) / MEDIAN_DIFFERENCE, LEAST_NOISE);
    SCOPED(vector) u64_vector starts = {0};
    partition(&logs, PENALTY * (1 + log((double)values->count)) * noise * noise, &starts);
    while (starts.count > 2) {
        size_t weakest = 1;
        for (size_t i = 2; i + 1 < starts.count; i++) {
            if (strength(values, &starts.items[i], least_change) <
                strength(values, &starts.items[weakest], least_change))
                weakest = i;
        }
        if (strength(values, &starts.items[weakest], least_change) >= 1)
            break;
        memmove(starts.items + weakest, starts.items + weakest + 1,
                (--starts.count - weakest) * sizeof *starts.items);
    }
    for (size_t i = 1; i + 1 < starts.count; i++)
        vector_push(points, point_at(values, &starts.items[i]));
}
