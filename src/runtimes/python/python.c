#include "runtimes/python/python.h"

#include "runtimes/python/late.h"
#include "runtimes/python/tenants.h"

static void *examine(struct binary *binary, Elf *elf)
{
    return python_build_examine(binary, elf);
}

static void cleanup(struct runtime *runtime)
{
    struct python *python = (struct python *)runtime;
    python_forget_codes(python);
    memory_cache_cleanup(&python->cache);
    vector_free(&python->reading.items);
    map_cleanup(&python->states);
    map_cleanup(&python->inner_tids);
    python_late_threads_cleanup(&python->late_threads);
    python_tenants_cleanup(&python->late_codes);
    python_history_destroy(python->history);
    python_waits_cleanup(&python->waits);
    vector_free(&python->words);
    vector_free(&python->stack_pointers);
}

struct python *python_among(struct runtime *const *runtimes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (runtimes[i]->type == &runtime_python)
            return (struct python *)runtimes[i];
    }
    return NULL;
}

// 0 until the loader has filled in its slot.
static uint64_t locate(const struct runtime *runtime, struct python_variable variable)
{
    return variable.slot ? target_word(&runtime->memory, runtime->bias + variable.slot)
                         : runtime->bias + variable.address;
}

const struct python_layout *python_layout(struct python *python)
{
    const struct python_build *build = python->runtime.file;
    struct python_layout *layout = &python->layout;
    if (build->is_known && !(layout->runtime_address && layout->code_type_address)) {
        *layout = build->layout;
        layout->runtime_address = locate(&python->runtime, build->runtime);
        layout->code_type_address = locate(&python->runtime, build->code_type);
    }
    return build->is_known ? layout : NULL;
}

static void decode_reading(struct cursor in, struct python_reading *reading)
{
    reading->flags = cursor_u32(&in);
    uint32_t count = cursor_u32(&in);
    const uint8_t *items = cursor_bytes(&in, (uint64_t)count * sizeof(struct python_item));
    reading->items.count = 0;
    if (!items || count > MAX_PYTHON_ITEMS) {
        reading->flags |= PYTHON_READING_IS_BROKEN;
        return;
    }
    vector_extend(&reading->items, count);
    memcpy(reading->items.items, items, count * sizeof(struct python_item));
}

static void finish_walk(struct runtime *runtime, struct runtime_walk *walk)
{
    struct python *python = (struct python *)runtime;
    const struct python_build *build = runtime->file;
    struct python_reading *reading = &python->reading;
    if (!cursor_left(&walk->reading) && walk->ending == STACK_WHOLE &&
        !python_is_in_walk(python, walk->trace))
        return;
    if (!python_layout(python)) {
        runtime_note(runtime,
                     "%s is Python %s, whose frames sonde cannot read, so its stacks have only "
                     "native ones. sonde reads CPython 3.%d to 3.%d.",
                     runtime->binary->path, build->version, OLDEST_PYTHON_MINOR,
                     NEWEST_PYTHON_MINOR);
        return;
    }
    memory_cache_clear(&python->cache, &runtime->memory);
    uint64_t state = 0;
    reading->flags = 0;
    if (cursor_left(&walk->reading))
        decode_reading(walk->reading, reading);
    else if (walk->is_still && (state = python_find_thread(python)))
        python_read_thread(python, state, reading);
    else
        reading = NULL;
    if (reading && reading->flags & PYTHON_READING_IS_LATE)
        python_weave_late(python, walk->reading, walk);
    else if (!walk->is_still && (!reading || reading->flags & PYTHON_READING_IS_BROKEN))
        python_weave_late(python, cursor_over(NULL, 0), walk);
    else
        python_weave(python, reading, walk);
    python_note_gil(python, python->reading.flags, walk);
}

const struct runtime_type runtime_python = {
    .name = "Python",
    .size = sizeof(struct python),
    .examine = examine,
    .release = free,
    .cleanup = cleanup,
    .finish_walk = finish_walk,
    .thread_name = python_thread_name,
    .explain_wait = python_explain_wait,
    .list_tasks = python_list_tasks,
    .handled_signals = python_handled_signals,
};
