// What a place in compiled code stands for. The JVM lists the places at which it may have to
// rebuild the interpreter's frames: calls and safepoints. Each has a scope, which is a method, an
// index into its bytecodes, and the scope that it was inlined into.
//
// Other code is given the scope of the first place that it leads to, which in a loop is the loop's
// own. So the outermost method is exact, and the inlined ones and the line are those of the next
// call or safepoint. A loop with neither gets only the scopes that the places before and after it
// share. With -XX:+DebugNonSafepoints the JVM lists many more places.
//
// Limits: MAX_FRAME_LOCATIONS scopes for a place, and 1,024 instructions on the way to one.
#pragma once

#include "runtimes/java/jvm.h"

// Whether the JVM lists that very address.
bool scopes_have_place(const struct jvm *jvm, const struct blob *blob, uint64_t pc);

// The frames at an instruction or a return address. 0 if they cannot be known.
frame_token scopes_token(struct jvm *jvm, struct blob *blob, uint64_t pc);
