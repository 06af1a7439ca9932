// Each thread's time by what it was doing, and the stacks that say where.
//
// A thread's totals are measured. Its stacks are evidence: samples for running time, and waits for
// blocked time. No stack is taken while it waits for a CPU, so that time goes to the stacks of the
// same moments: to waits if it had just been woken, and to samples if it had been preempted.
#pragma once

#include "analysis/analysis.h"
#include "analysis/ranking.h"
#include "analysis/stack_endings.h"

enum stacks_kind {
    STACKS_SAMPLED,
    STACKS_BLOCKED,
    STACKS_QUEUED, // worked out from the other two
    STACKS_KIND_COUNT
};

// Samples or waits that have yet to be given their share of the time spent waiting for a CPU.
struct unsettled {
    u64_vector rows;     // of their ranking, where `detail` is each one's unsettled weight
    uint64_t seen_ns;    // the sum of those
    uint64_t span_ns;    // for which the thread was measured meanwhile
    uint64_t covered_ns; // the measured time that they are evidence for
    uint64_t queued_ns;
};

struct wall_thread {
    thread_id id; // under its last name
    uint64_t total_ns;
    uint64_t parts_ns[THREAD_STATE_COUNT];
    uint64_t measured_until_ns;
    uint64_t seen_ns[STACKS_KIND_COUNT];
    uint64_t wait_count;
    struct unsettled unsettled[STACKS_QUEUED];
};

// Within the `span_ns` before `end_ns`, the thread waited for a CPU for `queued_ns` at this stack.
struct queued_share {
    thread_id thread;
    stack_id stack;
    bool was_woken;
    uint64_t end_ns;
    uint64_t span_ns;
    uint64_t queued_ns;
};

// All zeros is empty.
struct wall_evidence {
    VECTOR(struct wall_thread) threads;       // by number
    struct ranking stacks[STACKS_KIND_COUNT]; // by thread number and stack
    struct stack_endings endings;
    void (*on_share)(void *listener, const struct queued_share *share); // may be NULL
    void *listener;
};

void wall_evidence_add(struct wall_evidence *evidence, const struct analysis_context *context,
                       const struct event *event);
void wall_evidence_add_states(struct wall_evidence *evidence,
                              const struct analysis_context *context, struct state_spans spans);
// Call it once, after the last event.
void wall_evidence_finish(struct wall_evidence *evidence);
void wall_evidence_cleanup(struct wall_evidence *evidence);

enum stacks_kind stacks_kind_of(enum thread_state part);
// How much of a part the thread's stacks are taken to explain.
uint64_t wall_explained_ns(const struct wall_thread *thread, const struct filter *filter,
                           enum thread_state part);
// The share of that which goes to this much of the evidence.
uint64_t wall_share_ns(const struct wall_thread *thread, const struct filter *filter,
                       enum thread_state part, struct cost cost);
