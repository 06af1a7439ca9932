// Passes a command's output on and notes when it last came. The copying has threads of its own,
// since a reader that has stalled must not hold up a deadline.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"

struct relay_stream {
    struct relay *relay;
    int ends[2];
    int destination;
    pthread_t thread;
};

struct relay {
    struct relay_stream streams[2];
    size_t count; // 1 if both outputs go to one place, which keeps them in order
    _Atomic uint64_t last_output_ns;
    atomic_bool finishing;
};

MUST_USE struct error *relay_start(struct relay *relay);
// In the forked child: makes the pipes its standard output and error.
void relay_connect(const struct relay *relay);
// Waits up to `patience_ns` for what has been written to be passed on.
void relay_finish(struct relay *relay, uint64_t patience_ns);
