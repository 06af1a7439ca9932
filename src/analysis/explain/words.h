// Says a cause in words.
#pragma once

#include "analysis/explain/breakdown.h"

// The threads of a sorted ranking, which is not empty, that have its heaviest name. Their time is
// added up, so it must not be shown under one id.
struct namesakes {
    const struct thread *first;
    const struct ranked *first_row;
    size_t count;
    bool are_processes; // no two are of one process
    uint64_t total_ns;
    uint64_t first_ns;
};

struct namesakes namesakes_of(const struct splitter *splitter, const struct ranking *threads);
// "sleep (123)", or "sleep (10 processes)".
void namesakes_tell(struct buffer *out, const struct catalog *catalog,
                    const struct namesakes *threads);

struct telling {
    const char *function; // NULL if it is not known
    const char *language; // of that
    struct buffer detail;
    struct buffer phrase;       // "blocked in look_up on a mutex, until ..."
    const struct thread *other; // the one that was most in the way, or NULL
    bool other_is_one;          // and does not stand for several of its name
    const char *other_function; // NULL if it is not known
    const char *other_language;
    stack_id stack; // the cause's own, or with none, the other thread's
};

struct telling cause_tell(const struct splitter *splitter, const struct cause *cause);
void telling_cleanup(struct telling *telling);

const char *cause_kind_name(enum cause_kind kind);
// "worker (1234)"
void thread_tell(struct buffer *out, const struct catalog *catalog, const struct thread *thread);
