// One job, run on two sides in pairs until its verdicts are settled or its time is up.
#pragma once

#include "history/classes.h"
#include "history/runner.h"
#include "history/verdict.h"

struct outcome {
    real_vector sides[SIDES];
    struct judgement judgement;
};

struct trial {
    const struct job *job;
    VECTOR(struct outcome) outcomes; // by metric
    size_t pairs;
    uint64_t pair_ns; // what a pair takes, with its steps
    int failed_side;  // whose command the error of trial_run() is about
};

struct trial_plan {
    const struct side *sides;
    double alpha; // for each metric
    uint64_t deadline_ns;
    size_t least_pairs; // run whatever the deadline
    // If not NULL, the only question is on which side of `pivot_ratio` this metric's change lies.
    const struct metric *pivot_metric;
    double pivot_ratio;
};

// With no pairs, and every metric incomparable.
struct trial trial_begin(const struct job *job);
MUST_USE struct error *trial_run(struct trial *trial, struct session *session,
                                 const struct trial_plan *plan);
void trial_cleanup(struct trial *trial);

// What a change of that metric is held to.
struct criteria trial_criteria(const struct trial *trial, size_t metric, double alpha);
// Whether a metric that can fail a check has that verdict.
bool trial_has(const struct trial *trial, enum verdict verdict);
// New less old, in the metric's unit.
double outcome_change(const struct outcome *outcome);
