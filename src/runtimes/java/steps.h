// Goes from a frame in the JVM's generated code to its caller. No frame pointers are needed:
//
// - A compiled method's frame has one size, except in its prologue and epilogue.
// - An interpreted frame has a frame pointer, which compiled code saves like any other register.
// - A stub may have either kind of frame, or none.
//
// At a call that the JVM lists, the step is certain. Anywhere else it is a guess, which stands only
// if it comes to a return address from which the next step comes to another.
//
// Limit: a guess looks at most 1 KiB up the stack.
#pragma once

#include "runtimes/java/jvm.h"

// See `step` in struct runtime_type. A frame whose method is in doubt keeps its address.
enum step_result java_step(struct jvm *jvm, const struct stack_memory *copy,
                           struct frame_state *frame);
