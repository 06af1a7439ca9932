// Keeps the blocks of a target's memory that were read a moment ago. The fields of a struct then
// cost one system call, and come from one instant.
#pragma once

#include "runtimes/target_memory.h"

// All zeros is empty. It must not be moved once it has been cleared.
struct memory_cache {
    struct target_memory memory; // reads through the cache
    const struct target_memory *source;
    struct cached_block *blocks;
    uint64_t era; // blocks from another are of no use
};

// Forgets everything, and returns `memory`, which reads from `source` from now on.
const struct target_memory *memory_cache_clear(struct memory_cache *cache,
                                               const struct target_memory *source);
void memory_cache_cleanup(struct memory_cache *cache);
