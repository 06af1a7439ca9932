// Finds the states of threads, and walks their frames from the recorder.
#include "base/proc.h"
#include "runtimes/python/python.h"

static bool python_read(void *memory, uint64_t address, void *data, uint32_t size)
{
    return target_read(memory, address, data, size);
}

#include "runtimes/python/walk.h"

static uint32_t tid_of_state(struct python *python, uint64_t state)
{
    return python_thread_id(&python->layout, &python->cache.memory, &(struct python_walk){0},
                            state);
}

// Ends a list at its end, in a circle, and at the limit.
static bool is_new(struct map *seen, uint64_t address)
{
    return address && address != UINT64_MAX && seen->count < MAX_PYTHON_THREADS &&
           !map_put(seen, address)->number++;
}

void python_list_threads(struct python *python, python_threads *threads)
{
    const struct python_layout *layout = python_layout(python);
    if (!layout)
        return;
    const struct target_memory *memory =
        memory_cache_clear(&python->cache, &python->runtime.memory);
    SCOPED(map) struct map seen = {0};
    for (uint64_t interpreter =
             target_word(memory, layout->runtime_address + layout->runtime.interpreters);
         is_new(&seen, interpreter);
         interpreter = target_word(memory, interpreter + layout->interpreter.next)) {
        for (uint64_t state = target_word(memory, interpreter + layout->interpreter.threads);
             is_new(&seen, state); state = target_word(memory, state + layout->thread.next))
            vector_push(threads,
                        (struct python_thread){state, interpreter,
                                               target_word(memory, state + layout->thread.pthread),
                                               tid_of_state(python, state)});
    }
}

static bool has_frames(struct python *python, uint64_t state)
{
    struct python_walk walk;
    struct python_item item = {0};
    python_walk_begin(&python->layout, &python->cache.memory, state, &walk);
    // From 3.15, a state always has one entry.
    return python_walk_next(&python->layout, &python->cache.memory, &walk, &item) &&
           (item.code || walk.frame);
}

// A thread has a state for each interpreter that it has been in, and one that it has made for a new
// thread may have its id for a while. The one with frames is wanted.
static void list_states(struct python *python)
{
    SCOPED(vector) python_threads threads = {0};
    python_list_threads(python, &threads);
    map_cleanup(&python->states);
    VECTOR_EACH(thread, &threads) {
        uint64_t *known = &map_put(&python->states, thread->tid)->number;
        if (!*known || !has_frames(python, *known))
            *known = thread->state;
    }
}

uint64_t python_find_thread(struct python *python)
{
    if (!python_layout(python))
        return 0;
    if (python->inner_tids.count > MAX_PYTHON_THREADS)
        map_cleanup(&python->inner_tids);
    pid_t outer = python->runtime.memory.tid;
    uint64_t *inner = &map_put(&python->inner_tids, (uint32_t)outer)->number;
    uint32_t tid = (uint32_t)(*inner = *inner ?: (uint32_t)proc_inner_pid(outer));
    memory_cache_clear(&python->cache, &python->runtime.memory);
    uint64_t state = map_put(&python->states, tid)->number;
    if (state && tid_of_state(python, state) == tid && has_frames(python, state))
        return state;
    list_states(python);
    return map_put(&python->states, tid)->number;
}

void python_read_thread(struct python *python, uint64_t state, struct python_reading *reading)
{
    const struct python_layout *layout = &python->layout;
    void *memory = &python->cache.memory;
    struct python_walk walk;
    struct python_item item;
    reading->flags = 0;
    reading->items.count = 0;
    python_walk_begin(layout, memory, state, &walk);
    while (!reading->flags && python_walk_next(layout, memory, &walk, &item)) {
        if (reading->items.count < MAX_PYTHON_ITEMS)
            vector_push(&reading->items, item);
        else
            reading->flags = PYTHON_READING_IS_CUT;
    }
    for (size_t i = 0; i < reading->items.count && !walk.is_broken; i++)
        python_walk_identify(layout, memory, &walk, &reading->items.items[i]);
    reading->flags |= python_gil_flags(layout, memory, &walk, state);
    if (walk.is_broken)
        reading->flags |= PYTHON_READING_IS_BROKEN;
}

bool python_read_frame(struct python *python, uint64_t frame, struct python_item *item)
{
    struct python_walk walk = {.frame = frame};
    return python_walk_next(&python->layout, &python->cache.memory, &walk, item) && item->code &&
           python_walk_identify(&python->layout, &python->cache.memory, &walk, item);
}

// Freeing an object puts 0 or a pointer in place of its count of references. Without a GIL, names
// are never freed.
bool python_is_alive(struct python *python, uint64_t object)
{
    uint64_t count = target_word(&python->cache.memory, object);
    return python->layout.is_free_threaded || (count && !(uint16_t)(count >> 32));
}

bool python_code_is(struct python *python, uint64_t code, uint64_t identity)
{
    struct python_walk walk = {0};
    memory_cache_clear(&python->cache, &python->runtime.memory);
    return python_code_identity(&python->layout, &python->cache.memory, &walk, code) == identity &&
           !walk.is_broken && python_is_alive(python, code);
}
