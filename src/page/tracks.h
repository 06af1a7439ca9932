// What a page needs of the events themselves: series by thread, from which it draws the timeline
// and adds up the stacks of any threads and time.
#pragma once

#include "analysis/wall_evidence.h"
#include "page/series.h"
#include "page/stacks.h"
#include "pipeline/report.h"
#include "state/calls.h"

// What `key`, `count` and `amount` are.
enum track_kind {
    TRACK_SAMPLES,     // node, samples, their weight
    TRACK_UNSAMPLED,   // node of a marker, 0, CPU time that no sample stands for
    TRACK_WAITS,       // node, 1, time
    TRACK_WOKEN,       // node, 0, the part of its waits that was spent waiting for a CPU
    TRACK_PREEMPTED,   // node, 0, other time spent so
    TRACK_ALLOCATIONS, // node, blocks, bytes
    TRACK_CALLS,       // node, 1, self time
    TRACK_CPU_TIME,    // thread_state, 0, time
    TRACK_THREAD_TIME, // the same, from the wall source
    TRACK_STATES,      // the same, for each stretch on and off a CPU
    TRACK_SWITCHES,    // the same, from the scheduler's events
    TRACK_COUNTERS,    // label, 0, increase
    TRACK_LOSSES,      // label, events, 0
    TRACK_COUNT,
};

// web/src/data/recording.ts has the same numbers.
enum thread_state {
    THREAD_RUNNING,
    THREAD_RUNNABLE,
    THREAD_THROTTLED,
    THREAD_BLOCKED,
    THREAD_UNKNOWN,
    THREAD_STATE_COUNT,
};

struct tracked_thread {
    thread_id id; // under its last name
    enum thread_state state;
    uint64_t since_ns;
};

struct tracks {
    const struct analysis_context *context;
    struct page_stacks stacks;
    struct page_series series[TRACK_COUNT];
    VECTOR(struct tracked_thread) threads; // the first is no thread
    u32_vector place_of_id;
    struct map places; // by tracks_thread_key()
    struct string_pool labels;

    struct cpu_profile *cpu;
    struct wall_evidence wall;
    struct page_transactions *transactions;
    struct call_reader calls;
    u32_vector site_of_allocation; // by stack
    uint64_t heap_interval_bytes;
    double unrounded_blocks;
    double unrounded_bytes;
    u32_vector probe_counters; // labels
};

// Sources number generations apart, so a thread here is a tid, as it is to --tid. One without a tid
// goes by its name too.
uint64_t tracks_thread_key(const struct tracks *tracks, thread_id id);
// The index of a thread under any of its names.
uint32_t tracks_thread(struct tracks *tracks, thread_id id);
// The label for one of the catalog's strings.
uint32_t tracks_label(struct tracks *tracks, uint64_t string);
// From the start of the recording.
uint64_t tracks_time(const struct tracks *tracks, uint64_t time_ns);

// Reads the events that pass the request's filters, and adds "recording" to the index.
// Appends the ids of the transactions that the page has.
MUST_USE struct error *tracks_write(struct recording *recording,
                                    const struct report_request *request, struct document *document,
                                    u64_vector *transaction_ids);
