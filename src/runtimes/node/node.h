// The reader of Node, which is to say of V8. frames.h steps through its stacks, sites.h and code.h
// name the frames, and layout.h has what differs between versions.
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime_type runtime_node;

#define NODE_PERF_MAP_REMEDY \
    "Have node write a perf map: --perf-basic-prof --interpreted-frames-native-stack."
