// The pending calls of time.AfterFunc, which is also how a context gets its deadline. Each will
// start a goroutine, but has none yet. They are in a heap of each of the scheduler's processors.
//
// Limits: 4,096 processors, and 262,144 timers in all.
#include "base/text.h"
#include "runtimes/go/variables.h"

enum {
    MAX_PROCESSORS = 4096,
    MAX_TIMERS = 1 << 18,
    NEW_TIMERS_MINOR = 23,
    // Before that version, a timer's status; from then on, a bit of its state.
    OLD_WAITING = 1,
    OLD_MADE_EARLIER = 7,
    OLD_MADE_LATER = 8,
    IS_STOPPED = 4,
};

static bool has_new_timers(const struct runtime *runtime)
{
    return ((const struct go_file *)runtime->file)->program.minor >= NEW_TIMERS_MINOR;
}

// A processor has a slice of an array that is inside itself.
static bool is_list_of_processors(struct runtime *runtime, struct go_slice slice)
{
    const uint16_t *at = go_reader_layout(runtime)->offsets;
    uint64_t first = target_word(&runtime->memory, slice.items);
    return first && target_word(&runtime->memory, first + at[GO_PROCESSOR_POOL]) ==
                        first + at[GO_PROCESSOR_POOL_ITEMS];
}

static bool is_pending(struct runtime *runtime, uint64_t timer)
{
    const uint16_t *at = go_reader_layout(runtime)->offsets;
    if (has_new_timers(runtime))
        return !(target_number(&runtime->memory, timer + at[GO_TIMER_STATE], 1) & IS_STOPPED);
    uint64_t status = target_number(&runtime->memory, timer + at[GO_TIMER_OLD_STATUS], 4);
    return status == OLD_WAITING || status == OLD_MADE_EARLIER || status == OLD_MADE_LATER;
}

// The code of the function value at that address.
static uint64_t code_of(const struct runtime *runtime, uint64_t address)
{
    return target_word(&runtime->memory, target_word(&runtime->memory, address));
}

static void list_timer(struct runtime *runtime, uint64_t timer, uint64_t id,
                       struct task_visitor visitor)
{
    const uint16_t *at = go_reader_layout(runtime)->offsets;
    struct go_place action =
        go_reader_place(runtime, code_of(runtime, timer + at[GO_TIMER_ACTION]));
    if (!action.is_go || !text_equals(action.name, "time.goFunc") || !is_pending(runtime, timer))
        return;
    // The argument is an interface: a type, and then the function.
    uint64_t function = code_of(runtime, timer + at[GO_TIMER_ARGUMENT] + sizeof(uint64_t));
    if (!go_reader_place(runtime, function).is_go)
        return;
    struct runtime_task task = {
        .noun = "timer",
        .id = id,
        .trace = &(struct walk_trace){&function, 1, 1},
        .ending = STACK_WHOLE,
        .wait = {WAIT_SLEEP, .is_idle = true, .listens = true},
    };
    buffer_append_text(&task.wait.text, "its deadline");
    visitor.visit(visitor.context, &task);
    runtime_wait_cleanup(&task.wait);
}

void go_list_timers(struct runtime *runtime, struct task_visitor visitor)
{
    const uint16_t *at = go_reader_layout(runtime)->offsets;
    SCOPED(vector) u64_vector processors = {0};
    if (at[GO_PROCESSOR_TIMERS])
        go_read_slice(runtime, go_find_slice(runtime, is_list_of_processors), MAX_PROCESSORS,
                      &processors);
    if (!processors.count)
        runtime_note(runtime, "The timers of process %d could not be read.", runtime->memory.pid);
    size_t entry_words = has_new_timers(runtime) ? 2 : 1; // the timer, and then its time
    uint64_t count = 0;
    VECTOR_EACH(processor, &processors) {
        struct go_slice heap = {0};
        target_read(&runtime->memory, *processor + at[GO_PROCESSOR_TIMERS] + at[GO_TIMERS_HEAP],
                    &heap, sizeof heap);
        for (size_t i = 0; i < heap.count && count < MAX_TIMERS; i++) {
            uint64_t entry = heap.items + i * entry_words * sizeof(uint64_t);
            list_timer(runtime, target_word(&runtime->memory, entry), ++count, visitor);
        }
    }
}
