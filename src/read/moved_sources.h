// Matches the units of two recordings' functions, so that their labels can be the same although the
// sources have moved. A unit is a file, and the function's first line if that tells it from others.
//
// - Two checkouts differ in how their paths start. That start is learnt from the functions that
// have
//   no namesakes, and dropped.
// - An edit moves first lines. Namesakes of one file keep their order, so they are matched by that
// if
//   both sides have as many. If that is in doubt they lose their lines, and count as one function.
#pragma once

#include "read/labels.h"

// All zeros is empty.
struct moved_sources {
    const char **units[2]; // by side and function
    struct string_pool strings;
};

// `sides` are the old and the new. The result borrows from them.
void moved_sources_match(struct moved_sources *moved, const struct label_set sides[2]);
void moved_sources_cleanup(struct moved_sources *moved);

// The length of the unit without its first line.
size_t unit_file_length(const char *unit);
