// Reads the program's memory from inside it, at addresses that may be nonsense or that another
// thread may unmap at any moment. The kernel does the copying, so nothing faults.
//
// A system call for each field would cost too much. So memory is read in blocks, and the blocks
// that recent moments needed are all fetched again by one call. These functions may change errno.
#pragma once

#include <sys/uio.h>

#include "base/macros.h"

enum {
    OWN_BLOCK_BYTES = 256,
    MAX_OWN_BLOCKS = 896,
    OWN_INDEX_SIZE = 2048,
};

// All zeros is empty. One thread at a time.
struct own_memory {
    _Alignas(64) uint8_t blocks[MAX_OWN_BLOCKS][OWN_BLOCK_BYTES];
    struct iovec sources[MAX_OWN_BLOCKS];
    uint8_t idle_moments[MAX_OWN_BLOCKS];
    uint16_t index[OWN_INDEX_SIZE]; // by a hash of the address: one more than the block's number
    size_t count;
    uint64_t last_missed;
    uint32_t tid;
};

// In place of one of those, for a caller that knows what it reads to be there.
#define OWN_MEMORY_TRUSTED ((struct own_memory *)_Alignof(struct own_memory))

// In place of memcpy(), which a sanitizer in the program may have taken over, and then is not safe
// in a signal handler that has interrupted the sanitizer.
static inline void own_memory_copy(void *to, const void *from, size_t size)
{
    typedef uint64_t any_word __attribute__((aligned(1), may_alias));
    size_t done = 0;
    for (; done + sizeof(any_word) <= size; done += sizeof(any_word))
        *(any_word *)((char *)to + done) = *(const volatile any_word *)((const char *)from + done);
    for (; done < size; done++)
        ((char *)to)[done] = ((const volatile char *)from)[done];
}

// Starts a moment: nothing that was read before it is believed.
void own_memory_refresh(struct own_memory *memory);
// With a `memory` of NULL, it makes a system call or two each time.
bool own_memory_read(struct own_memory *memory, uint64_t address, void *data, size_t size);
// 0 if it cannot be read.
uint64_t own_memory_word(struct own_memory *memory, uint64_t address);
