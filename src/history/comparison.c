#include "history/comparison.h"

#include <unistd.h>

#include "base/text.h"

// The rest of a benchmark's time is kept for profiling.
#define MEASURING_SHARE 0.85

enum {
    LEAST_SIZED_PAIRS = 3, // for a median to fit a class to
    CLASS_RECORDINGS = 3
};

void comparison_cleanup(struct comparison *comparison)
{
    VECTOR_EACH(trial, &comparison->trials)
        trial_cleanup(trial);
    vector_free(&comparison->trials);
    vector_free(&comparison->suspects);
    vector_free(&comparison->classes);
}

double comparison_alpha(const job_vector *jobs)
{
    size_t tests = 0;
    VECTOR_EACH(job, jobs)
        tests += job->benchmark->metrics.count;
    return FAMILY_ALPHA / (double)max_u64(tests, 1);
}

// For the trials of one benchmark.
static void advise(struct session *session, const struct trial *trials, size_t count, double alpha)
{
    const struct benchmark *benchmark = trials->job->benchmark;
    size_t needed = interval_least_count(alpha);
    uint64_t slowest_pair_ns = 0;
    bool noisy = false;
    bool starved = false;
    bool could_pin = !benchmark->pin;
    for (const struct trial *trial = trials; trial < trials + count; trial++) {
        noisy |= trial_has(trial, VERDICT_NOISY) && !trial_has(trial, VERDICT_SLOWER);
        starved |= trial->pairs && trial->pairs < needed;
        slowest_pair_ns = max_u64(slowest_pair_ns, trial->pair_ns);
        could_pin &= reals_median(&trial->outcomes.items[METRIC_CPU].sides[OLD]) <
                     1.05 * reals_median(&trial->outcomes.items[METRIC_WALL].sides[OLD]);
    }
    double enough_ns = (double)(slowest_pair_ns * (needed + 2) * count) / MEASURING_SHARE;
    if (starved)
        quality_note(&session->quality,
                     "%s: a verdict needs %zu pairs of runs, and there was no time for them. Raise "
                     "--max-time to %.0fs.",
                     benchmark->name, needed, ceil(enough_ns / 1e9));
    else if (noisy)
        quality_note(&session->quality,
                     "`noisy` means that a change of 10%% or more could have been missed. Raise "
                     "--max-time%s.",
                     could_pin ? ", or use --pin if it has one thread" : "");
}

static struct error *run_trial(struct comparison *comparison, struct session *session,
                               const struct comparison_plan *plan, const struct job *job,
                               uint64_t deadline_ns)
{
    vector_push(&comparison->trials, trial_begin(job));
    struct trial *trial = &comparison->trials.items[comparison->trials.count - 1];
    struct trial_plan pairs = {plan->sides, comparison_alpha(plan->jobs), deadline_ns,
                               isfinite(job->workload.size) ? LEAST_SIZED_PAIRS : 1};
    struct error *error = trial_run(trial, session, &pairs);
    if (!error)
        return NULL;
    const char *label = plan->sides[trial->failed_side].label;
    // A benchmark may be newer than the base. One that fails only now and then is another matter.
    if (!plan->old_may_fail || trial->failed_side != OLD || trial->pairs)
        return label ? error_wrap(error, "%s on %s", job->name, label) : error;
    TRY(session_excuse(session, error, "%s does not run on %s", job->name, label));
    SCOPED(memory) double *values = NEW_ARRAY(double, trial->outcomes.count);
    TRY_IN(runner_measure(session, job, &plan->sides[NEW], runner_choose_cpu(), values), "%s on %s",
           job->name, plan->sides[NEW].label);
    return NULL;
}

size_t comparison_series_end(const struct comparison *comparison, size_t first)
{
    const struct trial *trials = comparison->trials.items;
    size_t end = first;
    while (end < comparison->trials.count && trials[end].job->series == trials[first].job->series)
        end++;
    return end;
}

