// Finds the interpreter's layout, and the calling thread's state.
#include "agent/python/interpreter.h"

#include <pthread.h>

static bool python_read(void *memory, uint64_t address, void *data, uint32_t size)
{
    return own_memory_read(memory, address, data, size);
}

#include "runtimes/python/walk.h"

enum {
    MAX_LAYOUTS = 4, // one for each time that libpython is loaded
    MAX_SEARCHED = 1 << 13,
    FAILURES_PER_SEARCH = 256,
};

// Threads may be using a layout, so none is ever changed.
static struct {
    _Atomic uint32_t version; // of the last offer that was considered
    _Atomic size_t count;
    struct python_layout all[MAX_LAYOUTS];
    _Atomic(const struct python_layout *) current;
} layouts;

// A type has its name after its size.
static bool fits(const struct python_layout *layout)
{
    uint64_t name = 0, wanted = 0;
    own_memory_copy(&wanted, "code", sizeof "code");
    uint64_t field = layout->code_type_address + layout->header_bytes + sizeof(uint64_t);
    return own_memory_read(NULL, own_memory_word(NULL, field), &name, sizeof "code") &&
           name == wanted;
}

__attribute__((noinline)) static void consider(const struct python_offer *offer, uint32_t version)
{
    struct python_layout layout = offer->layout;
    atomic_thread_fence(memory_order_acquire);
    if (version % 2 || offer->version != version ||
        atomic_exchange(&layouts.version, version) == version ||
        (layouts.current && fits(layouts.current)) || !fits(&layout))
        return;
    size_t index = layouts.count++;
    if (index < MAX_LAYOUTS) {
        layouts.all[index] = layout;
        layouts.current = &layouts.all[index];
    }
}

const struct python_layout *python_take_layout(const struct python_offer *offer)
{
    uint32_t version = offer->version;
    if (UNLIKELY(version != layouts.version))
        consider(offer, version);
    return layouts.current;
}

// A thread has a state for each interpreter that it has been in. From 3.15, each has one entry.
static bool is_in_use(const struct python_layout *layout, struct own_memory *memory, uint64_t state)
{
    if (own_memory_word(memory, state + layout->thread.pthread) != (uintptr_t)pthread_self())
        return false;
    struct python_walk walk;
    struct python_item item = {0};
    python_walk_begin(layout, memory, state, &walk);
    return python_walk_next(layout, memory, &walk, &item) && (item.code || walk.frame);
}

// The lists may be changing, so they can lead anywhere.
static uint64_t search_states(const struct python_layout *layout, struct own_memory *memory,
                              uint64_t interpreter, size_t limit)
{
    uint64_t state = 0;
    while (limit--) {
        if (state) {
            state = own_memory_word(memory, state + layout->thread.next);
        } else if (interpreter) {
            state = own_memory_word(memory, interpreter + layout->interpreter.threads);
            interpreter = own_memory_word(memory, interpreter + layout->interpreter.next);
        } else {
            break;
        }
        if (state && is_in_use(layout, memory, state))
            return state;
    }
    return 0;
}

// A thread of a native library has no state, and must not go through all the others' each time. A
// new state is put first, so a search is due when the first changes, and otherwise ever less often.
uint64_t python_own_state(const struct python_layout *layout, struct own_memory *memory,
                          struct python_state_search *search)
{
    if (search->state && is_in_use(layout, memory, search->state))
        return search->state;
    uint64_t interpreter =
        own_memory_word(memory, layout->runtime_address + layout->runtime.interpreters);
    uint64_t first = own_memory_word(memory, interpreter + layout->interpreter.threads);
    uint32_t failures = first == search->first_state ? search->failures : 0;
    bool is_due = !(failures & (failures - 1) % FAILURES_PER_SEARCH);
    uint64_t state = search_states(layout, memory, interpreter, is_due ? MAX_SEARCHED : 1);
    *search = (struct python_state_search){state ?: search->state, first, state ? 0 : failures + 1};
    return state;
}
