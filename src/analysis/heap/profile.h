// What the files of the heap view share.
#pragma once

#include "analysis/analysis.h"
#include "analysis/heap/collected.h"
#include "analysis/heap/growth.h"
#include "analysis/heap/suppressions.h"
#include "read/call_tree.h"

// Those that every event changes come first, to share a cache line.
enum heap_measure {
    HEAP_ALLOCATED_BYTES,
    HEAP_ALLOCATIONS,
    HEAP_PEAK_BYTES, // held when the whole heap was largest
    HEAP_LIVE_BYTES,
    HEAP_LIVE_BLOCKS, // with those that exited processes left
    HEAP_BIRTHS_NS,   // of those, added up, from the start of the recording
    HEAP_TEMPORARY_ALLOCATIONS,
    HEAP_LEAKED_BYTES,
    HEAP_GROWTH_BYTES,
    HEAP_MAPPED_BYTES,
    HEAP_FOREIGN_FREES,
    HEAP_UNTOUCHED_BYTES,
    HEAP_MAPPINGS,
    HEAP_STILL_MAPPED_BYTES,
    HEAP_MOST_TOUCHED_BYTES,  // in mappings, when all of them together had most
    HEAP_MAPPED_GROWTH_BYTES, // the part of the growth that is in mappings
    HEAP_GROWN_BLOCKS,        // as the live ones, at the time to which growth is measured
    HEAP_GROWN_AGES_NS,       // of those, added up
    HEAP_MEASURE_COUNT,
};

// Doubles, since a sample stands for a fraction of blocks. Whole numbers are exact up to 2^53.
struct tally {
    double of[HEAP_MEASURE_COUNT];
};

// The peak moves with nearly every allocation while the heap grows, so a holder's share of it is
// copied only when the holder next changes. So it is with the crest.
struct holder {
    uint64_t peak_serial; // of the peak that its tally has
    uint64_t crest_serial;
    struct {
        double held_bytes;
        double blocks;
        double births_ns;
    } at_crest;
    struct tally tally;
};

// One thread's allocations from one stack, of one class of size.
struct heap_cell {
    stack_id stack;
    thread_id thread;
    struct holder holder;
    unsigned size_class; // class n is up to 2^n bytes
    bool is_file_mapping;
    bool is_anonymous_mapping;
    // Of an anonymous mapping.
    bool is_restated; // and not yet looked at
    bool is_followed; // its process has not ended
    double touched_bytes;
    // Set by the finish.
    uint32_t site;
    call_id call;
};

// A line that calls the allocator.
struct heap_site {
    function_id function;
    string_id file;
    uint32_t line;
    // One line of Python may both allocate and map.
    uint16_t is_file_mapping;
    uint16_t is_anonymous_mapping;
};

// The memory of all the processes at one moment.
enum memory_part {
    MEMORY_RESIDENT,
    MEMORY_LIVE, // and touched
    MEMORY_GAPS,
    MEMORY_MAPPED,
    MEMORY_FILES,
    MEMORY_UNEXPLAINED,
    MEMORY_UNTOUCHED,
    MEMORY_SHARED,
    MEMORY_PART_COUNT,
};

struct memory_parts {
    uint64_t bytes[MEMORY_PART_COUNT];
};

struct memory_history {
    struct map processes; // by pid
    struct map pending;   // untouched bytes, by cell, for the next look
    struct memory_parts now;
    struct memory_parts greatest;
    struct memory_parts last; // before the last process ended
};

struct mapping_history {
    u64_vector cells;       // the indexes of those that are followed
    u64_vector ended_cells; // and of those that have ended since the greatest total
    double touched_bytes;
    double greatest_bytes;
    struct crest crest;
};

struct heap_interval {
    double allocations;
    double allocated_bytes;
    double live_bytes; // at its end
    double peak_bytes;
    uint64_t resident_bytes;
    uint64_t unexplained_bytes;
};

enum {
    SIZE_CLASSES = 64,
    RECENT_CELL_BITS = 13,
    MAX_HEAP_INTERVALS = 1 << 20,
};

struct recent_cell {
    uint64_t inverted_key;
    size_t index;
};

struct heap_profile {
    const struct analysis_context *context;
    uint64_t sample_interval_bytes;
    uint64_t begin_ns; // of the chosen time
    uint64_t end_ns;
    bool has_begun;

    VECTOR(struct heap_cell) cells;
    struct map cell_places; // index + 1
    struct recent_cell recent_cells[BIT(RECENT_CELL_BITS)];
    double live_bytes;
    double peak_bytes;
    uint64_t peak_ns;
    uint64_t peak_serial;
    struct crest crest;
    uint64_t first_event_ns;
    uint64_t allocation_events;
    uint64_t earlier_allocation_events; // before the chosen time

