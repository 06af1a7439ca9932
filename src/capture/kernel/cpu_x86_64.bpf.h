// Where a system call has its number and arguments.
#pragma once

// The CPU's own timer has tracepoints instead of an interrupt handler.
#define HAS_LOCAL_TIMER 1

struct pt_regs {
    unsigned long di, si, dx, r10, r8, r9, r15, ip, orig_ax;
};

// A bit for each word of the real struct that a sample has: r15 to di, ip and sp.
#define SAMPLED_REGISTER_WORDS 0x97fffULL

#define SYSCALL_NUMBER(regs) ((regs)->orig_ax)
#define SYSCALL_ARGUMENTS(regs) \
    (regs)->di, (regs)->si, (regs)->dx, (regs)->r10, (regs)->r8, (regs)->r9
#define SYSCALL_MARK(regs) ((regs)->r15 - (regs)->ip)
#define SYSCALL_IS_COMPAT(task) ((task)->thread_info.status & 2)
