#include "agent/cpu/sampler.h"
#include "unwind/frame_state.h"

_Static_assert(offsetof(siginfo_t, si_code) == 8 && offsetof(siginfo_t, si_value) == 24 &&
                   SI_TIMER == -2 && offsetof(struct sampled_thread, owner) == 0,
               "signal_entry relies on these");

// A timer's signal says which thread it is for. A clock's has a positive code, and does not.
__asm__(".text\n"
        ".balign 4\n"
        ".globl signal_entry\n"
        ".hidden signal_entry\n"
        ".type signal_entry, %function\n"
        "signal_entry:\n"
        ".cfi_startproc\n"
        "hint #34\n" // bti c
        "ldr w9, [x1, 8]\n"
        "cmp w9, 0\n"
        "b.le 2f\n"
        "adrp x0, :gottprel:this_thread\n"
        "ldr x0, [x0, #:gottprel_lo12:this_thread]\n"
        "mrs x9, tpidr_el0\n"
        "ldr x0, [x9, x0]\n"
        "cbnz x0, 3f\n"
        "ret\n"
        "2: cmn w9, 2\n"
        "b.ne signal_pass_on\n"
        "ldr x0, [x1, 24]\n"
        "3: mrs x9, tpidr_el0\n"
        "ldr x10, [x0]\n"
        "cmp x9, x10\n"
        "b.ne 1f\n"
        "mov x19, sp\n"
        "mov x20, x30\n"
        ".cfi_def_cfa_register x19\n"
        ".cfi_register x30, x20\n"
        "mov sp, x0\n"
        "mov x1, x2\n"
        "bl take_sample\n"
        "mov sp, x19\n"
        "mov x30, x20\n"
        ".cfi_def_cfa_register sp\n"
        ".cfi_restore x30\n"
        "1: ret\n"
        ".cfi_endproc\n"
        ".size signal_entry, .-signal_entry\n");

const size_t signal_stack_enough_bytes = KIB(16);

// The kernel has its own, in the vDSO.
void signal_set_restorer(struct kernel_action *action)
{
}

void signal_read_registers(const ucontext_t *context, uint64_t *values)
{
    for (size_t i = 0; i <= REGISTER_LINK; i++)
        values[i] = context->uc_mcontext.regs[i];
    values[REGISTER_SP] = context->uc_mcontext.sp;
    values[REGISTER_PC] = context->uc_mcontext.pc;
}
