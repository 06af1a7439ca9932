// What each recorded process holds, and the events that say so. Agents and uprobes both feed it.
#pragma once

#include "capture/heap/block_table.h"
#include "capture/tracker.h"

// Blocks from this size up are looked at page by page.
#define LARGE_BLOCK_BYTES KIB(256)

// A part of what one call of mmap() gave.
struct region {
    uint64_t start;
    uint64_t end;
    stack_id stack;
    thread_id thread;
    bool is_file;
};

typedef VECTOR(struct region) region_vector;

struct holdings {
    uint32_t pid;
    unsigned feed_count;
    thread_id thread;        // any of its threads; 0 until it has allocated
    struct tracker *tracker; // knows its code
    struct block_table blocks;
    struct map large_blocks; // by address
    region_vector regions;   // sorted, without overlaps
    double live_bytes;       // estimated, if sampled

    struct memory_usage_event last_usage;
    uint64_t last_shared_memory_bytes; // with the agent's own rings
    bool must_measure;                 // even if little has changed
    bool has_stale_gaps;
    bool is_shutting_down; // its blocks are no longer followed, so its memory is not measured
    uint64_t next_gap_count_ns;
};

// An allocation or a release that has been written, and can be repeated.
struct written_event {
    uint64_t owner; // its stack and thread
    uint64_t size_bytes;
    uint64_t ending; // of a release: its age and traits, made into a number other than 0
    event_mark mark;
};

enum {
    WRITTEN_EVENT_BITS = 12
};

// All zeros but the first three is empty.
struct live_blocks {
    struct source *source;
    const struct heap_settings *settings;
    struct journal *journal;
    struct writer *writer;
    uint32_t stream;
    struct repeats *repeats;
    struct written_event *written; // by hash
    uint64_t time_ns;
    uint64_t tick_ns;
    struct map holdings; // by pid
    uint64_t next_measure_ns;
};

struct block_owner {
    stack_id stack;
    thread_id thread;
};

// What must be known of a thread. All zeros is a new one.
struct allocating_thread {
    uint64_t last_address;
    // What a realloc() or mremap() that has not returned has taken out of the live blocks.
    struct heap_block moving;
    uint64_t moving_traits;
    region_vector moving_regions;
};

void live_blocks_start(struct live_blocks *live, struct writer *writer);
// Everything must have been closed.
void live_blocks_cleanup(struct live_blocks *live);
// Events from now on have this time, or the last tick before it.
static inline void live_blocks_set_time(struct live_blocks *live, uint64_t time_ns)
{
    if (time_ns >= live->time_ns + live->tick_ns)
        live->time_ns = time_ns - (time_ns - live->time_ns) % live->tick_ns;
}

void live_blocks_emit(struct live_blocks *live, enum event_kind kind, thread_id thread,
                      const void *values);

// Each feed opens and closes a process once. HEAP_RESTATED closes one that runs on.
struct holdings *live_blocks_open(struct live_blocks *live, uint32_t pid, struct tracker *tracker);
void live_blocks_close(struct live_blocks *live, struct holdings *holdings, enum heap_fate fate);

void live_blocks_allocate(struct live_blocks *live, struct holdings *holdings,
                          struct allocating_thread *thread, uint64_t address, uint64_t size_bytes,
                          struct block_owner owner);
// `may_be_temporary` is false if the thread has made allocations that were not recorded. A block
// that is not known is from before the recording or a fork, or was not sampled.
// Returns whether it knew it.
bool live_blocks_free(struct live_blocks *live, struct holdings *holdings,
                      struct allocating_thread *thread, thread_id id, uint64_t address,
                      bool may_be_temporary, bool is_tentative);
void live_blocks_map(struct live_blocks *live, struct holdings *holdings, struct region region);
// With a thread, it is tentative.
void live_blocks_unmap(struct live_blocks *live, struct holdings *holdings,
                       struct allocating_thread *thread, uint64_t start, uint64_t end);
// Carries out or takes back the thread's tentative release, if it has one.
void live_blocks_settle(struct live_blocks *live, struct holdings *holdings,
                        struct allocating_thread *thread, bool took_place);

// Writes how much memory the process has, and what is behind it.
void live_blocks_measure(struct live_blocks *live, struct holdings *holdings);
// Looks at every process, as often as that takes under 1% of the time, or 0.2% if sampling.
void live_blocks_measure_if_due(struct live_blocks *live);

// Takes ids from the last epoch's catalog to the new one.
struct id_translator;
struct id_translator *id_translator_create(struct writer *writer);
void id_translator_destroy(struct id_translator *translator);
DEFINE_SCOPED(id_translator)
void id_translator_move(struct id_translator *translator, struct tracker *tracker, stack_id *stack,
                        thread_id *thread);

// Call these after the trackers' checkpoints.
void live_blocks_checkpoint(struct live_blocks *live, struct id_translator *translator);
void live_blocks_translate_thread(struct live_blocks *live, struct id_translator *translator,
                                  const struct holdings *holdings,
                                  struct allocating_thread *thread);
