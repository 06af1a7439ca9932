// The dotted name of a module, from the name of its file. That is known even when the process has
// gone, and gives a script a better name than "__main__".
#pragma once

// `root` is where the process's "/" is for us, or NULL. The caller frees the result.
char *python_module_name(const char *file, const char *root);
