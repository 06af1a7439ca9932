// A reading is one thread's Python frames at one moment: a head, and then items, leaf first. It
// holds addresses and no text, so that it is quick to make. It is the `reading` of a struct
// stack_capture, where it is as untrusted as the rest of a target's memory.
#pragma once

#include <stdbool.h>

#include "runtimes/python/layout.h"

enum {
    MAX_PYTHON_ITEMS = 4096
};

enum python_reading_flag {
    PYTHON_READING_IS_CUT = 1,    // the outer items are missing
    PYTHON_READING_IS_LATE = 2,   // it was made a moment after the native stack was copied
    PYTHON_READING_COLLECTS = 4,  // garbage is being collected, and the thread has the GIL
    PYTHON_READING_IS_BROKEN = 8, // its items are of no use
    PYTHON_READING_HOLDS_GIL = 16,
    PYTHON_READING_LACKS_LEAF = 32, // of a late one: the innermost items are missing
    // Even if it has no frames, the interpreter's are hidden. Its start allocates in thousands of
    // places, which tell a user nothing.
    PYTHON_READING_OF_ALLOCATION = 256,
};

struct python_reading_head {
    uint32_t flags;
    uint32_t count;
};

// A frame; or, with no code, an entry to the interpreter, which ran the frames before it. An
// entry's address is on the C stack, in the native frame that ran them. 3.9 has no entries.
struct python_item {
    uint64_t address;
    uint64_t code;
    uint64_t identity; // see python_code_identity()
    int64_t offset;    // of its instruction, in bytes
};
