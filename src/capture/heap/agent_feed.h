// Keeps the live blocks up to date from heap agents.
#pragma once

#include "capture/agents/hub.h"
#include "capture/heap/allocator.h"
#include "capture/heap/bypass.h"
#include "capture/heap/live_blocks.h"
#include "model/heap_wire.h"

// All zeros but the first three is empty. It is the hub's context.
struct agent_feed {
    struct live_blocks *live;
    struct hub *hub;
    struct allocator_watch *allocators;
    struct bypass_watch bypasses;
    uint64_t last_era;
    VECTOR(struct fed_thread *) threads;
    struct map processes; // every struct fed_process, by its address
    struct known_stack *known_stacks;
    frame_id function_frames[HEAP_FUNCTION_COUNT]; // 0 until one is needed
};

extern const struct hub_client agent_feed_client;

void agent_feed_checkpoint(struct agent_feed *feed, struct id_translator *translator);
void agent_feed_cleanup(struct agent_feed *feed);
