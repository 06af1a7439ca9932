#include "agent/probe/pmu.h"

bool pmu_read(uint32_t index, uint64_t *value)
{
    *value = __builtin_ia32_rdpmc((int)index);
    return true;
}
