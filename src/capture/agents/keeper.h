// Marks segments as having a live recorder, in a way that ends when the recorder does.
//
// The mark is a robust futex (the kernel's Documentation/locking/robust-futex-ABI.rst), held by a
// thread that does nothing else. The kernel clears it when that thread dies, so an agent learns of
// a killed recorder at once, with no system call. libc's robust mutexes would keep their list in
// the shared memory, where the target could bend it. The kernel clears at most 2,048; further
// agents find out when their patience ends.
#pragma once

#include "capture/agents/segment.h"

struct keeper;

MUST_USE struct error *keeper_create(struct keeper **result);
// Every segment must have been released.
void keeper_destroy(struct keeper *keeper);

// Fails if another recorder has the segment. The agent stays off.
MUST_USE struct error *keeper_claim(struct keeper *keeper, struct agent_segment *segment);
void keeper_switch(const struct keeper *keeper, struct agent_segment *segment, bool on);
void keeper_release(struct keeper *keeper, struct agent_segment *segment);
