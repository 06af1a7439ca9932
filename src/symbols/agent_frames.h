// Keeps the frames of sonde's preloaded agents out of a target's stacks.
#pragma once

#include "symbols/image_set.h"
#include "unwind/walker.h"

// In no mapping. It stands for FRAME_NAME_SONDE.
#define AGENT_ADDRESS UINT64_MAX

bool image_is_agent(const struct image *image);
// An agent that only passes a call on is left out. One that is at work itself, or whose callee is
// `in_kernel`, leaves AGENT_ADDRESS, so that its time is not taken for the program's.
void agent_frames_drop(const address_space *space, struct walk_trace *trace, bool in_kernel);
