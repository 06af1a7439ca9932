#include "agent/cpu/sampler.h"

enum {
    ACTION_HAS_RESTORER = 0x04000000
};

_Static_assert(offsetof(siginfo_t, si_code) == 8 && offsetof(siginfo_t, si_value) == 24 &&
                   SI_TIMER == -2 && offsetof(struct sampled_thread, owner) == 0,
               "signal_entry relies on these");

// A timer's signal says which thread it is for. A clock's has a positive code, and does not.
// Unwinders know the way back from a signal by the very bytes of signal_return.
__asm__(".text\n"
        ".globl signal_entry\n"
        ".hidden signal_entry\n"
        ".type signal_entry, @function\n"
        "signal_entry:\n"
        ".cfi_startproc\n"
        "endbr64\n"
        "cmpl $0, 8(%rsi)\n"
        "jle 2f\n"
        "mov this_thread@gottpoff(%rip), %rax\n"
        "mov %fs:(%rax), %rdi\n"
        "test %rdi, %rdi\n"
        "jnz 3f\n"
        "ret\n"
        "2: cmpl $-2, 8(%rsi)\n"
        "jne signal_pass_on\n"
        "mov 24(%rsi), %rdi\n"
        "3: mov %fs:0, %rax\n"
        "cmp %rax, (%rdi)\n"
        "jne 1f\n"
        "mov %rsp, %rbx\n"
        ".cfi_def_cfa_register rbx\n"
        "mov %rdi, %rsp\n"
        "mov %rdx, %rsi\n"
        "call take_sample\n"
        "mov %rbx, %rsp\n"
        ".cfi_def_cfa_register rsp\n"
        "1: ret\n"
        ".cfi_endproc\n"
        ".size signal_entry, .-signal_entry\n"
        "nop\n"
        ".globl signal_return\n"
        ".hidden signal_return\n"
        "signal_return:\n"
        "mov $15, %rax\n"
        "syscall\n");

void signal_return(void);

// Frames are larger with AMX, but the kernel allows that only if every signal stack has room.
const size_t signal_stack_enough_bytes = KIB(4);

void signal_set_restorer(struct kernel_action *action)
{
    action->flags |= ACTION_HAS_RESTORER;
    action->restorer = signal_return;
}

void signal_read_registers(const ucontext_t *context, uint64_t *values)
{
    static const uint8_t places[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                     REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                     REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        values[i] = (uint64_t)context->uc_mcontext.gregs[places[i]];
}
