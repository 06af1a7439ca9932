#include "agent/probe/pmu.h"

// The kernel lets a thread read its own counters only under a sysctl that is off by default.
bool pmu_read(uint32_t index, uint64_t *value)
{
    *value = 0;
    return false;
}
