// `sonde bisect`: the commit that brought a regression. git's own bisection state is not used.
#pragma once

#include "history/comparison.h"
#include "history/project.h"

struct bisect_step {
    struct commit commit;
    const char *result;     // "good", "bad" or "skipped"
    struct interval change; // from the good end
    size_t pairs;
    bool sure;
};

// All zeros is empty.
struct bisection {
    const struct job *job; // what was followed
    const struct metric *metric;
    VECTOR(struct bisect_step) steps;
    commit_vector culprits; // the first bad commit; with it, those that could not be tested
    job_vector jobs;
    struct comparison comparison; // of the culprit with the last good commit
};

MUST_USE struct error *bisection_run(struct bisection *bisection, struct project *project,
                                     const struct commit *good, const struct commit *bad);
void bisection_write(const struct bisection *bisection, struct table_sink *sink);
void bisection_cleanup(struct bisection *bisection);
