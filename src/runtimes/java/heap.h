// How much of the Java heap is in use: objects that are alive, and those not yet collected.
#pragma once

#include "runtimes/java/jvm.h"

// 0 for a collector that does not say.
uint64_t java_heap_used_bytes(const struct jvm *jvm);
