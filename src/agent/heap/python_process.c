#include "agent/heap/python_process.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "agent/heap/python_allocators.h"
#include "agent/heap/python_free_lists.h"
#include "agent/heap/python_stacks.h"
#include "agent/heap/record_allocation.h"
#include "agent/python/interpreter.h"
#include "agent/wait.h"

enum {
    MAX_READER_WAITS = 10000 // of a millisecond
};

struct python_process python_process;

// What the last look found. Only the thread that has set `is_busy` changes it.
static struct {
    _Atomic bool is_busy;
    const struct python_layout *layout;
    uint64_t anchor; // an address in the interpreter's library
    uint64_t era;
    uint64_t libraries; // changes when one may have come or gone
    bool is_loaded;
} looked;

// Threads without the GIL that are reading their frames.
static _Atomic unsigned reader_count;
// The thread's state in a subinterpreter.
static _Thread_local uint64_t other_state __attribute__((tls_model("initial-exec")));
// The program is the interpreter itself, so it exits once that has shut down.
static bool is_python_itself;

// Services overwrite their arguments later.
__attribute__((constructor)) static void note_program(void)
{
    const char *name = program_invocation_short_name;
    is_python_itself = !strcmp(name, "python") || !strncmp(name, "python3", strlen("python3"));
}

// A fork that has given up root can write the mailbox, so no function's address is taken from it.
// The name of a type is in the library even where the program has its own copy of the type.
static bool find_functions(const struct python_layout *layout)
{
    if (layout != looked.layout)
        looked.anchor = own_memory_word(NULL, layout->code_type_address + layout->header_bytes +
                                                  sizeof(uint64_t));
    uint64_t anchor = looked.anchor;
    struct python_functions found = {
        code_find_export(anchor, "PyGILState_GetThisThreadState"),
        code_find_export(anchor, layout->minor < 13 ? "_PyThreadState_UncheckedGet"
                                                    : "PyThreadState_GetUnchecked"),
        code_find_export(anchor, "Py_IsInitialized"),
        code_find_export(anchor, "PyMem_GetAllocator"),
        code_find_export(anchor, "PyMem_SetAllocator"),
    };
    if (!found.own_state || !found.running_state || !found.is_initialized || !found.get_allocator ||
        !found.set_allocator)
        return false;
    // The field comes before the lock of the list of interpreters and, from 3.13, a thread's id.
    uint64_t finalizing = layout->runtime.interpreters - (layout->minor < 13 ? 16 : 24);
    python_process.finalizing = memory_at(layout->runtime_address + finalizing);
    python_process.code = code_span_of(found.set_allocator);
    python_process.functions = found;
    python_process.layout = layout;
    return true;
}

// The allocators are chosen, by PYTHONMALLOC or -X dev, before the first interpreter is made, and
// that comes before the first object.
static void start_if_running(uint64_t era)
{
    const struct python_layout *layout = python_process.layout;
    bool runs = python_word_at(layout->runtime_address + layout->runtime.interpreters) &&
                !*python_process.finalizing;
    if (!(runs || is_python_itself) || !python_stacks_prepare())
        return;
    python_process.numbers_stacks = true;
    if (!runs)
        return;
    if (!python_process.has_started) {
        python_free_lists_forget();
        python_allocators_wrap();
    }
    python_process.has_started = true;
    python_process.running_era = era;
}

void python_process_look(uint64_t caller_pc)
{
    int saved = errno;
    const struct python_offer *offer = (void *)((struct heap_filter *)link_mailbox())->python_offer;
    const struct python_layout *layout = python_take_layout(offer);
    uint64_t era = python_process_era();
    uint64_t libraries = link_state() + ((uint64_t)code_unload_count << 16) + offer->version;
    bool is_news = layout != looked.layout || libraries != looked.libraries;
    bool may_start = is_news || era != looked.era || code_span_has(python_process.code, caller_pc);
    if (layout && (python_process_runs(era) ? python_allocators_may_be_lost : may_start) &&
        !atomic_exchange(&looked.is_busy, true)) {
        if (python_process_runs(era)) {
            python_allocators_wrap();
        } else {
            looked.is_loaded = is_news ? find_functions(layout) : looked.is_loaded;
            looked.layout = layout;
            looked.libraries = libraries;
            looked.era = era;
            if (looked.is_loaded)
                start_if_running(era);
        }
        looked.is_busy = false;
    }
    errno = saved;
}

void python_process_leave_parent(void)
{
    python_stacks_count_anew();
    looked.is_busy = false;
    reader_count = 0;
}

// Before 3.12, the state that Python keeps for a thread stays that of its first interpreter.
static uint64_t find_state(bool is_attached)
{
    const struct python_functions *functions = &python_process.functions;
    uint64_t own = functions->own_state();
    uint64_t running = python_process.layout->minor < 12 ? functions->running_state() : 0;
    if (LIKELY(!running || running == own) || !(is_attached || running == other_state) ||
        python_word_at(running + python_process.layout->thread.pthread) !=
            (uintptr_t)pthread_self())
        return own;
    return other_state = running;
}

uint64_t python_process_hold_state(bool is_attached)
{
    uint64_t state = find_state(is_attached);
    if (is_attached || !state)
        return state;
    reader_count++;
    if (LIKELY(!*python_process.finalizing))
        return state;
    reader_count--;
    return 0;
}

void python_process_release_state(bool is_attached)
{
    if (!is_attached)
        reader_count--;
}

bool python_process_maps_arena(uint64_t caller_pc)
{
    return python_process.has_started && !python_allocators_were_called &&
           code_span_has(python_process.code, caller_pc);
}

void python_process_shut_down(void)
{
    int saved = errno;
    python_process.has_started = false;
    python_process.running_era = 0;
    for (int waits = 0; reader_count && waits < MAX_READER_WAITS; waits++)
        sleep_briefly(MILLISECONDS(1));
    errno = saved;
    if (is_python_itself && recording_state())
        recording_end();
}

void python_process_check_shutdown(void)
{
    if (python_process_runs(python_process_era()) && *python_process.finalizing)
        python_process_shut_down();
}
