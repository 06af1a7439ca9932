#pragma once

#include <stdint.h>

// The kernel offers this clock source only while the counter is steady and the same on all CPUs.
#define CYCLES_CLOCK_SOURCE "tsc"

static inline uint64_t cycles_read(void)
{
    return __builtin_ia32_rdtsc();
}

static inline uint64_t cycles_read_in_order(void)
{
    __asm__ volatile("lfence" ::: "memory");
    return cycles_read();
}
