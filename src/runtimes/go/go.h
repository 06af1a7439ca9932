// Reads Go programs from outside: any build from 1.18 to 1.26, with or without symbols.
//
// - Frames are native ones, which the symbolizer names from the program's own table (table.h).
// - That table also takes a walk from frame to frame (step.c). The runtime and C code run on the
//   thread's own stack, where the goroutine's frames are not in the copy (outer_frames.c).
// - Goroutines that wait are found in the runtime's list (waits.c).
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime_type runtime_go;
