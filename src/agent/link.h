// An agent's link to a recorder: the shared segment of model/wire.h, and the meeting.
//
// Each agent links a copy of this and of ring.c, and defines `link_settings`. Nothing here
// allocates, takes a lock, raises a signal, changes errno, is a cancellation point, or touches a
// vector register.
#pragma once

#include "base/clock.h"
#include "base/cycles.h"
#include "model/wire.h"

struct link_settings {
    const char *kind;     // as the recorder's hub_client has it
    const char *variable; // likewise
    size_t ring_bytes;
    size_t mailbox_bytes;
    bool waits; // a thread whose ring is full waits, rather than drop records
    // If not 0, a thread that writes little stays in this much of its ring.
    size_t quiet_bytes;
    uint64_t patience_ns; // the longest wait for a recorder that is alive but makes no progress
    // Called in a forked child, once it has a segment of its own. May be NULL.
    void (*forked)(void);
};

extern const struct link_settings link_settings;
// Never NULL. Without a segment, it says that no recorder is there.
extern struct wire_control *link_control;

// Call it once. Makes the segment, and waits for the recorder that the environment names to accept
// it. If there is none, the agent is dormant, and keeps one descriptor open to be found by.
void link_open(void);
// For an agent that is being unloaded. Threads that are still in its code come to no harm.
void link_close(void);

// Equal values mean the same visit of the same recorder.
static inline uint64_t link_state(void)
{
    return atomic_load_explicit(&link_control->state, memory_order_acquire);
}

static inline bool link_is_on(void)
{
    return wire_is_on(link_state());
}

static inline uint64_t link_stamp(void)
{
    return LIKELY(link_control->clock == WIRE_CLOCK_CYCLES) ? cycles_read() : clock_now_ns();
}

// Later than all that the thread has done so far, as other CPUs see it.
static inline uint64_t link_stamp_in_order(void)
{
    return LIKELY(link_control->clock == WIRE_CLOCK_CYCLES) ? cycles_read_in_order()
                                                            : clock_now_ns();
}

// Mapped on first use. NULL if it cannot be. A forked child has a new, empty one, which may be at
// another address; the old address stays valid, and reads as zeros.
void *link_mailbox(void);

// Zeroed private memory, straight from the kernel, or NULL. A forked child has a copy.
void *link_private_memory(size_t size);

// For ring.c.
struct ring_writer;
// The writer for a slot, with its ring mapped; NULL if that fails. It reads as zeros after a fork.
struct ring_writer *link_writer(size_t index);
// Gives a child that was made without fork(), as by clone(), a segment of its own.
void link_check_fork(void);
