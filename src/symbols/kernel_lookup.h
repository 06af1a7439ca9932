// Asks the kernel for the names of single addresses, through a BPF program of nine instructions
// that is attached to nothing. Having it print all of /proc/kallsyms takes 75 ms, which is more
// than the rest of a short recording costs. This needs CAP_BPF, CAP_PERFMON and Linux 5.19.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct kernel_query {
    uint64_t address;
    char name[248];
};

// A descriptor for kernel_lookup(), or -1 if this way is not open.
int kernel_lookup_open(void);
// Fills in the name. False if there is no function at the address.
bool kernel_lookup(int program, struct kernel_query *query);
