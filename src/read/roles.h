// The part that a function plays in a program. Views that name a culprit pass over the runtime and
// the allocator, since those act for whoever calls them.
#pragma once

#include "model/table.h"

// A function with none of these is the program's own.
enum function_role {
    FUNCTION_OF_RUNTIME = 1 << 0,   // the kernel, the system's libraries, a language's own library
    FUNCTION_IS_GENERIC = 1 << 1,   // of a language's library, but compiled into the program
    FUNCTION_OF_ALLOCATOR = 1 << 2, // with the containers, which allocate for whoever uses them
    FUNCTION_OF_SONDE = 1 << 3,
};

typedef unsigned function_roles;

// `name` is demangled, and `module` has no folder. `unit` is the file that defines it, or "".
function_roles roles_of(enum step_kind kind, const char *name, const char *module,
                        const char *unit);
// Whether what is inlined from that file is the runtime's, whatever its name.
bool source_is_of_runtime(const char *path);
