#pragma once

#include <stdint.h>

#define CYCLES_CLOCK_SOURCE "arch_sys_counter"

static inline uint64_t cycles_read(void)
{
    uint64_t cycles;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(cycles));
    return cycles;
}

static inline uint64_t cycles_read_in_order(void)
{
    __asm__ volatile("isb" ::: "memory");
    return cycles_read();
}
