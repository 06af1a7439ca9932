// Leak suppressions in LeakSanitizer's format: a line "leak:PATTERN" for each, and "#" before a
// comment. A pattern is looked for anywhere in the name of a function, source file or module. In
// it,
// "*" stands for anything, a leading "^" for the start and a "$" for the end.
//
// Limits: 1 MiB a file; 10,000 patterns.
#pragma once

#include "base/error.h"
#include "base/vector.h"

struct suppression {
    char *pattern;
    double bytes; // that it has hidden
    double blocks;
};

// All zeros is empty.
struct suppressions {
    VECTOR(struct suppression) rules;
};

MUST_USE struct error *suppressions_read(struct suppressions *suppressions, const char *path);
// Cuts up `text`.
MUST_USE struct error *suppressions_parse(struct suppressions *suppressions, char *text);
void suppressions_cleanup(struct suppressions *suppressions);

bool suppression_matches(const char *pattern, const char *name);
