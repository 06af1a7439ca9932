// The CPython of the process that the heap agent is in: whether it runs, and which of its threads
// is calling.
//
// A thread that allocates is at a call, where its own frames are in order. So they are read
// directly, without the system calls that a signal handler needs. Only the interpreter's shutdown
// frees the frames of another thread, and that waits for whoever is reading them.
//
// The functions here keep errno.
#pragma once

#include "agent/heap/code.h"
#include "agent/link.h"
#include "agent/readable.h"
#include "runtimes/python/layout.h"

// Set once CPython has been found.
extern struct python_process {
    const struct python_layout *layout;
    const _Atomic uint64_t *finalizing; // not 0 once it has begun to shut down
    _Atomic uint64_t running_era;       // see python_process_runs()
    bool numbers_stacks;                // with python_stacks.h; stays true
    bool has_started;                   // and has not shut down since
    struct code_span code;
    struct python_functions {
        uint64_t (*own_state)(void);
        uint64_t (*running_state)(void); // before 3.12, that of whoever has the GIL
        int (*is_initialized)(void);
        void *get_allocator;
        void *set_allocator;
    } functions;
} python_process;

static inline uint64_t python_word_at(uint64_t address)
{
    return *(const volatile uint64_t *)memory_at(address);
}

// Changes with each visit, fork and unloaded library. Never 0.
static inline uint64_t python_process_era(void)
{
    uint64_t unloads = atomic_load_explicit(&code_unload_count, memory_order_acquire);
    return (link_state() * UINT64_C(0x9e3779b97f4a7c15) + (unloads << 32 | link_process.number))
               << 1 |
           1;
}

static inline bool python_process_runs(uint64_t era)
{
    return atomic_load_explicit(&python_process.running_era, memory_order_acquire) == era;
}

// Sees whether CPython has come or started, and if so wraps its allocators. Call it while
// recording, and outside any reservation. `caller_pc` is who called the agent, or 0.
void python_process_look(uint64_t caller_pc);
// In a forked child.
void python_process_leave_parent(void);

// While Python runs: the address of the calling thread's state, or 0. `is_attached` says that the
// thread is in Python's allocator, and so has the GIL or its like. Unless it gives 0, call
// python_process_release_state() after the last use of the frames.
uint64_t python_process_hold_state(bool is_attached);
void python_process_release_state(bool is_attached);

// Whether an anonymous mapping is for a call of Python's allocator that began before it was
// wrapped.
bool python_process_maps_arena(uint64_t caller_pc);

void python_process_shut_down(void);
// Call it before memory goes that may hold a thread's frames.
void python_process_check_shutdown(void);
