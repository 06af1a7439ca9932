// The calling thread's ring. To write a record:
//
//     struct wire_record *record = ring_reserve(1);
//     if (record) {
//         record->stamp = link_stamp();
//         record->words[0] = ...;
//         ring_commit(record, TAG, 1, value);
//     }
//
// A thread claims a ring with its first record, and the recorder frees it once the thread is gone,
// so there is no destructor for a late record to come after. Whether a recorder is still there is
// checked only every RING_STRIDE_WORDS. See link.h for what this code never does.
#pragma once

#include "agent/link.h"

enum {
    RING_STRIDE_WORDS = 8192
};

struct ring_writer {
    _Alignas(64) uint64_t *next;
    uint64_t *limit; // there is room up to here
    struct wire_slot *slot;
    uint64_t *words;
    uint64_t lap;          // the position of words[0]
    uint64_t stalled_tail; // one more than the tail for which patience ran out
    uint64_t stride_ns;    // when it last took the slow path, if there is a quiet part
    bool is_whole;         // the agent has made all its pages, so it need not stay in that part
    volatile bool busy;    // between reserve and commit, which a signal handler may interrupt
    void *kept;            // the agent's own; it passes to the next thread that has this ring
};

// Never NULL.
extern _Thread_local struct ring_writer *ring_of_thread __attribute__((tls_model("initial-exec")));

struct wire_record *ring_reserve_slowly(size_t payload_words);

// NULL where the slow path is needed. It calls nothing.
static inline struct wire_record *ring_reserve_quickly(size_t payload_words)
{
    struct ring_writer *ring = ring_of_thread;
    if (UNLIKELY(ring->busy))
        return NULL;
    ring->busy = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (LIKELY((uintptr_t)ring->next + (WIRE_RECORD_WORDS + payload_words) * sizeof(uint64_t) <=
               (uintptr_t)ring->limit))
        return (struct wire_record *)ring->next;
    ring->busy = false;
    return NULL;
}

// NULL if no recorder is there, or else if the record is lost, which is counted.
static inline struct wire_record *ring_reserve(size_t payload_words)
{
    return ring_reserve_quickly(payload_words) ?: ring_reserve_slowly(payload_words);
}

// `payload_words` may be fewer than were reserved.
static inline void ring_commit(struct wire_record *record, unsigned tag, size_t payload_words,
                               uint64_t value)
{
    struct ring_writer *ring = ring_of_thread;
    record->head = wire_head(tag, payload_words, value);
    ring->next = record->words + payload_words;
    atomic_store_explicit(&ring->slot->head, ring->lap + (uint64_t)(ring->next - ring->words),
                          memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    ring->busy = false;
}

// Gives up a reservation.
static inline void ring_cancel(void)
{
    ring_of_thread->busy = false;
}

// Waits until the recorder has handled all that this thread has committed. False if the recorder
// has gone, or patience ran out.
bool ring_await_recorder(void);
// Lets the thread wait again for a recorder that has not moved since patience ran out.
static inline void ring_renew_patience(void)
{
    ring_of_thread->stalled_tail = 0;
}
