// The models view: how the cost of each function or command grows with the size of its input.
#include "analysis/analysis.h"
#include "analysis/models/fit.h"
#include "base/random.h"

enum {
    // Past this, a fair sample is kept. Counting by doubling keeps the rare large inputs.
    MAX_POINTS_PER_DOUBLING = 4096
};

struct series_key {
    function_id function; // or else
    string_id name;
    string_id kind;
    string_id unit;
};

struct doubling {
    uint64_t seen;
    point_vector points;
};

struct series {
    struct series_key key;
    uint64_t count;
    double total;
    double mean;
    double squares; // about the mean
    uint64_t sized_count;
    struct map doublings;

    point_vector points;
    bin_vector bins;
    struct classification classes;
};

struct models {
    const struct analysis_context *context;
    struct pool keys;
    VECTOR(struct series) series; // by key, until they are sorted
    uint64_t random;
};

static void *models_create(const struct analysis_context *context)
{
    struct models *models = NEW(struct models);
    models->context = context;
    pool_init(&models->keys, sizeof(struct series_key));
    return models;
}

static void add_point(struct models *models, struct series_key key, struct point point)
{
    if (!isfinite(point.cost))
        return;
    uint32_t id = pool_intern(&models->keys, &key);
    vector_extend(&models->series, max_u64(id, 1));
    struct series *series = &models->series.items[max_u64(id, 1) - 1];
    series->key = key;
    double offset = point.cost - series->mean;
    series->total += point.cost;
    series->mean += offset / (double)++series->count;
    series->squares += offset * (point.cost - series->mean);
    if (!isfinite(point.size))
        return;
    series->sized_count++;
    union map_value *value = map_put(&series->doublings, (uint32_t)ilogb(fmax(point.size, 0.5)));
    struct doubling *doubling = value->pointer = value->pointer ?: NEW(struct doubling);
    uint64_t place = random_below(&models->random, ++doubling->seen);
    if (doubling->points.count < MAX_POINTS_PER_DOUBLING)
        vector_push(&doubling->points, point);
    else if (place < MAX_POINTS_PER_DOUBLING)
        doubling->points.items[place] = point;
}

static void models_consume(void *state, struct event_batch events)
{
    struct models *models = state;
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (event->kind == EVENT_MEASUREMENT) {
            const struct measurement_event *each = event->measurement;
            add_point(models,
                      (struct series_key){0, (string_id)each->name, (string_id)each->kind,
                                          (string_id)each->unit},
                      (struct point){each->size, each->amount});
        } else if (event->kind == EVENT_CALL &&
                   (event->call->flags & (CALL_SIZED | CALL_UNFINISHED | CALL_ABANDONED)) ==
                       CALL_SIZED) {
            frame_id frame =
                catalog_stack(models->context->catalog, (stack_id)event->call->stack)->frame;
            function_id function =
                function_table_of_frame(models->context->functions, frame).ids[0];
            add_point(models, (struct series_key){.function = function},
                      (struct point){(double)event->call->size, (double)event->call->span_ns});
        }
    }
}

static int compare_series(const void *left, const void *right)
{
    const struct series *a = left;
    const struct series *b = right;
    return COMPARE(b->total, a->total) ?: memcmp(&a->key, &b->key, sizeof a->key);
}

static struct error *models_finish(void *state)
{
    struct models *models = state;
    struct quality *quality = models->context->quality;
    function_table_label(models->context->functions);
    vector_sort(&models->series, compare_series);
    if (!quality->samples) {
        quality->sample_noun = "measurements";
        VECTOR_EACH(series, &models->series)
            quality->samples += series->count;
    }
    bool any_class = false;
    VECTOR_EACH(series, &models->series) {
        MAP_EACH(entry, &series->doublings) {
            VECTOR_EACH(point, &((struct doubling *)entry->value.pointer)->points)
                vector_push(&series->points, *point);
        }
        if (series->points.count < series->sized_count)
            quality_note(quality,
                         "The models are fitted to a sample: at most %d points for each doubling "
                         "of the input size.",
                         MAX_POINTS_PER_DOUBLING);
        points_bin(&series->points, &series->bins);
        series->classes = bins_classify(&series->bins);
        any_class |= series->classes.best != FAMILY_COUNT;
    }
    if (!any_class)
        quality_note(quality,
                     "Nothing here was measured at %d or more input sizes, so there are no "
                     "complexity classes. Sizes come from SONDE_SIZE, --size-arg, the workloads of "
                     "`sonde bench`, or an import.",
                     MIN_CLASS_SIZES);
    return NULL;
}

static void models_destroy(void *state)
{
    struct models *models = state;
    VECTOR_EACH(series, &models->series) {
        MAP_EACH(entry, &series->doublings) {
            vector_free(&((struct doubling *)entry->value.pointer)->points);
            free(entry->value.pointer);
        }
        map_cleanup(&series->doublings);
        vector_free(&series->points);
        vector_free(&series->bins);
    }
    vector_free(&models->series);
    pool_cleanup(&models->keys);
    free(models);
}

// clang-format off
#define NAME_COLUMNS(flag)                        \
    {"function", COLUMN_TEXT, COLUMN_KEY | (flag)}, \
    {"kind", COLUMN_TEXT, COLUMN_KEY},            \
    {"unit", COLUMN_TEXT, COLUMN_KEY}
// clang-format on

static struct cell text_cell(const struct models *models, string_id id)
{
    return cell_text(catalog_string(models->context->catalog, id));
}

#define NAME_CELLS(models, series)                                                             \
    (series)->key.function                                                                     \
        ? cell_text(                                                                           \
              function_table_get((models)->context->functions, (series)->key.function)->label) \
        : text_cell(models, (series)->key.name),                                               \
        text_cell(models, (series)->key.kind),                                                 \
        (series)->key.function ? cell_text("ns") : text_cell(models, (series)->key.unit)

