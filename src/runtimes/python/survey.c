#include "runtimes/python/survey.h"

#include "base/clock.h"

#define SEVERAL_HOLDERS UINT64_MAX

enum {
    MOST_READS = 1 << 22
};

static void survey_destroy(struct python_survey *survey)
{
    if (!survey)
        return;
    vector_free(&survey->threads);
    map_cleanup(&survey->holders);
    map_cleanup(&survey->endings);
    free(survey);
}

void python_waits_cleanup(struct python_waits *waits)
{
    vector_free(&waits->gils);
    map_cleanup(&waits->name_misses);
    survey_destroy(waits->survey);
}

// The lock that a `with` of the object takes, or 0.
static uint64_t lock_of(struct python_objects *objects, uint64_t manager)
{
    if (object_has_type(objects, manager, "Condition"))
        manager = object_attribute(objects, manager, "_lock");
    return object_has_type(objects, manager, "_thread.lock") ? manager : 0;
}

static void list_held(struct python *python, struct python_objects *objects,
                      const python_calls *calls, u64_vector *locks)
{
    uint64_t given_up = 0; // by Condition.wait(), until it returns
    VECTOR_EACH(call, calls) {
        SCOPED(vector) u64_vector managers = {0};
        python_call_list_managers(python, objects, call, &managers);
        if (!given_up && python_call_is(call, "threading", "wait"))
            given_up = lock_of(objects, python_call_variable(objects, call, 0));
        VECTOR_EACH(manager, &managers) {
            uint64_t lock = lock_of(objects, *manager);
            if (lock && lock != given_up && !python_calls_may_release(python, objects, calls, call))
                vector_push(locks, lock);
        }
    }
}

static void survey_thread(struct python *python, struct python_objects *objects,
                          struct python_survey *survey, size_t index)
{
    SCOPED(vector) python_calls calls = {0};
    SCOPED(vector) u64_vector locks = {0};
    python_list_calls(python, survey->threads.items[index].state, &calls);
    objects->reads_left = excess_u64(objects->reads_left, python->reading.items.count);
    list_held(python, objects, &calls, &locks);
    VECTOR_EACH(lock, &locks) {
        uint64_t *holder = &map_put(&survey->holders, *lock)->number;
        *holder = !*holder || *holder == index + 1 ? index + 1 : SEVERAL_HOLDERS;
    }
    VECTOR_EACH(call, &calls)
        survey->has_listeners |= python_call_is(call, "multiprocessing.pool", "_handle_results") ||
                                 python_call_is(call, "concurrent.futures.process", "run");
}

// Up to 3.12 a thread holds a lock for as long as it lives. Later, it has a handle.
static void list_endings(struct python_objects *objects, struct python_survey *survey,
                         uint64_t interpreter)
{
    uint32_t minor = objects->layout->minor;
    const char *name = minor < 13 ? "_tstate_lock" : minor == 13 ? "_handle" : "_os_thread_handle";
    SCOPED(vector) dict_entries active = {0};
    dict_list_entries(
        objects,
        object_attribute(objects, interpreter_module(objects, interpreter, "threading"), "_active"),
        &active);
    VECTOR_EACH(entry, &active) {
        uint64_t ending = object_attribute(objects, entry->value, name);
        if (minor >= 13)
            ending = object_field(objects, ending, 0);
        if (ending && ending != UINT64_MAX)
            map_put(&survey->endings, ending)->number = python_survey_find(survey, entry->hash, 0);
    }
}

const struct python_survey *python_survey(struct python *python)
{
    struct python_survey *survey = python->waits.survey;
    if (survey && survey->made_ns >= python->runtime.time_ns &&
        clock_now_ns() - survey->made_ns < SECONDS(1))
        return survey;
    survey_destroy(survey);
    survey = python->waits.survey = NEW(struct python_survey);
    python_list_threads(python, &survey->threads);
    SCOPED(python_objects) struct python_objects objects;
    python_objects_init(&objects, &python->layout, &python->cache.memory, MOST_READS);
    const struct python_thread *threads = survey->threads.items;
    for (size_t i = 0; i < survey->threads.count && objects.reads_left; i++) {
        if (!i || threads[i].interpreter != threads[i - 1].interpreter)
            list_endings(&objects, survey, threads[i].interpreter);
        survey_thread(python, &objects, survey, i);
    }
    survey->made_ns = clock_now_ns();
    return survey;
}

uint32_t python_survey_find(const struct python_survey *survey, uint64_t pthread, uint64_t state)
{
    VECTOR_EACH(thread, &survey->threads) {
        if (state ? thread->state == state : pthread && thread->pthread == pthread)
            return thread->tid;
    }
    return 0;
}

uint32_t python_infer_holder(struct python *python, struct python_objects *objects, uint64_t lock)
{
    const struct python_survey *survey = python_survey(python);
    const union map_value *known = map_find(&survey->holders, lock);
    if (!known || known->number == SEVERAL_HOLDERS)
        return 0;
    // It may have moved on since.
    const struct python_thread *holder = &survey->threads.items[known->number - 1];
    SCOPED(vector) python_calls calls = {0};
    SCOPED(vector) u64_vector locks = {0};
    python_list_calls(python, holder->state, &calls);
    list_held(python, objects, &calls, &locks);
    return u64_vector_contains(&locks, lock) ? holder->tid : 0;
}
