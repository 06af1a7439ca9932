// Generated code that was linked into a file: V8's builtins. Like code that is generated as a
// program runs, they must find their own return addresses in the stack.
#pragma once

#include "capture/calls/code_file.h"
#include "model/call_wire.h"

// As linked; empty if the file has none.
struct code_stretch embedded_code_find(struct code_file *file);
