// What the recorder makes of the records of a heap agent. The first byte chooses the settings.
#include "agents/stand_in_hub.h"
#include "analysis/heap/heap_options.h"
#include "model/heap_wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct fuzzed_source heap = {
        &source_heap,
        &analysis_heap,
        sizeof(struct heap_filter),
        .shapes = {{HEAP_ALLOCATED, 2},
                   {HEAP_ALLOCATED, 2},
                   {HEAP_ALLOCATED, 3},
                   {HEAP_ALLOCATED, 5},
                   {HEAP_FREEING, 1},
                   {HEAP_FREEING, 1},
                   {HEAP_FREEING, 1},
                   {HEAP_MAPPED, 3},
                   {HEAP_MAPPED, 2},
                   {HEAP_UNMAPPING, 2},
                   {HEAP_UNMAPPING, 2},
                   {HEAP_SETTLED},
                   {HEAP_SETTLED},
                   {HEAP_CODE, 2},
                   {HEAP_STACK_PART, 5},
                   {HEAP_STACK_END, 4}},
        .greeting = wire_head(HEAP_GREETING, 0, HEAP_WIRE_VERSION),
    };
    struct cursor in = cursor_over(data, size);
    uint8_t options = cursor_u8(&in);
    struct capture_settings settings = {
        .heap = {"", .interval_bytes = options & 1 ? 16 : 0, .has_precise_times = options & 2}};
    stand_in_hub_play(&heap, &settings, in);
    return 0;
}
