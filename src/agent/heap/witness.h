// Decides which allocations and releases are recorded, and writes them into the thread's ring.
//
// The inline tests are all that a call costs while the agent is dormant or is not sampling it.
#pragma once

#include "agent/heap/trail.h"

struct witness {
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
    struct trail *trail;
};

extern _Thread_local struct witness witness __attribute__((tls_model("initial-exec")));
// The link's state, or a constant 0 where a sanitizer's hooks do the recording.
extern const _Atomic uint64_t *witness_gate;

void witness_open(bool through_hooks);

static inline uint64_t witness_state(void)
{
    return atomic_load_explicit(witness_gate, memory_order_relaxed);
}

// If so, call witness_enter().
static inline bool witness_wants(uint64_t state, size_t size)
{
    if (LIKELY(!state))
        return false;
    if (UNLIKELY(state != witness.state || size >= witness.countdown))
        return true;
    witness.countdown -= size;
    return false;
}

// If so, call witness_free().
static inline bool witness_wants_free(uint64_t state, const void *block, const void *return_address)
{
    return UNLIKELY(state) &&
           (UNLIKELY(state != witness.state) ||
            atomic_load_explicit(
                &witness.filter[heap_filter_index((uintptr_t)block) & witness.filter_mask],
                memory_order_relaxed) ||
            UNLIKELY(code_span_has(code_of_loader, (uintptr_t)return_address)));
}

// Whether this allocation is recorded. If so, call the allocator and then witness_leave().
bool witness_enter(size_t size);
// `block` is NULL if the allocator failed. Returns it.
void *witness_leave(enum heap_function function, void *block, size_t size,
                    const struct caller *caller);
// Before the allocator is called. Returns whether it was recorded; a tentative one that was must be
// settled.
bool witness_free(const void *block, bool is_tentative, const void *return_address);
void witness_settle(bool took_place);

// A library is about to be loaded whose calls will not come here.
void witness_bypass(void);

// Mappings are few, and all are recorded.
void witness_map(enum heap_function function, const void *address, size_t size,
                 const struct caller *caller);
bool witness_unmap(const void *address, size_t size, bool is_tentative);
