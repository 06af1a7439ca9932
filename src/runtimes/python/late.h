// Python's frames for a sample whose thread ran on before anybody could read them.
//
// A running thread makes a call in less time than it takes to read one frame. So its frames are
// copied twice in one system call, and a *late reading* has only the outer ones on which
// the copies agree (late_reading.c). That is a stack that did happen, but not at the sample.
//
// The sample's own registers say which frame was running and at which instruction. The innermost
// function and line are taken from those, and the callers from the late reading if it has that
// frame, or else from the latest one that had it at that line (late_match.c). Failing both, a
// sample of the interpreter alone may take the late reading as it is, if that has its innermost
// frames. One of native code never does. Any other sample is unread: its time must not go to a
// caller.
#pragma once

#include "runtimes/python/python.h"

// A reading that is later than this may find the thread at other work, or asleep.
#define PYTHON_FAIR_LATENESS_NS MICROSECONDS(200)

// A late reading is one of reading.h, followed by its time and then one of these for each item.
// Then come copies of the code objects that are new, since those may be gone before they are named.
// Each is an item, a size, and that many bytes for python_learn_pieces(), padded to 8.
struct python_bytecode {
    uint64_t start;
    uint64_t size;
};

// Appends a late reading of the thread in question, or nothing if there is none to be had.
// Returns whether its frames changed meanwhile.
bool python_read_late(struct python *python, struct buffer *out);
void python_late_threads_cleanup(struct map *threads);

// Weaves in what fits the walk. `reading` is a late one; if it is empty, one is made now.
void python_weave_late(struct python *python, struct cursor reading, struct runtime_walk *walk);
void python_history_destroy(struct python_history *history);
