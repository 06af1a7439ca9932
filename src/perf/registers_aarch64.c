// perf numbers x0 to x30, sp and pc as DWARF does.
#include "perf/record.h"

uint64_t perf_unwind_register_mask(void)
{
    return ALL_REGISTERS;
}

int perf_register_to_dwarf(unsigned perf_number)
{
    return perf_number < REGISTER_COUNT ? (int)perf_number : -1;
}
