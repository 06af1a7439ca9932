#include "history/bisect.h"

#include "base/text.h"

struct search {
    struct bisection *bisection;
    struct project *project;
    struct checkout reference; // the good end, which every step is measured against
    struct checkout good;      // the latest that was found good, if any
    struct checkout bad;
    double pivot_ratio;     // halfway from good to bad
    struct buffer excluded; // the good commits, as arguments for git
};

static void search_cleanup(struct search *search)
{
    checkout_cleanup(&search->reference);
    checkout_cleanup(&search->good);
    checkout_cleanup(&search->bad);
    buffer_cleanup(&search->excluded);
}

static bool grew_in_class(const struct comparison *comparison, const struct job *job)
{
    VECTOR_EACH(row, &comparison->classes) {
        if (row->benchmark == job->series && row->change.direction > 0)
            return true;
    }
    return false;
}

// Follows the regression that is clearest for the time that its runs take.
static struct error *choose_target(struct search *search)
{
    struct bisection *bisection = search->bisection;
    SCOPED(comparison) struct comparison ends = {0};
    TRY(comparison_run(&ends, search->project->session,
                       &(struct comparison_plan){&search->project->jobs,
                                                 {search->reference.side, search->bad.side},
                                                 .old_may_fail = true,
                                                 .no_suspects = true}));
    double best = 0;
    VECTOR_EACH(trial, &ends.trials) {
        for (size_t i = 0; i < trial->outcomes.count; i++) {
            const struct metric *metric = &trial->job->benchmark->metrics.items[i];
            const struct judgement *judgement = &trial->outcomes.items[i].judgement;
            double effect = log1p(judgement->change.middle);
            double merit = 0;
            if (judgement->verdict == VERDICT_SLOWER && !metric->advisory)
                merit = fmin(fmin(fabs(log1p(judgement->change.low)),
                                  fabs(log1p(judgement->change.high))),
                             1) /
                        sqrt((double)trial->pair_ns);
            else if (metric->kind == METRIC_CPU && grew_in_class(&ends, trial->job))
                merit = effect * 1e-12;
            if (merit > best) {
                best = merit;
                bisection->job = trial->job;
                bisection->metric = metric;
                search->pivot_ratio = expm1(effect / 2);
            }
        }
    }
    if (!bisection->job)
        return error_new("%s is not measurably slower than %s, so there is nothing to find; if it "
                         "should be, raise --max-time or use --pin",
                         search->bad.side.label, search->reference.side.label);
    return NULL;
}

static struct error *measure(struct search *search, struct checkout *checkout,
                             struct bisect_step *step)
{
    const struct bisection *bisection = search->bisection;
    TRY(checkout_build(checkout, search->project));
    SCOPED(trial) struct trial trial = trial_begin(bisection->job);
    TRY_IN(trial_run(&trial, search->project->session,
                     &(struct trial_plan){(struct side[]){search->reference.side, checkout->side},
                                          FAMILY_ALPHA / 10,
                                          clock_now_ns() + bisection->job->benchmark->max_time_ns,
                                          3, bisection->metric, search->pivot_ratio}),
           "%s", checkout->side.label);
    step->change =
        trial.outcomes.items[bisection->metric - bisection->job->benchmark->metrics.items]
            .judgement.change;
    step->pairs = trial.pairs;
    step->sure = step->change.low > search->pivot_ratio || step->change.high < search->pivot_ratio;
    step->result =
        (step->change.middle > search->pivot_ratio) == (search->pivot_ratio > 0) ? "bad" : "good";
    return NULL;
}

static struct error *test_commit(struct search *search, const struct commit *commit)
{
    struct session *session = search->project->session;
    struct bisect_step step = {*commit, "skipped", {NAN, NAN, NAN}};
    SCOPED(checkout) struct checkout checkout = {0};
    TRY(checkout_open(&checkout, search->project, commit));
    TRY(session_excuse(session, measure(search, &checkout, &step), "skipped"));
    session_say(session, "%s is %s", commit->name, step.result);
    vector_push(&search->bisection->steps, step);
    if (!step.pairs)
        return NULL;
    if (!step.sure)
        quality_note(&session->quality,
                     "%s lies near the middle between good and bad, so the answer may be wrong, or "
                     "several commits may share the blame.",
                     commit->name);
    bool is_good = text_equals(step.result, "good");
    if (is_good)
        buffer_format(&search->excluded, " ^%s", commit->id);
    struct checkout *end = is_good ? &search->good : &search->bad;
    checkout_cleanup(end);
    *end = checkout;
    checkout = (struct checkout){0};
    return NULL;
}

static bool was_tested(const struct bisection *bisection, const char *id)
{
    VECTOR_EACH(step, &bisection->steps) {
        if (text_equals(step->commit.id, id))
            return true;
    }
    return false;
}

