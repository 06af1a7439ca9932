// The parts of Python's reader that are about waits, and threads' names, with what they keep.
#pragma once

#include "base/map.h"
#include "runtimes/runtime.h"

#define PYTHON_GIL_MARKER "[waiting for the GIL]"
#define PYTHON_GIL_NAME "GIL"

struct python;

// All zeros is empty.
struct python_waits {
    u64_vector gils; // their addresses; interpreters may have one each
    uint64_t gils_read_ns;

    uint64_t names_interpreter;
    uint64_t active_threads; // its threading._active
    struct map name_misses;  // by thread: how often in a row no name was found

    struct python_survey *survey;
};

void python_waits_cleanup(struct python_waits *waits);

// gil.c. The GIL that a call of futex() with these first arguments waits for, or 0.
uint64_t python_awaited_gil(struct python *python, uint64_t futex, uint64_t operation);
// Marks a wait for the GIL in a walk that has been woven, or says that its thread held it.
// `flags` are those of its reading, or 0.
void python_note_gil(struct python *python, uint32_t flags, struct runtime_walk *walk);

// See struct runtime_type.
char *python_thread_name(struct runtime *runtime);
bool python_explain_wait(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait);
void python_list_tasks(struct runtime *runtime, struct task_visitor visitor);
uint64_t python_handled_signals(struct runtime *runtime);
