// Knows the code of languages whose runtimes read return addresses, to collect garbage or to throw.
#pragma once

#include "capture/calls/code_file.h"
#include "model/call_wire.h"

// Why none of the file's functions may be traced, or NULL.
const char *runtime_refusal(const struct code_file *file);
// Generated code that was linked into the file, as V8's builtins are. It must find its own return
// addresses under the functions that it calls. As linked; empty if there is none.
struct code_stretch runtime_embedded_code(struct code_file *file);
