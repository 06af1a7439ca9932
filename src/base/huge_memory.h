// Memory for a table that is read at random. From 1 MiB up it is in huge pages where the kernel has
// them, which spares most misses of the TLB.
#pragma once

#include "base/memory.h"

NEVER_NULL void *huge_memory_zeroed(size_t size);
void huge_memory_free(void *block, size_t size);
// For a block from malloc(), best before it is touched.
void huge_memory_advise(void *block, size_t size);
