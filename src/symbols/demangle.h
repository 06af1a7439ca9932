// C++ and Rust names as their authors wrote them.
// Limits: a symbol of more than 16 KiB, or one that expands past 64 KiB, is left as it is.
#pragma once

#include <stdbool.h>

// A copy of `symbol` if it is not mangled. The caller frees the result.
char *demangle(const char *symbol, bool with_parameters);
