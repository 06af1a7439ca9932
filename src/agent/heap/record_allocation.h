// Decides which allocations and releases are recorded, and writes them into the thread's ring.
//
// The inline tests are all that a call costs while the agent is dormant or is not sampling it.
#pragma once

#include "agent/heap/stack_finder.h"

struct heap_thread {
    uint64_t state;                  // of the link, when the rest was set
    uint64_t countdown;              // bytes until the next sample; 0 when all are recorded
    const heap_filter_count *filter; // the counts of `samples`, or else a constant
    size_t filter_mask;
    bool is_inside;              // the allocator, which may call itself
    struct heap_filter *samples; // NULL unless sampling
    uint64_t countdown_at_sample;
    uint64_t interval_bytes;
    uint64_t random;
    uint64_t stamp;
    unsigned stamp_uses; // how many more records may have it
    struct stack_finder *finder;
    bool has_no_finder; // it could not be made
    bool has_used_spare_finder;
};

extern _Thread_local struct heap_thread heap_thread __attribute__((tls_model("initial-exec")));
// The link's state, or a constant 0 where a sanitizer's hooks do the recording.
extern const _Atomic uint64_t *recording_gate;

void recording_open(bool through_hooks);

static inline uint64_t recording_state(void)
{
    return atomic_load_explicit(recording_gate, memory_order_relaxed);
}

// If so, call recording_enter().
static inline bool recording_wants(uint64_t state, size_t size)
{
    if (LIKELY(!state))
        return false;
    if (UNLIKELY(state != heap_thread.state || size >= heap_thread.countdown))
        return true;
    heap_thread.countdown -= size;
    return false;
}

// If so, call recording_free().
static inline bool recording_wants_free(uint64_t state, const void *block,
                                        const void *return_address)
{
    return UNLIKELY(state) &&
           (UNLIKELY(state != heap_thread.state) ||
            atomic_load_explicit(
                &heap_thread.filter[heap_filter_index((uintptr_t)block) & heap_thread.filter_mask],
                memory_order_relaxed) ||
            UNLIKELY(code_span_has(code_of_loader, (uintptr_t)return_address)));
}

// Whether this allocation is recorded. If so, call the allocator and then recording_leave().
bool recording_enter(size_t size);
// `block` is NULL if the allocator failed. Returns it.
void *recording_leave(enum heap_function function, void *block, size_t size,
                      const struct caller *caller);
// Before the allocator is called. Returns whether it was recorded; a tentative one that was must be
// settled.
bool recording_free(const void *block, bool is_tentative, const void *return_address);
void recording_settle(bool took_place);

// Writes a record that has only its tag.
void recording_tell(enum heap_tag tag);

// Nothing more is recorded in this process, and the blocks that it holds now count as leaked.
void recording_end(void);

// Mappings are few, and all are recorded.
void recording_map(enum heap_function function, const void *address, size_t size,
                   const struct caller *caller);
bool recording_unmap(const void *address, size_t size, bool is_tentative);
