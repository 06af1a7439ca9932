// Asking the `git` program about the repository at the session's root. Strings last as long as the
// session.
#pragma once

#include "history/session.h"

struct commit {
    const char *id;
    const char *name; // the id, shortened
    const char *subject;
    uint64_t unix_ns;
};

typedef VECTOR(struct commit) commit_vector;

// `arguments` are shell words. `output`, which may be NULL, loses its last newline.
MUST_USE struct error *git_run(struct session *session, const char *arguments, const char **output);
MUST_USE struct error *git_find(struct session *session, const char *revision,
                                struct commit *commit);
// Appends the first-parent history of a revision or of a range A..B, oldest first.
MUST_USE struct error *git_list(struct session *session, const char *range, commit_vector *commits);
// Whether tracked files differ from HEAD.
MUST_USE struct error *git_is_dirty(struct session *session, bool *dirty);
// Where HEAD left `branch`, or with NULL the main branch. If that is what the working tree holds,
// its parent.
MUST_USE struct error *git_find_base(struct session *session, const char *branch,
                                     struct commit *base);

// In the scratch folder. Hooks do not run.
MUST_USE struct error *git_add_worktree(struct session *session, const struct commit *commit,
                                        const char **path);
void git_remove_worktree(struct session *session, const char *path);
// Makes git forget the worktrees of a sonde that was killed.
void git_forget_lost_worktrees(struct session *session);
