// The source of `record --kernel`.
#pragma once

struct kernel_settings {
    const char *parts; // of KERNEL_PARTS, with commas; "" for all; NULL if it was not asked for
};

// The bits are in the order of KERNEL_PARTS.
enum kernel_part {
    KERNEL_SCHED = 1,
    KERNEL_SYSCALLS = 2,
    KERNEL_IO = 4,
    KERNEL_IRQ = 8,
    KERNEL_PAGES = 16,
};

extern const struct source_type source_kernel;
// The scheduler's events for --wall. Where they cannot be had, it records nothing.
extern const struct source_type source_wakers;