static void classify_series(struct comparison *comparison, struct session *session, size_t first)
{
    SCOPED(growth_set) struct growth_set set = {0};
    for (size_t i = first, end = comparison_series_end(comparison, first); i < end; i++) {
        const struct trial *trial = &comparison->trials.items[i];
        // CPU time does not suffer from the neighbours.
        const struct outcome *cpu = &trial->outcomes.items[METRIC_CPU];
        for (int side = 0; side < SIDES && cpu->judgement.verdict != VERDICT_INCOMPARABLE; side++)
            growth_set_add(
                &set, "", side,
                (struct point){trial->job->workload.size, reals_median(&cpu->sides[side])});
    }
    growth_set_compare(&set,
                       (struct class_row){comparison->trials.items[first].job->series, NULL, true},
                       &session->strings, &comparison->classes);
}

void comparison_classify(struct comparison *comparison, struct session *session)
{
    for (size_t first = 0; first < comparison->trials.count;
         first = comparison_series_end(comparison, first))
        classify_series(comparison, session, first);
}

static struct error *record_sizes(struct growth_set *set, struct session *session,
                                  const struct job *job, const struct side *sides,
                                  const char *source)
{
    for (int turn = 0; turn < CLASS_RECORDINGS * SIDES; turn++) {
        const char *path;
        TRY(runner_record(session, job, &sides[turn % SIDES], source, &(uint64_t){1}, &path));
        SCOPED(captured) struct captured report = {0};
        TRY(captured_read(&report, path, "models", "points"));
        unlink(path);
        growth_set_add_table(set, turn % SIDES, report.tables.items);
        if (turn == 1 && !set->growths.count)
            break;
    }
    return NULL;
}

// Calls that know the size of their input have classes of their own.
static struct error *classify_functions(struct comparison *comparison, struct session *session,
                                        const struct side *sides, size_t first)
{
    SCOPED(growth_set) struct growth_set set = {0};
    for (size_t i = first, end = comparison_series_end(comparison, first); i < end; i++) {
        const struct trial *trial = &comparison->trials.items[i];
        VECTOR_EACH(source, &trial->job->benchmark->sources) {
            if (trial->pairs && (strstr(*source, "probes") || strstr(*source, "size-arg")))
                TRY(record_sizes(&set, session, trial->job, sides, *source));
        }
    }
    growth_set_compare(&set, (struct class_row){comparison->trials.items[first].job->series},
                       &session->strings, &comparison->classes);
    return NULL;
}

// Of a series, only the workload that lost the most time is profiled.
static struct error *explain_series(struct comparison *comparison, struct session *session,
                                    const struct comparison_plan *plan, size_t first,
                                    uint64_t deadline_ns)
{
    size_t whole = comparison->classes.count;
    classify_series(comparison, session, first);
    bool worse =
        whole < comparison->classes.count && comparison->classes.items[whole].change.direction > 0;
    const struct trial *worst = NULL;
    for (size_t i = first, end = comparison_series_end(comparison, first); i < end; i++) {
        const struct trial *trial = &comparison->trials.items[i];
        if (trial->pairs && (worse || trial_has(trial, VERDICT_SLOWER)) &&
            (!worst ||
             outcome_change(trial->outcomes.items) > outcome_change(worst->outcomes.items)))
            worst = trial;
    }
    size_t lead = comparison->suspects.count;
    if (worst && !plan->no_suspects) {
        session_say(session, "profiling both sides of %s", worst->job->name);
        TRY(session_excuse(
            session, suspects_find(session, worst, plan->sides, deadline_ns, &comparison->suspects),
            "%s could not be profiled", worst->job->name));
    }
    if (worse && lead < comparison->suspects.count)
        comparison->classes.items[whole].function = comparison->suspects.items[lead].function;
    return classify_functions(comparison, session, plan->sides, first);
}

struct error *comparison_run(struct comparison *comparison, struct session *session,
                             const struct comparison_plan *plan)
{
    const struct job *jobs = plan->jobs->items;
    for (size_t first = 0, end = 0; first < plan->jobs->count; first = end) {
        const struct benchmark *benchmark = jobs[first].benchmark;
        while (end < plan->jobs->count && jobs[end].benchmark == benchmark)
            end++;
        session_say(session, "measuring %s for up to %s", benchmark->name,
                    duration_text(benchmark->max_time_ns).text);
        uint64_t begin_ns = clock_now_ns();
        uint64_t measured_ns =
            begin_ns + (uint64_t)(MEASURING_SHARE * (double)benchmark->max_time_ns);
        // Time that one job does not need goes to the next.
        for (size_t i = first; i < end; i++) {
            uint64_t now_ns = clock_now_ns();
            TRY(run_trial(comparison, session, plan, &jobs[i],
                          now_ns + excess_u64(measured_ns, now_ns) / (end - i)));
        }
        advise(session, comparison->trials.items + first, end - first,
               comparison_alpha(plan->jobs));
        for (size_t i = first; i < end; i = comparison_series_end(comparison, i))
            TRY(explain_series(comparison, session, plan, i, begin_ns + benchmark->max_time_ns));
    }
    return NULL;
}

