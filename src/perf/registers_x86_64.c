#include <asm/perf_regs.h>

#include "perf/record.h"

uint64_t perf_unwind_register_mask(void)
{
    uint64_t mask = 0;
    for (unsigned number = 0; number < PERF_REG_X86_64_MAX; number++) {
        if (perf_register_to_dwarf(number) >= 0)
            mask |= BIT(number);
    }
    return mask;
}

int perf_register_to_dwarf(unsigned perf_number)
{
    static const int first[] = {
        [PERF_REG_X86_AX] = REGISTER_RAX, [PERF_REG_X86_BX] = REGISTER_RBX,
        [PERF_REG_X86_CX] = REGISTER_RCX, [PERF_REG_X86_DX] = REGISTER_RDX,
        [PERF_REG_X86_SI] = REGISTER_RSI, [PERF_REG_X86_DI] = REGISTER_RDI,
        [PERF_REG_X86_BP] = REGISTER_FP,  [PERF_REG_X86_SP] = REGISTER_SP,
        [PERF_REG_X86_IP] = REGISTER_PC,
    };
    if (perf_number < COUNT_OF(first))
        return first[perf_number];
    if (perf_number >= PERF_REG_X86_R8 && perf_number <= PERF_REG_X86_R15)
        return REGISTER_R8 + (int)(perf_number - PERF_REG_X86_R8);
    return -1;
}
