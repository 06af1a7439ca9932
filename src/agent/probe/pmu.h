// Reading a hardware counter's register.
#pragma once

#include "base/macros.h"

// Only where the kernel has said that the process may. False on a CPU where sonde cannot.
bool pmu_read(uint32_t index, uint64_t *value);
