// Patterns that choose functions or static probes: "GLOB" or "LIB:GLOB".
#pragma once

#include "base/error.h"
#include "base/vector.h"

enum {
    NEAR_NAME_COUNT = 3
};

struct pattern {
    const char *text; // as it was given
    char *library;    // NULL for any
    char *glob;
    uint64_t number; // what followed "="
    bool matched;
    struct {
        char *name;
        size_t distance;
    } near[NEAR_NAME_COUNT]; // nearest first
};

typedef VECTOR(struct pattern) pattern_list;

// The texts must outlive the list.
void pattern_list_add(pattern_list *patterns, const text_vector *texts);
// Each is "PATTERN=N", or with `bare_allowed`, "N" for everything. N is from 1 to `most`.
MUST_USE struct error *pattern_list_add_numbered(pattern_list *patterns, const text_vector *texts,
                                                 bool bare_allowed, uint64_t most);
void pattern_list_cleanup(pattern_list *patterns);

// By its path, its name, or its name without ".so" and what follows.
bool pattern_matches_file(const struct pattern *pattern, const char *path);
// Remembers `name` if it is among the nearest so far.
void pattern_consider(struct pattern *pattern, const char *name);
// "no <what> matches ...", with the near names.
NEVER_NULL struct error *pattern_unmatched_error(const struct pattern *pattern, const char *what);
