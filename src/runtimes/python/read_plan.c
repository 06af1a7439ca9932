#include "runtimes/python/read_plan.h"

enum {
    BLOCK_BYTES = 256,
    MAX_BLOCKS = 2048,
    LOWEST_ADDRESS = 4096,
    MAX_FAILED_FETCHES = 3,
};

void read_plan_cleanup(struct read_plan *plan)
{
    vector_free(&plan->blocks);
    vector_free(&plan->wanted);
    buffer_cleanup(&plan->bytes);
}

static void choose_blocks(struct read_plan *plan, uint64_t kept_fetches)
{
    VECTOR_EACH(address, &plan->wanted)
        vector_push(&plan->blocks, (struct planned_block){*address, UINT64_MAX});
    if (plan->wanted.count)
        vector_sort(&plan->blocks, compare_leading_u64);
    plan->wanted.count = 0;
    plan->fetch_count++;
    size_t count = 0;
    VECTOR_EACH(block, &plan->blocks) {
        block->used_in = min_u64(block->used_in, plan->fetch_count);
        if (plan->fetch_count - block->used_in <= kept_fetches && count < MAX_BLOCKS &&
            (!count || plan->blocks.items[count - 1].address != block->address))
            plan->blocks.items[count++] = *block;
    }
    plan->blocks.count = count;
}

// Returns how many blocks were read.
static size_t fetch_blocks(struct read_plan *plan, const struct target_memory *memory,
                           size_t copies)
{
    SCOPED(vector) VECTOR(struct iovec) ranges = {0};
    for (size_t copy = 0; copy < copies; copy++) {
        VECTOR_EACH(block, &plan->blocks) {
            if (block > plan->blocks.items && block[-1].address + BLOCK_BYTES == block->address)
                ranges.items[ranges.count - 1].iov_len += BLOCK_BYTES;
            else
                vector_push(&ranges, (struct iovec){(void *)block->address, BLOCK_BYTES});
        }
    }
    vector_extend(&plan->bytes, copies * plan->blocks.count * BLOCK_BYTES);
    return target_read_ranges(memory, ranges.items, ranges.count, plan->bytes.items) / BLOCK_BYTES;
}

void read_plan_fetch(struct read_plan *plan, const struct target_memory *memory, size_t copies,
                     uint64_t kept_fetches)
{
    choose_blocks(plan, kept_fetches);
    for (int failures = 0; plan->blocks.count; failures++) {
        size_t read = fetch_blocks(plan, memory, copies);
        if (read == copies * plan->blocks.count)
            return;
        size_t unmapped = read % plan->blocks.count;
        struct planned_block *block = &plan->blocks.items[unmapped];
        memmove(block, block + 1, (--plan->blocks.count - unmapped) * sizeof *block);
        if (failures == MAX_FAILED_FETCHES)
            plan->blocks.count = 0;
    }
}

bool read_plan_read(struct read_plan *plan, size_t copy, uint64_t address, void *data, size_t size)
{
    bool has_all = true;
    for (size_t done = 0, part; done < size; done += part) {
        size_t offset = (address + done) % BLOCK_BYTES;
        uint64_t start = address + done - offset;
        size_t rank = vector_rank(&plan->blocks, start);
        part = min_u64(size - done, BLOCK_BYTES - offset);
        if (rank && plan->blocks.items[rank - 1].address == start) {
            plan->blocks.items[rank - 1].used_in = plan->fetch_count;
            size_t at = (copy * plan->blocks.count + rank - 1) * BLOCK_BYTES + offset;
            memcpy((char *)data + done, plan->bytes.items + at, part);
            continue;
        }
        has_all = false;
        u64_vector *wanted = &plan->wanted;
        if (start >= LOWEST_ADDRESS && wanted->count < MAX_BLOCKS &&
            (!wanted->count || wanted->items[wanted->count - 1] != start))
            vector_push(wanted, start);
    }
    return has_all;
}
