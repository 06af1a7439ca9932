// A thread that wants the GIL waits on a futex inside the GIL's own struct, so the arguments of its
// system call tell that wait from any other, with no symbols. That holds for glibc; musl's
// condition variables keep their futexes on the waiters' stacks.
#include <linux/futex.h>
#include <pthread.h>

#include "base/clock.h"
#include "runtimes/python/python.h"

enum {
    MAX_INTERPRETERS = 256,
    // From its holder: whether it is locked, a count, and two condition variables with mutexes.
    GIL_TAIL_BYTES = 3 * sizeof(uint64_t) + 2 * (sizeof(pthread_cond_t) + sizeof(pthread_mutex_t)),
};

static const u64_vector *list_gils(struct python *python)
{
    const struct python_layout *layout = &python->layout;
    const struct target_memory *memory = &python->runtime.memory;
    struct python_waits *waits = &python->waits;
    uint64_t now_ns = clock_now_ns();
    if (waits->gils.count && now_ns - waits->gils_read_ns < MILLISECONDS(250))
        return &waits->gils;
    waits->gils_read_ns = now_ns;
    SCOPED(vector) u64_vector found = {0};
    if (layout->runtime.gil)
        vector_push(&found, layout->runtime_address + layout->runtime.gil);
    uint64_t next = layout->runtime_address + layout->runtime.interpreters;
    for (size_t i = 0; !layout->runtime.gil && i < MAX_INTERPRETERS; i++) {
        uint64_t interpreter = target_word(memory, next);
        if (!interpreter)
            break;
        uint64_t gil = target_word(memory, interpreter + layout->interpreter.gil);
        if (gil && !u64_vector_contains(&found, gil))
            vector_push(&found, gil);
        next = interpreter + layout->interpreter.next;
    }
    // The last samples of a process are looked at when it has gone.
    if (found.count)
        waits->gils.count = 0;
    VECTOR_EACH(gil, &found)
        vector_push(&waits->gils, *gil);
    return &waits->gils;
}

uint64_t python_awaited_gil(struct python *python, uint64_t futex, uint64_t operation)
{
    uint32_t command = (uint32_t)operation & (uint32_t)FUTEX_CMD_MASK;
    if (!(operation & FUTEX_PRIVATE_FLAG) ||
        (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET))
        return 0;
    const u64_vector *gils = list_gils(python);
    VECTOR_EACH(gil, gils) {
        if (futex - (*gil + python->layout.gil.holder) < GIL_TAIL_BYTES)
            return *gil;
    }
    return 0;
}

// Between the interpreter and the C library's frames that it waits in.
static void insert_marker(struct python *python, struct walk_trace *trace)
{
    size_t place = 0;
    while (place < trace->count && !word_is_token(trace->addresses[place]) &&
           !python_is_in_walk(python, &(struct walk_trace){trace->addresses + place, 1}))
        place++;
    if (place == trace->count || trace->count == trace->capacity)
        return;
    size_t moved_bytes = (trace->count++ - place) * sizeof(uint64_t);
    memmove(trace->addresses + place + 1, trace->addresses + place, moved_bytes);
    memmove(trace->stack_pointers + place + 1, trace->stack_pointers + place, moved_bytes);
    trace->addresses[place] = token_table_marker(python->runtime.tokens, PYTHON_GIL_MARKER);
    trace->stack_pointers[place] = 0;
}

// The GIL may have changed hands before a late reading, but the interpreter does not run without
// it.
static bool holds_gil(const struct python *python, uint32_t flags, const struct runtime_walk *walk)
{
    if (walk->ending == STACK_UNREAD || !walk->trace->count)
        return false;
    uint64_t leaf = walk->trace->addresses[0];
    return flags & PYTHON_READING_HOLDS_GIL ||
           (flags & PYTHON_READING_IS_LATE && !python->layout.is_free_threaded &&
            !walk->in_kernel && (word_is_hidden(leaf) || word_is_token(leaf)));
}

void python_note_gil(struct python *python, uint32_t flags, struct runtime_walk *walk)
{
    const uint64_t *registers = walk->registers->values;
    if (python_awaited_gil(python, registers[REGISTER_FIRST_ARGUMENT],
                           registers[REGISTER_SECOND_ARGUMENT])) {
        insert_marker(python, walk->trace);
        walk->awaited_lock = PYTHON_GIL_NAME;
    } else if (holds_gil(python, flags, walk) &&
               list_gils(python)->count == 1) { // a reading does not say which of several
        walk->held_lock = PYTHON_GIL_NAME;
    }
}
