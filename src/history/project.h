// A git repository with a sonde.yml: its jobs, its store, and its commits built and ready to run.
#pragma once

#include "history/config.h"
#include "history/git.h"
#include "history/store.h"
#include "history/trial.h"

struct project {
    struct session *session;
    const char *prefix;    // of the root within the repository
    const char *machine;   // see project_open()
    const char *store_url; // the caller may set it; else project_open_store() looks for one
    struct config config;
    job_vector jobs;
    struct history_store *store; // NULL until project_open_store()
};

// Sets the session's root: the nearest folder with a sonde.yml, or else the top of the repository.
// Without a `machine` or $SONDE_MACHINE, the name comes from the hardware, since CI runners have a
// new host name each time.
MUST_USE struct error *project_open(struct project *project, struct session *session,
                                    const char *machine);
void project_cleanup(struct project *project);
MUST_USE struct error *project_read_config(struct project *project);
// Generates the workloads of the benchmarks that match any of `patterns`, or with none, of all.
MUST_USE struct error *project_make_jobs(struct project *project, const text_vector *patterns);
MUST_USE struct error *project_open_store(struct project *project);

// All zeros is none.
struct checkout {
    struct session *session;
    const char *worktree; // NULL for the user's own tree
    struct commit commit;
    struct side side;
    struct origin origin;
};

// With a NULL commit, the user's tree as it stands.
MUST_USE struct error *checkout_open(struct checkout *checkout, struct project *project,
                                     const struct commit *commit);
MUST_USE struct error *checkout_build(const struct checkout *checkout,
                                      const struct project *project);
void checkout_cleanup(struct checkout *checkout);

// Stores what one side of the trials measured.
MUST_USE struct error *project_keep_trials(struct project *project, const struct trial *trials,
                                           size_t count, int side, struct origin origin);
// Stores a recording, and sets its id and size.
MUST_USE struct error *project_keep_recording(struct project *project, const char *path,
                                              struct stored_recording *recording);
