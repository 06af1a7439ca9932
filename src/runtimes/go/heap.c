// Adds up the objects in Go's heap, as its own `HeapAlloc` does: those in use, and the garbage that
// it has yet to sweep. The heap is made of spans, each with objects of one size.
//
// Limits: 2 million spans, which is at least 16 GiB.
#include "runtimes/go/variables.h"
#include "runtimes/memory_cache.h"

enum {
    MAX_SPANS = 1 << 21,
    LEAST_SPAN_CAPACITY = 8192, // the list is mapped by itself, and starts at this size
    LEAST_RECORD_BYTES = 64,    // of what describes a span
    MAX_RECORD_BYTES = 512,
    SYSTEM_PAGE_BYTES = 4096,
    HEAP_PAGE_BYTES = 8192,
    SPAN_IN_USE = 1,
};

// The first records are made one after the other.
static bool is_list_of_spans(struct runtime *runtime, struct go_slice slice)
{
    uint64_t first[2];
    return slice.items % SYSTEM_PAGE_BYTES == 0 && slice.capacity >= LEAST_SPAN_CAPACITY &&
           target_read(&runtime->memory, slice.items, first, sizeof first) &&
           first[1] - first[0] >= LEAST_RECORD_BYTES && first[1] - first[0] <= MAX_RECORD_BYTES;
}

uint64_t go_heap_bytes(struct runtime *runtime)
{
    struct go_reader *reader = (struct go_reader *)runtime;
    const struct go_layout *layout = go_reader_layout(runtime);
    if (!layout)
        return 0;
    reader->span_list = reader->span_list ?: go_find_slice(runtime, is_list_of_spans);
    SCOPED(vector) u64_vector spans = {0};
    if (go_read_slice(runtime, reader->span_list, MAX_SPANS, &spans) > MAX_SPANS)
        return 0;
    SCOPED(memory_cache) struct memory_cache cache = {0};
    const struct target_memory *memory = memory_cache_clear(&cache, &runtime->memory);
    const uint16_t *at = layout->offsets;
    uint64_t total = 0;
    VECTOR_EACH(span, &spans) {
        if (target_number(memory, *span + at[GO_SPAN_STATE], 1) != SPAN_IN_USE)
            continue;
        uint64_t bytes = target_number(memory, *span + at[GO_SPAN_OBJECTS], sizeof(uint16_t)) *
                         target_word(memory, *span + at[GO_SPAN_OBJECT_BYTES]);
        // One that is being given a new use may not add up.
        if (bytes <= target_word(memory, *span + at[GO_SPAN_PAGES]) * HEAP_PAGE_BYTES)
            total += bytes;
    }
    return total;
}
