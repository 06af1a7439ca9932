// The memory that an agent inside a target shares with a recorder. Agents are frozen into users'
// programs, so any change but the use of a spare field needs a new WIRE_VERSION, and the recorder
// must go on reading the old one.
//
// A segment is a sealed memfd named "sonde-KIND", of which only the touched pages exist:
//
//     control | a slot for each ring | mailbox | ring | ring | ...
//
// The agent makes it, so a dormant agent needs no thread and no system call to be switched on, and
// what it has written outlives it. Neither side trusts what the other writes.
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>

#include "base/macros.h"

#define WIRE_MAGIC UINT64_C(0x455249574e4f53) // "SONWIRE"
#define WIRE_NAME_PREFIX "sonde-"
#define WIRE_ALIGNMENT KIB(64) // the largest page size
enum {
    WIRE_VERSION = 1,
    WIRE_MAX_RINGS = 2048,
    WIRE_SETTING_COUNT = 16,
};

// How an agent reaches a recorder that expects it. It connects to the abstract socket
// "sonde-" and `name` in hex, sends `password` with the segment's descriptor, and waits for
// `answer`. In the environment, this is 48 hex digits.
struct wire_invitation {
    uint64_t name;
    uint64_t password;
    uint64_t answer;
};

enum wire_clock {
    WIRE_CLOCK_CYCLES = 0,
    WIRE_CLOCK_MONOTONIC = 1,
};

// Sizes are multiples of WIRE_ALIGNMENT, and that of a ring is a power of two.
struct wire_layout {
    uint64_t magic;
    uint32_t version;
    uint32_t pid; // in the agent's own namespace
    uint64_t ring_count;
    uint64_t ring_bytes;
    uint64_t mailbox_bytes;
    uint64_t is_dormant; // set once the agent is sure not to come to a recorder by itself
    uint64_t spare[2];
};

// One thread's ring. Positions count words, and never wrap.
struct wire_slot {
    _Atomic uint32_t tid; // an agent claims a slot that has 0; the recorder frees it
    uint32_t is_borrowed; // claimed by the child of a vfork(), for a thread whose id is unknown
    char comm[16];
    _Atomic uint64_t head;
    _Atomic uint64_t lost; // records dropped, and not yet told of by a WIRE_GAP
    _Atomic uint64_t first_lost_stamp;
    _Alignas(64) _Atomic uint64_t tail; // the recorder's
};

struct wire_control {
    struct wire_layout layout;

    // The recorder writes these. The low half of `state` is a robust futex that it owns, which the
    // kernel clears if it dies. The high half numbers its visit, and is 0 until all is ready.
    _Alignas(64) _Atomic uint64_t state;
    uint32_t clock; // enum wire_clock
    uint32_t visits;
    uint64_t settings[WIRE_SETTING_COUNT]; // each kind of agent gives them its own meaning
    struct wire_invitation invitation;     // for the children that the process forks

    _Alignas(64) _Atomic uint32_t slots_used; // one more than the highest ever claimed
    _Atomic uint32_t claims;
    _Atomic uint64_t homeless; // records dropped by threads that could get no ring

    _Alignas(1024) struct wire_slot slots[WIRE_MAX_RINGS];
};

static inline bool wire_is_on(uint64_t state)
{
    return (state & FUTEX_TID_MASK) && state >> 32;
}

#define WIRE_CONTROL_BYTES \
    ((sizeof(struct wire_control) + WIRE_ALIGNMENT - 1) / WIRE_ALIGNMENT * WIRE_ALIGNMENT)

static inline uint64_t wire_ring_offset(const struct wire_layout *layout, uint64_t index)
{
    return WIRE_CONTROL_BYTES + layout->mailbox_bytes + index * layout->ring_bytes;
}

// A record never runs past the end of its ring.
struct wire_record {
    uint64_t head; // from wire_head()
    uint64_t stamp;
    uint64_t words[];
};

enum {
    WIRE_RECORD_WORDS = 2, // without any payload
    WIRE_MAX_PAYLOAD_WORDS = 4095,
    WIRE_VALUE_BITS = 44,
    WIRE_NAME_WORDS = 4,
};

enum wire_tag {
    WIRE_WRAP = 0, // only a head: the next record is at the start of the ring
    WIRE_GAP = 1,  // the value counts lost records, and the one word is the stamp of the first
    // The value is the pid of a process that should come to the recorder, with the program's name.
    WIRE_EXECING = 2,
    WIRE_EXEC_FAILED = 3,
    WIRE_SPAWNED = 4,
    WIRE_FIRST_FREE_TAG = 8, // up to 255, each kind of agent has its own
};

static inline uint64_t wire_head(unsigned tag, size_t payload_words, uint64_t value)
{
    return tag | payload_words << 8 | value << (64 - WIRE_VALUE_BITS);
}

static inline unsigned wire_tag(uint64_t head)
{
    return head & 0xff;
}

static inline size_t wire_payload_words(uint64_t head)
{
    return head >> 8 & WIRE_MAX_PAYLOAD_WORDS;
}

static inline uint64_t wire_value(uint64_t head)
{
    return head >> (64 - WIRE_VALUE_BITS);
}
