// Errors that guess what was meant.
#pragma once

#include "base/error.h"
#include "base/vector.h"

// Of their first 32 letters.
size_t edit_distance(const char *left, const char *right);
// "unknown <what> '<word>'", with the nearest of `known` or else all of them.
NEVER_NULL struct error *unknown_word_error(const char *what, const char *word,
                                            const text_vector *known);