static void fill_measurements(void *state, struct table_sink *sink)
{
    const struct models *models = state;
    VECTOR_EACH(series, &models->series) {
        const bin_vector *bins = &series->bins;
        if (!SINK_ROW(sink, NAME_CELLS(models, series), cell_number(series->count),
                      cell_real(series->total), cell_real(series->mean),
                      cell_real(sqrt(series->squares / (double)(series->count - 1))),
                      cell_real(bins->count ? bins->items[0].least_size : NAN),
                      cell_real(bins->count ? bins->items[bins->count - 1].greatest_size : NAN),
                      cell_text(family_name(series->classes.best)),
                      cell_text(function_table_get(models->context->functions, series->key.function)
                                    ->language)))
            return;
    }
}

static const struct table_maker measurements_table = {
    {"measurements", "What was measured, and its complexity class",
     (const struct column[]){NAME_COLUMNS(COLUMN_LABEL),
                             {"count", COLUMN_COUNT, COLUMN_MEASURE},
                             {"total", COLUMN_REAL, COLUMN_MEASURE},
                             {"mean", COLUMN_REAL, COLUMN_MEASURE},
                             {"stddev", COLUMN_REAL, COLUMN_DETAIL},
                             {"least_size", COLUMN_REAL},
                             {"greatest_size", COLUMN_REAL},
                             {"model", COLUMN_TEXT},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_IN_SUMMARY},
    fill_measurements,
};

static void fill_fits(void *state, struct table_sink *sink)
{
    const struct models *models = state;
    VECTOR_EACH(series, &models->series) {
        for (enum family family = 0; family < FAMILY_COUNT; family++) {
            struct fit fit = fit_points(&series->points, family);
            const double *b = fit.coefficients;
            if (!isnan(fit.r2) &&
                !SINK_ROW(sink, NAME_CELLS(models, series), cell_text(family_name(family)),
                          cell_bool(family == series->classes.best), cell_real(fit.r2),
                          cell_real(series->classes.error_ratios[family]), cell_real(b[0]),
                          cell_real(b[1]), cell_real(b[2]), cell_real(b[3]),
                          cell_number(fit.points)))
                return;
        }
    }
}

static const struct table_maker fits_table = {
    {"fits", "Fits of cost to input size",
     (const struct column[]){NAME_COLUMNS(COLUMN_HEADING),
                             {"model", COLUMN_TEXT, COLUMN_KEY},
                             {"best", COLUMN_BOOL, COLUMN_SPARSE},
                             {"r2", COLUMN_REAL},
                             {"error_ratio", COLUMN_RATIO},
                             {"b0", COLUMN_REAL},
                             {"b1", COLUMN_REAL},
                             {"b2", COLUMN_REAL},
                             {"b3", COLUMN_REAL},
                             {"points", COLUMN_COUNT, COLUMN_DETAIL},
                             {0}}},
    fill_fits,
};

static void fill_curves(void *state, struct table_sink *sink)
{
    const struct models *models = state;
    VECTOR_EACH(series, &models->series) {
        VECTOR_EACH(bin, &series->bins) {
            if (!SINK_ROW(
                    sink, NAME_CELLS(models, series), cell_real(bin->median.size),
                    cell_real(bin->least_size), cell_real(bin->greatest_size),
                    cell_number(bin->count), cell_real(bin->low_cost), cell_real(bin->median.cost),
                    cell_real(bin->high_cost),
                    cell_real(bins_smooth(&series->bins, (size_t)(bin - series->bins.items)))))
                return;
        }
    }
}

static const struct table_maker curves_table = {
    {"curves", "Cost by input size: binned and smoothed",
     (const struct column[]){NAME_COLUMNS(COLUMN_HEADING),
                             {"size", COLUMN_REAL, COLUMN_KEY},
                             {"least_size", COLUMN_REAL, COLUMN_DETAIL},
                             {"greatest_size", COLUMN_REAL, COLUMN_DETAIL},
                             {"count", COLUMN_COUNT},
                             {"p25", COLUMN_REAL},
                             {"median", COLUMN_REAL},
                             {"p75", COLUMN_REAL},
                             {"smoothed", COLUMN_REAL},
                             {0}},
     TABLE_FOR_SCRIPTS},
    fill_curves,
};

static void fill_points(void *state, struct table_sink *sink)
{
    const struct models *models = state;
    VECTOR_EACH(series, &models->series) {
        VECTOR_EACH(point, &series->points) {
            if (!SINK_ROW(sink, NAME_CELLS(models, series), cell_real(point->size),
                          cell_real(point->cost)))
                return;
        }
    }
}

static const struct table_maker points_table = {
    {"points", "The points that were fitted",
     (const struct column[]){
         NAME_COLUMNS(COLUMN_HEADING), {"size", COLUMN_REAL}, {"cost", COLUMN_REAL}, {0}},
     TABLE_ON_REQUEST},
    fill_points,
};

const struct analysis analysis_models = {
    .view = "models",
    .summary = "how cost grows with the size of the input",
    .contents = CONTENT_MEASUREMENTS | CONTENTS_WITH_CALLS,
    .in_summary = CONTENT_MEASUREMENTS,
    .refuses = FILTER_CPUS | FILTER_DURATIONS,
    .needs = BIT(EVENT_MEASUREMENT) | BIT(EVENT_CALL),
    .create = models_create,
    .consume = models_consume,
    .finish = models_finish,
    .destroy = models_destroy,
    .tables = (const struct table_maker *const[]){&measurements_table, &fits_table, &curves_table,
                                                  &points_table, NULL},
};
