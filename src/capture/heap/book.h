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

    struct memory_usage_event last_look;
    bool must_look; // even if little has changed
    bool has_stale_gaps;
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
struct book {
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
    uint64_t next_look_ns;
};

struct block_owner {
    stack_id stack;
    thread_id thread;
};

// What the book needs to know of a thread. All zeros is a new one.
struct allocating_thread {
    uint64_t last_address;
    // What a realloc() or mremap() that has not returned has taken out of the book.
    struct heap_block moving;
    uint64_t moving_traits;
    region_vector moving_regions;
};

void book_start(struct book *book, struct writer *writer);
// Everything must have been closed.
void book_cleanup(struct book *book);
// Events from now on have this time, or the last tick before it.
static inline void book_set_time(struct book *book, uint64_t time_ns)
{
    if (time_ns >= book->time_ns + book->tick_ns)
        book->time_ns = time_ns - (time_ns - book->time_ns) % book->tick_ns;
}

void book_emit(struct book *book, enum event_kind kind, thread_id thread, const void *values);

// Each feed opens and closes a process once. HEAP_RESTATED closes one that runs on.
struct holdings *book_open(struct book *book, uint32_t pid, struct tracker *tracker);
void book_close(struct book *book, struct holdings *holdings, enum heap_fate fate);

void book_allocate(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
                   uint64_t address, uint64_t size_bytes, struct block_owner owner);
// `may_be_temporary` is false if the thread has made allocations that were not recorded. A block
// that the book does not know is from before the recording or a fork, or was not sampled.
// Returns whether it knew it.
bool book_free(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
               thread_id id, uint64_t address, bool may_be_temporary, bool is_tentative);
void book_map(struct book *book, struct holdings *holdings, struct region region);
// With a thread, it is tentative.
void book_unmap(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
                uint64_t start, uint64_t end);
// Carries out or takes back the thread's tentative release, if it has one.
void book_settle(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
                 bool took_place);

// Writes how much memory the process has, and what is behind it.
void book_look(struct book *book, struct holdings *holdings);
// Looks at every process, as often as that takes under 1% of the time, or 0.2% if sampling.
void book_look_if_due(struct book *book);

// Takes ids from the last epoch's catalog to the new one.
struct carrier;
struct carrier *carrier_create(struct writer *writer);
void carrier_destroy(struct carrier *carrier);
DEFINE_SCOPED(carrier)
void carrier_move(struct carrier *carrier, struct tracker *tracker, stack_id *stack,
                  thread_id *thread);

// Call these after the trackers' checkpoints.
void book_checkpoint(struct book *book, struct carrier *carrier);
void book_carry_thread(struct book *book, struct carrier *carrier, const struct holdings *holdings,
                       struct allocating_thread *thread);
