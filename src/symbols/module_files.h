// Finds on this machine the file of a module that may have run on another.
// Limits: of each folder that is given, 4 levels and 20,000 entries are looked through.
#pragma once

#include "symbols/debug_file.h"

// Looks in the search's folders (under the whole path, as in a symfs, by build id, and by name at
// any depth), at the path itself, in perf's cache, and among the files pulled from other machines.
// Of the files that have the identity and the code, one with symbols is preferred. The result has
// `path` as its path. NULL if there is none.
//
// With an empty identity nothing can be checked: only a folder's copy under the whole path is
// taken, and with a note.
struct binary *module_file_find(const char *path, const char *identity,
                                struct debug_search *search);
