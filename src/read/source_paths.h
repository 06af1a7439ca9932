// What the path of a file says of the code in it.
#pragma once

#include "model/table.h"

// The kind of the language that the file's suffix names, or else STEP_USER.
enum step_kind source_path_kind(const char *path);
// Whether the suffix is that of C, C++, Rust or the like.
bool source_path_is_native(const char *path);
// Whether a package manager put it there. It may also be a module's path.
bool source_path_is_installed(const char *path);
// Whether it has no suffix and is in a bin folder, as the script that starts a Python package is.
bool source_path_is_command(const char *path);
// Whether it is a runtime's name for code that has no file, such as "<string>" or "node:fs".
bool source_path_is_stand_in(const char *path);
