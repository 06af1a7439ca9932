// A thread's name is an attribute of its entry in threading._active, which is keyed by pthread_t.
// It is asked for about once a second for each thread, and more often for one that has none.
#include "base/text.h"
#include "runtimes/python/objects.h"
#include "runtimes/python/python.h"

enum {
    MOST_READS = 1 << 18,
    EAGER_TRIES = 2,
};

static char *find_name(struct python *python, struct python_objects *objects, uint64_t state)
{
    struct python_waits *waits = &python->waits;
    const struct python_layout *layout = objects->layout;
    uint64_t interpreter = target_word(&objects->memory, state + layout->thread.interpreter);
    uint64_t pthread = target_word(&objects->memory, state + layout->thread.pthread);
    if (!waits->active_threads || waits->names_interpreter != interpreter) {
        waits->names_interpreter = interpreter;
        waits->active_threads = object_attribute(
            objects, interpreter_module(objects, interpreter, "threading"), "_active");
    }
    SCOPED(vector) dict_entries threads = {0};
    dict_list_entries(objects, waits->active_threads, &threads);
    VECTOR_EACH(thread, &threads) {
        // One that Python did not start has a better name of its own.
        if (thread->hash == pthread && !object_has_type(objects, thread->value, "_DummyThread"))
            return object_string(objects, object_attribute(objects, thread->value, "_name"));
    }
    if (!threads.count)
        waits->active_threads = 0;
    return NULL;
}

char *python_thread_name(struct runtime *runtime)
{
    struct python *python = (struct python *)runtime;
    struct map *all_misses = &python->waits.name_misses;
    uint32_t tid = (uint32_t)runtime->memory.tid;
    if (all_misses->count > MAX_PYTHON_THREADS)
        map_cleanup(all_misses);
    // To find that a thread is none of Python's takes a walk of all those that are.
    uint64_t misses = map_put(all_misses, tid)->number++;
    uint64_t state =
        misses < EAGER_TRIES || !(misses & (misses - 1)) ? python_find_thread(python) : 0;
    if (!state)
        return NULL;
    SCOPED(python_objects) struct python_objects objects;
    python_objects_init(&objects, &python->layout, &python->cache.memory, MOST_READS);
    char *name = find_name(python, &objects, state);
    if (name)
        map_remove(all_misses, tid);
    return name;
}
