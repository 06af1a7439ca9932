// Reads machine code: from the file for a module, from the live process for generated code.
#pragma once

#include <sys/types.h>

#include "unwind/walker.h"

enum {
    CODE_WINDOW_BYTES = 1024
};

// Modules must be those of unwind tables.
struct code_reader {
    const struct code_range *code;
    pid_t tid;
    uint64_t window_address;
    size_t window_size;
    uint8_t window[CODE_WINDOW_BYTES];
};

// Up to `size` bytes at a run-time address, fewer where the code ends. Valid until the next read.
struct cursor code_read(struct code_reader *reader, uint64_t address, size_t size);
