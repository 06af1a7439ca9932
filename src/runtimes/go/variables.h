// Finds a slice among the runtime's variables by what it holds, since a stripped program has no
// symbol for it.
//
// Limits: the first 4 MiB of each kind of variable are searched. The linker sorts them by size, so
// only the program's own large arrays come later.
#pragma once

#include "runtimes/go/reader.h"

struct go_slice {
    uint64_t items;
    uint64_t count;
    uint64_t capacity;
};

// The run-time address of the first slice that `is_wanted`, or 0.
uint64_t go_find_slice(struct runtime *runtime,
                       bool (*is_wanted)(struct runtime *runtime, struct go_slice slice));
// Appends the first `limit` words of the slice at that address. Returns how many it has.
uint64_t go_read_slice(struct runtime *runtime, uint64_t address, size_t limit, u64_vector *words);
// Appends the name of the variable at a run-time address, or else the address.
void go_append_variable(struct runtime *runtime, uint64_t address, struct buffer *out);
