// The CPU's cycle counter, which is read in half the time of clock_gettime().
//
// cycles_read() may run a little before or after the instructions around it.
// cycles_read_in_order() waits for those before it.
#pragma once

#if defined(__x86_64__)
#include "base/cycles_x86_64.h"
#elif defined(__aarch64__)
#include "base/cycles_aarch64.h"
#else
#error "sonde knows no cycle counter on this CPU"
#endif
