#include "runtimes/go/goroutine.h"

#define MAX_STACK_BYTES MIB(1)

enum {
    STATUS_BEING_SCANNED = 0x1000 // a flag that the collector adds
};

static uint64_t word_in(const uint8_t *bytes, size_t offset)
{
    uint64_t word;
    memcpy(&word, bytes + offset, sizeof word);
    return word;
}

bool goroutine_read(struct runtime *runtime, uint64_t address, struct goroutine *goroutine)
{
    const struct go_layout *layout = go_reader_layout(runtime);
    if (!layout || !address || address % sizeof(uint64_t))
        return false;
    const uint16_t *at = layout->offsets;
    size_t size = 0;
    for (size_t field = GO_TASK_STACK; field <= GO_SAVED_TASK; field++)
        size = max_u64(size, at[field] + (field >= GO_SAVED_SP ? at[GO_TASK_SAVED] : 0U));
    uint8_t bytes[2 * GO_MAX_STRUCT_BYTES];
    if (!target_read(&runtime->memory, address, bytes, size + 2 * sizeof(uint64_t)))
        return false;
    const uint8_t *saved = bytes + at[GO_TASK_SAVED];
    *goroutine = (struct goroutine){
        .address = address,
        .id = word_in(bytes, at[GO_TASK_ID]),
        .status = (uint32_t)word_in(bytes, at[GO_TASK_STATUS]) & ~(uint32_t)STATUS_BEING_SCANNED,
        .thread = word_in(bytes, at[GO_TASK_THREAD]),
        .stack_start = word_in(bytes, at[GO_TASK_STACK]),
        .stack_end = word_in(bytes, at[GO_TASK_STACK] + sizeof(uint64_t)),
        .sp = word_in(saved, at[GO_SAVED_SP]),
        .pc = word_in(saved, at[GO_SAVED_PC]),
        .started_at = word_in(bytes, at[GO_TASK_STARTED_AT]),
        .waiter = word_in(bytes, at[GO_TASK_WAITER]),
    };
    return word_in(saved, at[GO_SAVED_TASK]) == address;
}

bool goroutine_is_unchanged(struct runtime *runtime, const struct goroutine *goroutine)
{
    struct goroutine now;
    return goroutine_read(runtime, goroutine->address, &now) &&
           memcmp(&now, goroutine, sizeof now) == 0;
}

enum stack_ending goroutine_walk(struct runtime *runtime, const struct goroutine *goroutine,
                                 struct walk_trace *trace)
{
    if (goroutine->sp < goroutine->stack_start || goroutine->sp >= goroutine->stack_end)
        return STACK_CUT_NO_RULE;
    size_t size = min_u64(goroutine->stack_end - goroutine->sp, MAX_STACK_BYTES);
    struct frame_state frame = {.interrupted =
                                    go_reader_place(runtime, goroutine->pc).start + runtime->bias ==
                                    goroutine->pc};
    register_set(&frame.registers, REGISTER_SP, goroutine->sp);
    register_set(&frame.registers, REGISTER_PC, goroutine->pc);
    return go_walk_live(runtime, frame, size, trace);
}
