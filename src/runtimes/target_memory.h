// The memory of a process that runs on, or a fuzzer's stand-in for it. Nothing in it can be
// trusted.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/macros.h"

struct target_memory {
    // Returns how many bytes could be read.
    size_t (*read)(const struct target_memory *memory, uint64_t address, void *data, size_t size);
    pid_t pid;
    pid_t tid; // serves once the process's first thread has ended
    void *context;
};

struct target_memory target_memory_of(pid_t pid, pid_t tid);

static inline bool target_read(const struct target_memory *memory, uint64_t address, void *data,
                               size_t size)
{
    return memory->read(memory, address, data, size) == size;
}

// Reads ranges of the target's addresses one after another, as nearly at one instant as can be.
// Returns how many bytes came before the first that could not be read.
size_t target_read_ranges(const struct target_memory *memory, const struct iovec *ranges,
                          size_t count, void *data);

// An unsigned number of 1 to 8 bytes; 0 if it cannot be read.
uint64_t target_number(const struct target_memory *memory, uint64_t address, size_t size);

static inline uint64_t target_word(const struct target_memory *memory, uint64_t address)
{
    return target_number(memory, address, sizeof(uint64_t));
}
