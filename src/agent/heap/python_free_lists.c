#include "agent/heap/python_free_lists.h"

#include <errno.h>
#include <pthread.h>

#include "agent/heap/python_free_list_search.h"
#include "agent/heap/record_allocation.h"

enum {
    ADDED_COUNT = 1 << 20,
    ARRAY_IS_OFF = -1,
};

enum progress {
    UNSOUGHT,
    SEEKING,
    FOUND,
    NOT_FOUND,
};

bool python_free_lists_are_off;

static _Atomic enum progress progress;
static struct python_free_lists lists;
static uint64_t first_home;
static uint64_t told_era; // in which the recorder was told that they are not found

// Python's own, for the kinds that are objects. They outlast an interpreter, as ours may.
static python_releaser *destructors[PYTHON_DICT_KEYS];
static void destroy_list(void *object);
static void destroy_dict(void *object);
static python_releaser *const our_destructors[] = {destroy_list, destroy_dict};

void python_free_lists_forget(void)
{
    progress = UNSOUGHT;
}

static inline int32_t *count_of(uint64_t home, uint32_t offset)
{
    return (int32_t *)(home + offset);
}

static inline bool has_added_count(int32_t count)
{
    return count > ADDED_COUNT / 2;
}

static inline bool needs_destructors(void)
{
    return python_process.layout->minor < 13;
}

static inline void replace(python_releaser **slot, python_releaser *old, python_releaser *new)
{
    if (*slot == old)
        *slot = new;
}

// The count of a list that Python has turned off is negative.
static void turn_chains(uint64_t home, bool off)
{
    for (size_t i = 0; i < lists.chains; i++) {
        int32_t *count = count_of(home, lists.chain_counts[i]);
        if (*count >= 0 && has_added_count(*count) != off)
            *count += off ? ADDED_COUNT : -ADDED_COUNT;
    }
}

// As a full collection does.
static inline void empty_arrays(uint64_t home)
{
    for (size_t kind = 0; kind < PYTHON_ARRAY_KINDS; kind++) {
        const struct python_free_array *array = &lists.arrays[kind];
        int32_t *count = count_of(home, array->count);
        while (*count > 0)
            array->free(((void **)(home + array->items))[--*count]);
    }
}

// For when that has changed, or Python has undone it.
__attribute__((noinline)) static void turn(uint64_t home, bool off)
{
    turn_chains(home, off);
    if (lists.has_arrays && off)
        empty_arrays(home);
    for (size_t kind = 0; lists.has_arrays && kind < PYTHON_ARRAY_KINDS; kind++) {
        int32_t *count = count_of(home, lists.arrays[kind].count);
        if (!needs_destructors() && *count <= 0)
            *count = off ? ARRAY_IS_OFF : 0;
        else if (needs_destructors() && !off && kind != PYTHON_DICT_KEYS)
            replace(lists.arrays[kind].destructor, our_destructors[kind], destructors[kind]);
    }
    // Where each thread has its own, nothing tells which is the last.
    python_free_lists_are_off =
        off || home != first_home || python_process.layout->is_free_threaded;
}

// 0 unless the thread may use Python's objects. Before 3.12, it is that of whoever has the GIL.
static inline uint64_t attached_state(void)
{
    const struct python_layout *layout = python_process.layout;
    uint64_t state = python_process.has_started && !*python_process.finalizing
                         ? python_process.functions.running_state()
                         : 0;
    return state && (layout->minor >= 12 ||
                     python_word_at(state + layout->thread.pthread) == (uintptr_t)pthread_self())
               ? state
               : 0;
}

static inline void tend(uint64_t home)
{
    bool off = wire_is_on(recording_state());
    int32_t floats = *count_of(home, lists.chain_counts[0]);
    if (UNLIKELY(floats < 0))
        return;
    if (UNLIKELY(!off || !has_added_count(floats)))
        turn(home, off);
    if (!off || !needs_destructors())
        return;
    empty_arrays(home);
    for (size_t kind = 0; kind < COUNT_OF(destructors); kind++)
        replace(lists.arrays[kind].destructor, destructors[kind], our_destructors[kind]);
}

// Python's destructor limits its recursion only if it finds itself in the object's type. So it is
// put back for the call, and for good in a subtype that has inherited ours.
static inline void destroy(enum python_array_kind kind, void *object)
{
    replace(python_destructor_of(object), our_destructors[kind], destructors[kind]);
    destructors[kind](object);
    uint64_t state = progress == FOUND ? attached_state() : 0;
    if (state)
        tend(python_free_lists_home(state));
}

static void destroy_list(void *object)
{
    destroy(PYTHON_LISTS, object);
}

static void destroy_dict(void *object)
{
    destroy(PYTHON_DICTS, object);
}

// False if another tool has put in its own.
static bool take_destructors(void)
{
    for (size_t kind = 0; kind < COUNT_OF(destructors); kind++) {
        python_releaser *current = *lists.arrays[kind].destructor;
        if (code_span_has(python_process.code, (uintptr_t)current))
            destructors[kind] = current;
        else if (current != our_destructors[kind])
            return false;
    }
    return true;
}

// Without a GIL, Python has by now chosen the heap for an object, and making another would undo it.
__attribute__((noinline)) static void seek(uint64_t home, bool is_for_object)
{
    int saved = errno;
    enum progress expected = UNSOUGHT;
    if (!(is_for_object && python_process.layout->is_free_threaded) &&
        python_process.functions.is_initialized() &&
        atomic_compare_exchange_strong(&progress, &expected, SEEKING)) {
        first_home = home;
        bool is_found =
            python_free_lists_search(home, &lists) && (!needs_destructors() || take_destructors());
        progress = is_found ? FOUND : NOT_FOUND;
    }
    if (progress == NOT_FOUND && told_era != python_process_era()) {
        told_era = python_process_era();
        recording_tell(HEAP_RECYCLES);
    }
    errno = saved;
}

void python_free_lists_tend(bool is_for_object)
{
    uint64_t state = heap_thread.is_inside ? 0 : attached_state();
    if (UNLIKELY(!state))
        return;
    uint64_t home = python_free_lists_home(state);
    if (UNLIKELY(progress != FOUND) && wire_is_on(recording_state()))
        seek(home, is_for_object);
    if (LIKELY(progress == FOUND))
        tend(home);
}
