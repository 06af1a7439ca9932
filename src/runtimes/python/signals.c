// The signals that a Python program handles. To the kernel, all of Python's handlers are the same C
// function, so this reads the table behind it (Modules/signalmodule.c). That has no exported name,
// and is found by its shape: from 3.12 inside _PyRuntime, and until then among the variables
// nearby.
#include <signal.h>

#include "runtimes/python/objects.h"
#include "runtimes/python/python.h"

enum {
    LAST_SIGNAL = 64,
    PAGE_BYTES = 4096,
    SEARCHED_RUNTIME_BYTES = 16 << 10,
    SEARCHED_NEARBY_BYTES = 1 << 20, // on each side
    MOST_READS = 1 << 14,
    BOUND_SELF = 8, // past the header of a method, and of a built-in function
};

struct handler {
    uint64_t is_tripped;
    uint64_t function; // an int for SIG_DFL and SIG_IGN, and None for one that is not Python's
};

static bool is_table(struct python_objects *objects, const struct handler *table)
{
    for (size_t number = 0; number <= LAST_SIGNAL; number++) {
        if (table[number].is_tripped > 1 || !table[number].function != !number)
            return false;
    }
    return table[SIGKILL].function == table[SIGSTOP].function &&
           object_has_type(objects, table[SIGKILL].function, "int");
}

// Python's own handler of SIGINT, and that of asyncio.run(), only interrupt the program.
static bool is_programs_own(struct python_objects *objects, uint64_t function)
{
    if (object_has_type(objects, function, "functools.partial"))
        function = object_field(objects, function, 0);
    uint64_t self = object_field(objects, function, BOUND_SELF);
    if (object_has_type(objects, function, "builtin_function_or_method"))
        return !object_has_type(objects, self, "module");
    if (object_has_type(objects, function, "method"))
        return !object_attribute(objects, self, "_interrupt_count");
    return !object_has_type(objects, function, "int,NoneType");
}

static uint64_t list_own(struct python_objects *objects, const struct handler *table)
{
    uint64_t set = 0;
    for (size_t number = 1; number <= LAST_SIGNAL; number++)
        set |= (uint64_t)is_programs_own(objects, table[number].function) << (number - 1);
    return set;
}

uint64_t python_handled_signals(struct runtime *runtime)
{
    const struct python_layout *layout = python_layout((struct python *)runtime);
    uint64_t all_but_interrupt = ~(UINT64_C(1) << (SIGINT - 1));
    if (!layout)
        return all_but_interrupt;
    bool is_inside = layout->minor >= 12;
    uint64_t start = excess_u64(layout->runtime_address, is_inside ? 0 : SEARCHED_NEARBY_BYTES);
    start -= start % PAGE_BYTES;
    size_t size = is_inside ? SEARCHED_RUNTIME_BYTES : 2 * SEARCHED_NEARBY_BYTES;
    SCOPED(memory) uint8_t *copy = NEW_ARRAY(uint8_t, size);
    for (size_t at = 0; at < size; at += PAGE_BYTES) // some are not mapped
        target_read(&runtime->memory, start + at, copy + at, PAGE_BYTES);

    SCOPED(python_objects) struct python_objects objects;
    python_objects_init(&objects, layout, &runtime->memory, MOST_READS);
    for (size_t at = 0; at + (LAST_SIGNAL + 1) * sizeof(struct handler) <= size;
         at += sizeof(uint64_t)) {
        const struct handler *table = (const void *)(copy + at);
        if (is_table(&objects, table))
            return list_own(&objects, table);
    }
    return all_but_interrupt;
}
