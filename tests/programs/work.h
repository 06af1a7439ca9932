// Burning a known amount of CPU time, in the function that asks for it.
#pragma once

#include <time.h>

// Keeps a function a function, and its calls calls.
#define SEPARATE __attribute__((noinline))
#define AFTER_CALL() __asm__ volatile("" ::: "memory")

static SEPARATE long cpu_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#define SPIN(rounds)                                \
    for (long round = 0; round < (rounds); round++) \
    __asm__ volatile("")

#define BURN(milliseconds)                                                                      \
    for (long until = cpu_microseconds() + 1000L * (milliseconds); cpu_microseconds() < until;) \
    SPIN(300000)
