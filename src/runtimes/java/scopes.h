// What a place in compiled code stands for. The JVM lists the places at which it may have to
// rebuild the interpreter's frames: calls and safepoints. Each has a scope, which is a method, an
// index into its bytecodes, and the scope that it was inlined into.
//
// Code between two places is given the scope of the later one, as the JVM's own profilers do. So
// the outermost method is exact, and the inlined ones and the line are those of the next call or
// safepoint. With -XX:+DebugNonSafepoints the JVM lists many more places.
//
// Limit: MAX_FRAME_LOCATIONS scopes for a place.
#pragma once

#include "runtimes/java/jvm.h"

// Whether the JVM lists that very address.
bool scopes_have_place(const struct jvm *jvm, const struct blob *blob, uint64_t pc);

// The frames at an address as frame_state_address() gives it. 0 if they cannot be known.
frame_token scopes_token(struct jvm *jvm, struct blob *blob, uint64_t address);