// git lists the commits that are still in question, the most telling first. With none left to
// test, they are the culprits.
static struct error *take_step(struct search *search)
{
    struct session *session = search->project->session;
    const char *output = "";
    TRY(git_run(session,
                session_format(session, "rev-list --bisect-all %s%s --", search->bad.commit.id,
                               buffer_text(&search->excluded)),
                &output));
    SCOPED(memory) char *copy = string_copy(output);
    SCOPED(vector) commit_vector open = {0};
    vector_push(&open, search->bad.commit);
    for (char *rest = copy, *line; (line = text_next_line(&rest));) {
        struct commit commit = {0};
        TRY(git_find(session, strsep(&line, " "), &commit));
        if (commit.id == search->bad.commit.id)
            continue;
        if (!was_tested(search->bisection, commit.id))
            return test_commit(search, &commit);
        vector_push(&open, commit);
    }
    VECTOR_EACH(commit, &open)
        vector_push(&search->bisection->culprits, *commit);
    return NULL;
}

struct error *bisection_run(struct bisection *bisection, struct project *project,
                            const struct commit *good, const struct commit *bad)
{
    struct session *session = project->session;
    if (good->id == bad->id ||
        error_discard(git_run(
            session, session_format(session, "merge-base --is-ancestor %s %s", good->id, bad->id),
            NULL)))
        return error_new("%s does not come before %s; name the good commit first", good->name,
                         bad->name);
    SCOPED(search) struct search search = {bisection, project};
    buffer_format(&search.excluded, " ^%s", good->id);
    TRY(checkout_open(&search.reference, project, good));
    TRY(checkout_build(&search.reference, project));
    TRY(checkout_open(&search.bad, project, bad));
    TRY(checkout_build(&search.bad, project));
    TRY(choose_target(&search));
    session_say(session, "following %s of %s", bisection->metric->name, bisection->job->name);
    while (!bisection->culprits.count)
        TRY(take_step(&search));

    VECTOR_EACH(job, &project->jobs) {
        if (job->series == bisection->job->series)
            vector_push(&bisection->jobs, *job);
    }
    const struct checkout *before = search.good.worktree ? &search.good : &search.reference;
    TRY(comparison_run(
        &bisection->comparison, session,
        &(struct comparison_plan){&bisection->jobs, {before->side, search.bad.side}}));
    if (!comparison_fails(&bisection->comparison, false))
        quality_note(&session->quality, "A direct comparison of %s with %s does not confirm it.",
                     search.bad.side.label, before->side.label);
    return NULL;
}

void bisection_write(const struct bisection *bisection, struct table_sink *sink)
{
    static const struct column culprit_columns[] = {
        {"commit", COLUMN_TEXT, COLUMN_KEY},
        {"commit_id", COLUMN_TEXT, COLUMN_DETAIL},
        {"benchmark", COLUMN_TEXT},
        {"metric", COLUMN_TEXT},
        {"untested", COLUMN_BOOL, COLUMN_SPARSE},
        {"subject", COLUMN_TEXT, COLUMN_LABEL},
        {0},
    };
    static const struct column step_columns[] = {
        {"commit", COLUMN_TEXT, COLUMN_KEY},
        {"commit_id", COLUMN_TEXT, COLUMN_DETAIL},
        {"result", COLUMN_TEXT},
        {"change_ratio", COLUMN_RATIO, COLUMN_SIGNED},
        {"low_ratio", COLUMN_RATIO, COLUMN_SIGNED},
        {"high_ratio", COLUMN_RATIO, COLUMN_SIGNED},
        {"runs", COLUMN_COUNT, COLUMN_SPARSE},
        {"sure", COLUMN_BOOL, COLUMN_DETAIL},
        {"subject", COLUMN_TEXT, COLUMN_LABEL},
        {0},
    };
    static const struct table culprits = {"culprits", "To blame", culprit_columns, TABLE_LISTING};
    static const struct table steps = {"steps", "Commits tested against the good end", step_columns,
                                       TABLE_LISTING};
    sink->begin(sink, &culprits);
    VECTOR_EACH(commit, &bisection->culprits)
        SINK_ROW(sink, cell_text(commit->name), cell_text(commit->id),
                 cell_text(bisection->job->name), cell_text(bisection->metric->name),
                 cell_bool(commit != bisection->culprits.items), cell_text(commit->subject));
    table_sink_end(sink);
    sink->begin(sink, &steps);
    VECTOR_EACH(step, &bisection->steps)
        SINK_ROW(sink, cell_text(step->commit.name), cell_text(step->commit.id),
                 cell_text(step->result), cell_real(step->change.middle),
                 cell_real(step->change.low), cell_real(step->change.high),
                 cell_number(step->pairs), cell_bool(step->sure), cell_text(step->commit.subject));
    table_sink_end(sink);
    comparison_write(&bisection->comparison, sink);
}

void bisection_cleanup(struct bisection *bisection)
{
    comparison_cleanup(&bisection->comparison);
    vector_free(&bisection->steps);
    vector_free(&bisection->culprits);
    vector_free(&bisection->jobs);
}
