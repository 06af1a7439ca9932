// The events of timed calls: traced functions, scopes, pairs of static probes and imported slices.
// state/calls.h has helpers that make and read them.
#pragma once

#include <stdint.h>

#define CALL_EVENTS(X)  \
    X(EVENT_CALL, call) \
    X(EVENT_CALL_STACK, call_stack) X(EVENT_CALL_SITE, call_site) X(EVENT_MARK, mark)

#define LOSS_CALLS "calls" // entries, exits or marks

// Calls nest among those of one origin. These numbers are stored in recordings.
enum call_origin {
    CALL_OF_FUNCTION = 0,
    CALL_OF_SCOPE = 1,
    CALL_OF_USDT = 2,
    CALL_OF_IMPORT = 3,
    CALL_ORIGIN_COUNT,
    CALL_ORIGIN_MASK = 3,
};

// These bits are stored in recordings.
enum call_flag {
    CALL_SIZED = 4,      // `size` is known
    CALL_UNFINISHED = 8, // it was still open when its thread, program or the recording ended
    CALL_ABANDONED = 16, // left by a jump or an exception; it ended at the latest at this time
};

// Above these bits, `flags` has N where only every Nth call was recorded.
enum {
    CALL_EVERY_SHIFT = 8,
    MAX_CALL_EVERY = 10000000,
};

// A call ended. So callees come before their caller.
struct call_event {
    uint64_t span_ns;
    uint64_t stack; // the timed calls that were open, this one last, as frames of FRAME_NAMED
    uint64_t size;  // of its input
    uint64_t flags; // enum call_origin and enum call_flag
};

// Follows a slow call: the whole stack that it returned to.
struct call_stack_event {
    uint64_t callers; // stack
    uint64_t ending;  // enum stack_ending
};

// A function or mark that was asked for. A later one for the same function replaces it.
struct call_site_event {
    uint64_t function; // stack, of one frame
    uint64_t method;   // string; none if it is not traced
    uint64_t remark;   // string: why not, or what to bear in mind
};

// A thread passed a static probe, or a line of --at.
struct mark_event {
    uint64_t stack;     // of one frame, which names the mark
    uint64_t arguments; // string, as in: 42 "main.py"
};
