// Looks at the size of each heap that a runtime of the target collects itself, as Java, Go and Node
// do. Their objects never pass through an allocator that can be watched, and a static Go program
// has no agent either, so this reads from outside.
#pragma once

#include "capture/heap/live_blocks.h"

// All zeros but the first two is empty. Events go to the stream of `live`, at its time.
struct collected_heaps {
    struct live_blocks *live;
    const struct capture_settings *settings;
    struct namer *namer;     // set it before the first look
    struct tracker *tracker; // of processes that have no agent; NULL until there is one
    struct map programs;     // by file: whether it has such a runtime, plus one
    struct map processes;    // by pid
    const char *expected;    // the runtime in the launched program, until any has been seen
    uint64_t next_look_ns;
    uint64_t usual_cost_ns; // of a look
    uint64_t look_count;
};

// Of a program that is about to be launched, and may be gone before the first look.
void collected_heaps_expect(struct collected_heaps *heaps, struct binary *program);
// Looks as often as that takes under 1% of the time, or 0.2% until there is such a heap.
void collected_heaps_look_if_due(struct collected_heaps *heaps);
// See struct source.
void collected_heaps_settle(struct collected_heaps *heaps);
void collected_heaps_checkpoint(struct collected_heaps *heaps);
void collected_heaps_stop(struct collected_heaps *heaps);
void collected_heaps_cleanup(struct collected_heaps *heaps);
