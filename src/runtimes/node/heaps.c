#include "runtimes/node/heaps.h"

#include "base/proc.h"

enum {
    PAGE_METADATA = 8,
    SPACE_HEAP = 8,
    SPACE_NUMBER = 16,
    OLD_SPACE = 2,
    CODE_SPACE = 3,
    MAX_SPACES = 16,
    IN_FULL_COLLECTION = 2,
    LAST_HEAP_STATE = 4,
    MAX_HEAPS = 256,
    MAX_PROBED_MAPPINGS = 16384,
};

// 0 unless the heap has such a space, which knows it.
static uint64_t space_of(const struct v8_objects *objects, uint64_t heap, uint32_t number)
{
    uint64_t space = target_word(objects->memory, heap + objects->file->layout->heap_spaces +
                                                      (uint64_t)V8_WORD * number);
    uint64_t head[3];
    return space && target_read(objects->memory, space, head, sizeof head) &&
                   head[SPACE_HEAP / V8_WORD] == heap &&
                   (uint8_t)head[SPACE_NUMBER / V8_WORD] == number
               ? space
               : 0;
}

static uint64_t header_of(const struct v8_objects *objects, uint64_t page)
{
    return objects->file->layout->page_has_metadata
               ? target_word(objects->memory, page + PAGE_METADATA)
               : page;
}

uint64_t v8_heap_at(const struct v8_objects *objects, uint64_t address)
{
    const struct v8_layout *layout = objects->file->layout;
    uint64_t page = address & -V8_PAGE_BYTES;
    uint64_t header = header_of(objects, page);
    struct {
        uint64_t heap;
        uint64_t first_object;
    } fields;
    return header &&
                   target_read(objects->memory, header + layout->page_heap, &fields,
                               sizeof fields) &&
                   fields.first_object - page - 1 < V8_PAGE_BYTES / 2 &&
                   space_of(objects, fields.heap, OLD_SPACE)
               ? fields.heap
               : 0;
}

bool v8_is_code_page(const struct v8_objects *objects, uint64_t address)
{
    const struct v8_layout *layout = objects->file->layout;
    uint64_t heap = v8_heap_at(objects, address);
    uint64_t space =
        heap ? target_word(objects->memory,
                           header_of(objects, address & -V8_PAGE_BYTES) + layout->page_space)
             : 0;
    return space && (space == space_of(objects, heap, CODE_SPACE) ||
                     space == space_of(objects, heap, layout->large_code_space));
}

v8_phase v8_heap_phase(const struct v8_objects *objects, uint64_t heap)
{
    struct {
        uint32_t state;
        uint32_t others[5];
        uint32_t full_collections; // counted as each starts
        uint32_t collections;
    } counters;
    if (!target_read(objects->memory, heap + objects->file->layout->heap_state, &counters,
                     sizeof counters) ||
        counters.state > LAST_HEAP_STATE || counters.full_collections > counters.collections)
        return V8_UNKNOWN_PHASE;
    return 2 * (uint64_t)counters.full_collections - (counters.state == IN_FULL_COLLECTION);
}

uint64_t v8_heap_used_bytes(const struct v8_objects *objects, uint64_t heap)
{
    const struct v8_layout *layout = objects->file->layout;
    uint64_t total = 0;
    for (uint32_t number = 0; number < MAX_SPACES; number++) {
        bool is_paged = layout->paged_spaces >> number & 1;
        if (!is_paged && !(layout->large_spaces >> number & 1))
            continue;
        uint64_t space = space_of(objects, heap, number);
        uint64_t bytes =
            target_word(objects->memory,
                        space + (is_paged ? layout->paged_space_bytes : layout->large_space_bytes));
        // No space holds more than it has committed, which follows its number.
        if (!space || bytes > target_word(objects->memory, space + SPACE_NUMBER + V8_WORD))
            return 0;
        total += bytes;
    }
    return total;
}

void v8_heaps_find(const struct v8_objects *objects, u64_vector *heaps)
{
    pid_t reader;
    SCOPED(memory) char *maps = proc_read_maps(objects->memory->pid, &reader);
    SCOPED(vector) proc_mappings mappings = {0};
    proc_parse_mappings(maps, &mappings);
    size_t probed = 0;
    heaps->count = 0;
    VECTOR_EACH(mapping, &mappings) {
        if (mapping->inode || mapping->start % V8_PAGE_BYTES || ++probed > MAX_PROBED_MAPPINGS)
            continue;
        uint64_t heap = v8_heap_at(objects, mapping->start);
        if (heap && heaps->count < MAX_HEAPS && !u64_vector_contains(heaps, heap))
            vector_push(heaps, heap);
    }
}
