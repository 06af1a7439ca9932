// Copies scattered parts of a running process's memory, all in one system call. It learns which
// from the reads that it could not answer, and forgets those that are no longer made.
#pragma once

#include "base/buffer.h"
#include "runtimes/target_memory.h"

struct planned_block {
    uint64_t address;
    uint64_t used_in; // the number of a fetch
};

// All zeros is empty.
struct read_plan {
    VECTOR(struct planned_block) blocks; // by address; `bytes` has these, once for each copy
    u64_vector wanted;                   // the blocks that reads have missed
    struct buffer bytes;
    uint64_t fetch_count;
};

void read_plan_cleanup(struct read_plan *plan);

// Makes `copies` copies, one after another, of the blocks that are wanted, and of those that have
// been used since `kept_fetches` ago.
void read_plan_fetch(struct read_plan *plan, const struct target_memory *memory, size_t copies,
                     uint64_t kept_fetches);
// False if that was not fetched; it is then wanted.
bool read_plan_read(struct read_plan *plan, size_t copy, uint64_t address, void *data, size_t size);
