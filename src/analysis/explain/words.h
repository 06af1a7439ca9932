// Says a cause in words.
#pragma once

#include "analysis/explain/breakdown.h"

struct telling {
    const char *function; // NULL if it is not known
    struct buffer detail;
    struct buffer phrase;       // "blocked in look_up on a mutex, until ..."
    const struct thread *other; // the one that was most in the way, or NULL
    const char *other_function; // NULL if it is not known
    stack_id stack;             // the cause's own, or with none, the other thread's
};

struct telling cause_tell(const struct splitter *splitter, const struct cause *cause);
void telling_cleanup(struct telling *telling);

const char *cause_kind_name(enum cause_kind kind);
// "worker (1234)"
void thread_tell(struct buffer *out, const struct catalog *catalog, const struct thread *thread);
