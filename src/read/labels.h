// Gives functions the shortest labels that tell them apart: the name, then its parameters, then its
// file, as in "run (app.py)". A module has a column of its own, so it is in a label only where that
// column is dropped, as in "run (app.jobs)".
#pragma once

#include "read/functions.h"

struct label_set {
    struct function *functions;
    size_t count;
    struct string_pool *strings; // that keep the labels
};

void labels_assign(struct label_set set, bool with_modules);
// A function gets the same label in both, also if its file or its first line has moved.
void labels_assign_pair(struct label_set old, struct label_set new);
// Whether the text names the function together with its file or its module.
bool label_could_be(const struct function *function, const char *text);
