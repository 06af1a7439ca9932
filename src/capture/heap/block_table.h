// The live blocks of a process, by address. All zeros is empty.
//
// This is the recorder's hottest table. Unlike struct map, it holds its values itself, and can be
// told what will soon be wanted.
#pragma once

#include "model/catalog.h"

struct heap_block {
    uint64_t address; // 0 marks a free slot
    uint64_t size_bytes;
    uint64_t born_ns;
    stack_id stack;
    thread_id thread;
};

struct block_table {
    struct heap_block *slots;
    size_t capacity;
    size_t count;
    unsigned shift; // leaves of a hash the bits that choose a slot
};

// Neighbours in memory tend to come and go together, so those within 512 bytes get neighbouring
// slots, one for each 32 bytes. Smaller blocks would collide, and are set far apart.
static inline size_t block_table_home(const struct block_table *table, uint64_t address)
{
    uint64_t hash = (address >> 9) * UINT64_C(0x9e3779b97f4a7c15) + (address << 59);
    return ((hash >> table->shift) + (address >> 5 & 15)) & (table->capacity - 1);
}

// GCC drops calls of a function that only prefetches, unless it is inlined first.
__attribute__((always_inline)) static inline void
block_table_prefetch(const struct block_table *table, uint64_t address)
{
    if (!table->slots)
        return;
    size_t home = block_table_home(table, address);
    __builtin_prefetch(&table->slots[home]);
    __builtin_prefetch(&table->slots[home + 2]); // the next line
}

void block_table_grow(struct block_table *table);

static inline struct heap_block *block_table_probe(const struct block_table *table,
                                                   uint64_t address)
{
    size_t at = block_table_home(table, address);
    while (table->slots[at].address && table->slots[at].address != address)
        at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

// The block with that address, which is not 0, or else a slot for it, whose address is 0 and must
// be set before the next call.
static inline struct heap_block *block_table_put(struct block_table *table, uint64_t address)
{
    if (UNLIKELY(table->count >= table->capacity / 2))
        block_table_grow(table);
    struct heap_block *block = block_table_probe(table, address);
    table->count += !block->address;
    return block;
}

// NULL if there is none.
static inline struct heap_block *block_table_find(const struct block_table *table, uint64_t address)
{
    struct heap_block *block = table->count ? block_table_probe(table, address) : NULL;
    return block && block->address ? block : NULL;
}

// Later blocks move back into the hole, so that no search ends early at it.
static inline void block_table_remove(struct block_table *table, struct heap_block *block)
{
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(block - table->slots);
    for (size_t at = (hole + 1) & mask; table->slots[at].address; at = (at + 1) & mask) {
        if (((at - block_table_home(table, table->slots[at].address)) & mask) >=
            ((at - hole) & mask)) {
            table->slots[hole] = table->slots[at];
            hole = at;
        }
    }
    table->slots[hole].address = 0;
    table->count--;
}

void block_table_cleanup(struct block_table *table);

#define BLOCK_EACH(each, table)                                           \
    for (struct heap_block(*(each)) = (table)->slots;                     \
         (each) && (each) < (table)->slots + (table)->capacity; (each)++) \
        if ((each)->address)
