// Two sides on a set of jobs: verdicts, suspects and complexity classes. This is the heart of
// `compare`, `check` and `bisect`.
#pragma once

#include "history/suspects.h"

// All zeros is empty.
struct comparison {
    VECTOR(struct trial) trials;
    suspect_vector suspects;
    class_rows classes;
};

struct comparison_plan {
    const job_vector *jobs; // those of one benchmark, and of one series, are together
    struct side sides[SIDES];
    bool old_may_fail; // which makes the job incomparable
    bool no_suspects;
};

MUST_USE struct error *comparison_run(struct comparison *comparison, struct session *session,
                                      const struct comparison_plan *plan);
void comparison_cleanup(struct comparison *comparison);

// The error rate of one metric of one of these jobs.
double comparison_alpha(const job_vector *jobs);
// The end of the run of trials that are of the same series as that one.
size_t comparison_series_end(const struct comparison *comparison, size_t first);
// Adds the class of each series as a whole, from the trials.
void comparison_classify(struct comparison *comparison, struct session *session);
// Whether it should fail a check.
bool comparison_fails(const struct comparison *comparison, bool strict);
// Its three tables, into an open sink.
void comparison_write(const struct comparison *comparison, struct table_sink *sink);
