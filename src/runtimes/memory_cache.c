#include "runtimes/memory_cache.h"

#include <string.h>

#include "base/map.h"

enum {
    BLOCK_BYTES = 1024, // it divides a page, so a block can be read whole or not at all
    BLOCK_COUNT = 64,
};

struct cached_block {
    uint64_t era;
    uint64_t address;
    uint8_t bytes[BLOCK_BYTES];
};

static const struct cached_block *find_block(struct memory_cache *cache, uint64_t address)
{
    cache->blocks = cache->blocks ?: NEW_ARRAY(struct cached_block, BLOCK_COUNT);
    struct cached_block *block = &cache->blocks[hash_u64(address) % BLOCK_COUNT];
    if (block->era == cache->era && block->address == address)
        return block;
    block->address = address;
    block->era = target_read(cache->source, address, block->bytes, BLOCK_BYTES) ? cache->era : 0;
    return block->era ? block : NULL;
}

static size_t read_cached(const struct target_memory *memory, uint64_t address, void *data,
                          size_t size)
{
    struct memory_cache *cache = memory->context;
    if (size > BLOCK_BYTES)
        return cache->source->read(cache->source, address, data, size);
    size_t done = 0;
    while (done < size) {
        size_t offset = (address + done) % BLOCK_BYTES;
        const struct cached_block *block = find_block(cache, address + done - offset);
        if (!block)
            break;
        size_t part = min_u64(size - done, BLOCK_BYTES - offset);
        memcpy((uint8_t *)data + done, block->bytes + offset, part);
        done += part;
    }
    return done;
}

const struct target_memory *memory_cache_clear(struct memory_cache *cache,
                                               const struct target_memory *source)
{
    cache->era++;
    cache->source = source;
    cache->memory = (struct target_memory){read_cached, source->pid, source->tid, cache};
    return &cache->memory;
}

void memory_cache_cleanup(struct memory_cache *cache)
{
    free(MOVE(cache->blocks));
}
