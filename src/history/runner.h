// One run of a job, with the steps around it.
#pragma once

#include "history/benchmark.h"
#include "history/session.h"

// One of the things that are compared.
struct side {
    const char *label;
    const char *directory; // NULL for the current one
    const char *command;   // if not NULL, takes the place of the job's
};

// Sets a value for each of the benchmark's metrics; NaN for a counter that did not run. `cpu` is
// where to run, if the benchmark is pinned.
MUST_USE struct error *runner_measure(struct session *session, const struct job *job,
                                      const struct side *side, unsigned cpu, double *values);
// Records the command, or the server, into a new scratch file. `*repeats` asks for several runs in
// the one recording, and is set to how many there were.
MUST_USE struct error *runner_record(struct session *session, const struct job *job,
                                     const struct side *side, const char *source, uint64_t *repeats,
                                     const char **path);
// The CPU that the scheduler has put this process on, which is as good a guess at a free one as
// any.
unsigned runner_choose_cpu(void);