    struct memory_history memory;
    struct mapping_history mappings;
    struct collected_history collected;
    uint64_t interval_ns;
    uint64_t interval_end_ns;
    struct heap_interval current;
    VECTOR(struct heap_interval) intervals;
    uint64_t lost_events;
    bool has_gaps;

    // Set by the finish.
    struct tally total;
    struct pool sites;
    struct call_tree tree;
    struct table stacks_table;
    struct suppressions suppressions;
    double suppressed_bytes;
    uint64_t teardown_ns; // the crest to which some growth was measured, or 0
    char *growth_title;
    struct table growth_table;
};

static inline void tally_add(struct tally *total, const struct tally *part)
{
    for (size_t i = 0; i < HEAP_MEASURE_COUNT; i++)
        total->of[i] += part->of[i];
}

static inline uint64_t heap_round(double amount)
{
    return amount > 0 ? amount < 0x1p63 ? (uint64_t)(amount + 0.5) : INT64_MAX : 0;
}

static inline struct cell cell_measure(const struct tally *tally, enum heap_measure measure)
{
    return cell_number(heap_round(tally->of[measure]));
}

// The measure that --weight names, or else `usual`.
enum heap_measure heap_chosen_measure(const struct heap_profile *profile, enum heap_measure usual);
// Of one that --weight can name.
const char *heap_exported_name(enum heap_measure measure);
// The cell's index. What is not about single blocks goes in class 0.
size_t heap_find_cell(struct heap_profile *profile, stack_id stack, thread_id thread,
                      unsigned size_class);
// In blocks of any size, or in mappings.
bool heap_holds_anything(const struct heap_profile *profile, stack_id stack, thread_id thread);

void memory_history_add(struct heap_profile *profile, const struct event *event);
void memory_history_cleanup(struct memory_history *memory);

void mappings_take(struct heap_profile *profile, const struct event *event);
// Call it after memory_history_add(), for a memory_usage.
void mappings_take_look(struct heap_profile *profile, const struct event *event);
// At the start of the chosen time.
void mappings_begin(struct heap_profile *profile);
// Adds a note if much is in mappings. Sites must have been found.
void mappings_judge(const struct heap_profile *profile);

// Moves the cell's leak to the suppression with that index.
void heap_suppress(struct heap_profile *profile, struct heap_cell *cell, size_t rule);
// Suppresses the blocks that the C and C++ libraries keep on purpose.
void runtime_blocks_suppress(struct heap_profile *profile);
// Whether this is the loader calling libstdc++'s initialiser, which has no name once stripped.
bool heap_is_library_start(const char *callee_module, const struct function *caller);

// The innermost frame of Python's, or 0.
frame_id heap_python_frame(const struct catalog *catalog, stack_id stack);

// Finds each cell's site and path, applies suppressions, adds up, and judges the quality.
MUST_USE struct error *heap_profile_attribute(struct heap_profile *profile);

// The columns that every table of holders has, and their cells.
#define HEAP_COLUMNS                                          \
    {"allocations", COLUMN_COUNT, COLUMN_MEASURE},            \
        {"allocated_bytes", COLUMN_BYTES, COLUMN_MEASURE},    \
        {"peak_bytes", COLUMN_BYTES, COLUMN_MEASURE},         \
        {"leaked_bytes", COLUMN_BYTES, COLUMN_MEASURE},       \
    {                                                         \
        "temporary_allocations", COLUMN_COUNT, COLUMN_MEASURE \
    }
#define HEAP_CELLS(tally)                                                             \
    cell_measure(tally, HEAP_ALLOCATIONS), cell_measure(tally, HEAP_ALLOCATED_BYTES), \
        cell_measure(tally, HEAP_PEAK_BYTES), cell_measure(tally, HEAP_LEAKED_BYTES), \
        cell_measure(tally, HEAP_TEMPORARY_ALLOCATIONS)

// Tallies by key, to be listed by one measure. All zeros is empty.
struct tally_list {
    VECTOR(struct keyed_tally {
        double rank;
        uint64_t key;
        struct tally tally;
    }) rows;
    struct map places;
};

void tally_list_add(struct tally_list *list, uint64_t key, const struct tally *tally);
// The greatest first.
void tally_list_sort(struct tally_list *list, enum heap_measure measure);
void tally_list_cleanup(struct tally_list *list);

extern const struct table_maker heap_totals_table, heap_sites_table, heap_peak_table,
    heap_leaks_table, heap_growth_table, heap_mappings_table, heap_sizes_table, heap_threads_table,
    heap_suppressions_table, heap_functions_table, heap_tree_table, heap_callers_table,
    heap_stacks_table, heap_memory_table, heap_timeline_table;
