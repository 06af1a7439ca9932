// What the recorder and an agent that reads Python's frames tell each other (see model/wire.h).
#pragma once

#include <stdatomic.h>

#include "runtimes/python/layout.h"

// A part of the agent's mailbox. A family shares it, and its members may have loaded libpython at
// different addresses, so each checks that the layout fits it before taking a copy.
struct python_offer {
    _Atomic uint32_t version; // odd while the layout is being written
    struct python_layout layout;
};

// A copy of a code object is any number of pieces, and then its end. These tags are the same in
// every kind of agent.
enum python_tag {
    PYTHON_CODE_PIECE = 254, // the value is its size in bytes; its address, and then the bytes
    PYTHON_CODE_END = 255,   // the code object's address, and its identity
};

enum {
    PYTHON_PIECE_BYTES = 8192,
    // A longer line table is not copied, and is read by the recorder if it is still there.
    PYTHON_COPIED_TABLE_BYTES = 256 << 10,
};
