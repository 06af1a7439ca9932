// Where a system call has its number and arguments.
#pragma once

#define HAS_LOCAL_TIMER 0

struct pt_regs {
    __u64 regs[31];
    __u64 pc;
    __u64 orig_x0;
    __s32 syscallno;
};

// A bit for each word of the real struct that a sample has: x0 to x30, sp and pc.
#define SAMPLED_REGISTER_WORDS 0x1ffffffffULL

#define SYSCALL_NUMBER(state) ((state)->syscallno)
#define SYSCALL_ARGUMENTS(state)                                                              \
    (state)->orig_x0, (state)->regs[1], (state)->regs[2], (state)->regs[3], (state)->regs[4], \
        (state)->regs[5]
#define SYSCALL_MARK(state) ((state)->regs[9] - (state)->pc)
#define SYSCALL_IS_COMPAT(task) ((task)->thread_info.flags & (1UL << 22))
