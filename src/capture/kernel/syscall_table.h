// This CPU's system calls, by number.
#pragma once

#include "capture/kernel/records.h"

// NULL if it is not known.
const char *syscall_table_name(uint32_t number);
// Fills SYSCALL_LIMIT of them.
void syscall_table_shapes(struct syscall_shape *shapes);
