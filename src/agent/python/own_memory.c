#include "agent/python/own_memory.h"

#include <errno.h>

#include "agent/readable.h"
#include "agent/syscalls.h"

#define PAGE_BYTES KIB(4)
enum {
    RECYCLED_BLOCKS = 128, // when all are in use; the others will serve the next moment
    KEPT_MOMENTS = 8, // fetching a block with the others costs about a tenth of fetching it alone
};

extern const char is_single_threaded __asm__("__libc_single_threaded")
    __attribute__((weak, visibility("default")));

// Where a filter forbids the call, it is enough to ask about each page, unless there is another
// thread to unmap it.
static bool copy(uint32_t tid, uint64_t address, void *data, size_t size)
{
    struct iovec to = {data, size};
    struct iovec from = {(void *)address, size};
    long copied = own_syscall(SYS_process_vm_readv, tid, &to, 1L, &from, 1L, 0L);
    if (copied >= 0 || errno == EFAULT)
        return copied == (long)size;
    struct readable range = {0};
    uint64_t last_word = (address + size - 1) & -sizeof(uint64_t);
    if (!&is_single_threaded || !is_single_threaded ||
        !readable_jump(&range, address & -sizeof(uint64_t)) || !readable_reach(&range, last_word))
        return false;
    own_memory_copy(data, memory_at(address), size);
    return true;
}

// The block's place in the index, or the empty one where it belongs.
static uint16_t *place_of(struct own_memory *memory, uint64_t block)
{
    size_t at = (block * UINT64_C(0x9e3779b97f4a7c15) >> 40) % OWN_INDEX_SIZE;
    while (memory->index[at] && (uintptr_t)memory->sources[memory->index[at] - 1].iov_base != block)
        at = (at + 1) % OWN_INDEX_SIZE;
    return &memory->index[at];
}

static void list_block(struct own_memory *memory, size_t number)
{
    *place_of(memory, (uintptr_t)memory->sources[number].iov_base) = (uint16_t)(number + 1);
}

static void keep_blocks(struct own_memory *memory, size_t count)
{
    static const uint16_t empty[OWN_INDEX_SIZE];
    own_memory_copy(memory->index, empty, sizeof empty);
    memory->count = count;
    for (size_t i = 0; i < count; i++)
        list_block(memory, i);
}

// The kernel pins each page of this call's remote side, but copies from the local side as it does
// for any call. So the scattered blocks are the local side, and are written to our own buffer.
void own_memory_refresh(struct own_memory *memory)
{
    size_t count = 0;
    for (size_t i = 0; i < memory->count; i++) {
        if (memory->idle_moments[i] >= KEPT_MOMENTS)
            continue;
        memory->sources[count] = memory->sources[i];
        memory->idle_moments[count++] = (uint8_t)(memory->idle_moments[i] + 1);
    }
    memory->tid = (uint32_t)own_syscall(SYS_gettid);
    struct iovec to = {memory->blocks, count * OWN_BLOCK_BYTES};
    long copied =
        count ? own_syscall(SYS_process_vm_writev, memory->tid, memory->sources, count, &to, 1L, 0L)
              : 0;
    keep_blocks(memory, copied < 0 ? 0 : (size_t)copied / OWN_BLOCK_BYTES);
}

// A walk down a deep stack of frames gets the rest of the page at once.
static bool fetch(struct own_memory *memory, uint64_t block)
{
    uint64_t start = block + OWN_BLOCK_BYTES == memory->last_missed ? block & -PAGE_BYTES : block;
    size_t count = (block - start) / OWN_BLOCK_BYTES + 1;
    if (memory->count + count > MAX_OWN_BLOCKS)
        keep_blocks(memory, MAX_OWN_BLOCKS - RECYCLED_BLOCKS);
    if (!copy(memory->tid, start, memory->blocks[memory->count], count * OWN_BLOCK_BYTES))
        return false;
    memory->last_missed = start;
    for (; start <= block; start += OWN_BLOCK_BYTES) {
        memory->sources[memory->count] = (struct iovec){(void *)start, OWN_BLOCK_BYTES};
        memory->idle_moments[memory->count] = KEPT_MOMENTS;
        list_block(memory, memory->count++);
    }
    return true;
}

static const uint8_t *find_byte(struct own_memory *memory, uint64_t address)
{
    uint64_t block = address & -(uint64_t)OWN_BLOCK_BYTES;
    size_t number = *place_of(memory, block);
    if (!number && (block < PAGE_BYTES || !fetch(memory, block)))
        return NULL;
    number = (number ?: memory->count) - 1;
    memory->idle_moments[number] = 0;
    return memory->blocks[number] + (address - block);
}

bool own_memory_read(struct own_memory *memory, uint64_t address, void *data, size_t size)
{
    if (memory == OWN_MEMORY_TRUSTED) {
        own_memory_copy(data, memory_at(address), size);
        return true;
    }
    if (!memory)
        return copy((uint32_t)own_syscall(SYS_gettid), address, data, size);
    for (size_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, OWN_BLOCK_BYTES - (address + done) % OWN_BLOCK_BYTES);
        const uint8_t *bytes = find_byte(memory, address + done);
        if (!bytes)
            return false;
        own_memory_copy((char *)data + done, bytes, part);
    }
    return true;
}

uint64_t own_memory_word(struct own_memory *memory, uint64_t address)
{
    uint64_t word;
    return own_memory_read(memory, address, &word, sizeof word) ? word : 0;
}
