// What a blocked thread of a JVM waits for, and who holds that. The system call says little: every
// wait is on a futex of the thread's own, and one for a monitor has a timeout although it never
// gives up. So this asks what jstack asks: the monitor that the thread is entering or waiting on,
// and the object for which it is parked. It also finds who is initialising a class.
//
// A lock that a virtual thread holds has a known holder only while that thread has a carrier.
#pragma once

#include "runtimes/java/jvm.h"

// Call it with each stack of a blocked thread. It tells the JVM's own threads from a library's.
void java_note_blocked_stack(struct jvm *jvm, const struct walk_trace *trace);
// See `explain_wait` in struct runtime_type.
bool java_explain_wait(struct jvm *jvm, const uint64_t *call, struct runtime_wait *wait);
