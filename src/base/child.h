// Starting other programs.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

struct account {
    uid_t uid;
    gid_t gid;
    char *name; // NULL for a uid with no entry in the user database
    char *home;
};

// By name or by number.
MUST_USE struct error *account_find(const char *user, struct account *account);
// If this is root by way of sudo, finds who ran it.
bool account_of_sudo_caller(struct account *account);
void account_cleanup(struct account *account);

// A forked process that waits to run its command, so that capture can be set up on it first.
struct child {
    pid_t pid;
    int channel; // the release goes out on it, and a failure to exec comes back
};

// Call this before changing signals or limits and before starting threads: the command inherits
// what the caller has now. `account` may be NULL. The child exits if its parent does first.
MUST_USE struct error *child_fork(char *const *command, const struct account *account,
                                  struct child *child);
// Returns once the command runs. If it cannot, the child is reaped, and the error's code is the
// errno of the exec, or 0 for any other cause.
// Each "NAME=value" of `environment` goes in front of the value that it inherits, before a colon.
MUST_USE struct error *child_release(struct child *child, const char *program,
                                     const text_vector *environment);
// Ends a child that was not released; does nothing for one that was.
void child_cleanup(struct child *child);

// The file that execvp() would run, or NULL. The caller frees it.
char *program_find(const char *name);

// A wait status as a shell reports it.
int child_exit_code(int wait_status);
// Runs a command and collects at most `limit` bytes of its standard output. It must exit with 0.
MUST_USE struct error *child_output(const char *const *command, size_t limit,
                                    struct buffer *output);