bool comparison_fails(const struct comparison *comparison, bool strict)
{
    bool fails = false;
    VECTOR_EACH(trial, &comparison->trials)
        fails |=
            trial_has(trial, VERDICT_SLOWER) ||
            (strict && (trial_has(trial, VERDICT_NOISY) || trial_has(trial, VERDICT_INCOMPARABLE)));
    VECTOR_EACH(row, &comparison->classes)
        fails |= row->change.direction > 0;
    return fails;
}

static void write_trial(const struct trial *trial, struct table_sink *sink)
{
    for (size_t i = 0; i < trial->outcomes.count; i++) {
        const struct metric *metric = &trial->job->benchmark->metrics.items[i];
        const struct outcome *outcome = &trial->outcomes.items[i];
        const struct judgement *judgement = &outcome->judgement;
        double old = reals_median(&outcome->sides[OLD]);
        double new = reals_median(&outcome->sides[NEW]);
        SINK_ROW(sink, cell_text(trial->job->name), cell_text(metric->name),
                 cell_text(verdict_name(judgement->verdict)),
                 cell_text(amount_text(old, metric->unit).text),
                 cell_text(amount_text(new, metric->unit).text),
                 cell_real(judgement->change.middle), cell_real(judgement->change.low),
                 cell_real(judgement->change.high), cell_real(judgement->detectable_ratio),
                 cell_number(outcome->sides[NEW].count), cell_bool(metric->advisory),
                 cell_real(old), cell_real(new), cell_text(metric->unit),
                 cell_real(trial->job->workload.size));
    }
}

void comparison_write(const struct comparison *comparison, struct table_sink *sink)
{
    static const struct column columns[] = {
        {"benchmark", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
        {"metric", COLUMN_TEXT, COLUMN_KEY},
        {"verdict", COLUMN_TEXT},
        {"old", COLUMN_TEXT},
        {"new", COLUMN_TEXT},
        {"change_ratio", COLUMN_RATIO, COLUMN_SIGNED},
        {"low_ratio", COLUMN_RATIO, COLUMN_SIGNED},
        {"high_ratio", COLUMN_RATIO, COLUMN_SIGNED},
        {"detectable_ratio", COLUMN_RATIO},
        {"runs", COLUMN_COUNT},
        {"advisory", COLUMN_BOOL, COLUMN_SPARSE},
        {"old_value", COLUMN_REAL, COLUMN_DETAIL},
        {"new_value", COLUMN_REAL, COLUMN_DETAIL},
        {"unit", COLUMN_TEXT, COLUMN_DETAIL},
        {"size", COLUMN_REAL, COLUMN_DETAIL},
        {0},
    };
    static const struct table table = {"verdicts", "Verdicts", columns, TABLE_LISTING};
    sink->begin(sink, &table);
    VECTOR_EACH(trial, &comparison->trials) {
        write_trial(trial, sink);
        // So that every reason to fail is a verdict.
        bool ends_series = trial + 1 == comparison->trials.items + comparison->trials.count ||
                           trial[1].job->series != trial->job->series;
        VECTOR_EACH(row, &comparison->classes) {
            if (!ends_series || row->benchmark != trial->job->series || !row->change.direction)
                continue;
            SCOPED(memory)
            char *metric = string_format(row->whole_command ? "complexity" : "complexity of %s",
                                         row->function);
            struct cell cells[COUNT_OF(columns)] = {
                cell_text(row->benchmark), cell_text(metric),
                cell_text(
                    verdict_name(row->change.direction > 0 ? VERDICT_SLOWER : VERDICT_FASTER)),
                cell_text(family_name(row->change.old)), cell_text(family_name(row->change.new))};
            sink->row(sink, cells);
        }
    }
    table_sink_end(sink);
    suspects_write(&comparison->suspects, sink);
    class_rows_write(&comparison->classes, sink);
}
