#include "capture/heap/block_table.h"

#include "base/huge_memory.h"

enum {
    FIRST_CAPACITY = 256
};

void block_table_grow(struct block_table *table)
{
    struct block_table old = *table;
    table->capacity = max_u64(2 * old.capacity, FIRST_CAPACITY);
    table->shift = 64 - (unsigned)__builtin_ctzll(table->capacity);
    table->slots = huge_memory_zeroed(table->capacity * sizeof *table->slots);
    BLOCK_EACH(block, &old)
        *block_table_probe(table, block->address) = *block;
    block_table_cleanup(&old);
}

void block_table_cleanup(struct block_table *table)
{
    huge_memory_free(table->slots, table->capacity * sizeof *table->slots);
    *table = (struct block_table){0};
}
