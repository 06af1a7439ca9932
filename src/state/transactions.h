// Makes transactions of probe events, in one pass and in bounded memory.
//
// A thread has a stack of open transactions, and a hit belongs to the innermost. A suspend takes
// that one off the thread, and each resume of its token continues a copy: so a transaction that
// fans out ends once for each path, and each path has all the steps from the beginning.
#pragma once

#include "model/event.h"

enum {
    MAX_TXN_DEPTH = 64,   // one more, and the outermost counts as unfinished
    MAX_TXN_STEPS = 1024, // past it, each hit takes the place of the last
};
// Past these, the oldest suspended transaction counts as unfinished, and the oldest token that has
// been resumed cannot be resumed again.
#define MAX_WAITING_BYTES MIB(64)
#define MAX_RESUMED_BYTES MIB(16)

#define TXN_EVENTS                                                                          \
    (BIT(EVENT_PROBE) | BIT(EVENT_PROBE_DATA) | BIT(EVENT_PROBE_DETAIL) | BIT(EVENT_LOSS) | \
     BIT(EVENT_THREAD_END) | BIT(EVENT_EXEC))

// Between a suspend or a fork and the resume that follows it, the transaction was queued.
struct txn_step {
    uint64_t time_ns;
    uint64_t data[2];
    string_id name;
    thread_id thread;
    uint16_t late_ps;
    uint16_t known_counters; // bit n: counter n is known, from the step before to this one
    uint8_t role;            // enum probe_role, as the program has it
    bool has_data;
};

enum txn_fate {
    TXN_WHOLE,
    TXN_UNFINISHED, // its thread or the recording ended first, or it was never resumed
    TXN_HEADLESS,   // it ended, but its beginning was not seen
    TXN_LOST,       // hits went missing while it was open
    TXN_SKIPPED,    // it reached into time that --keep-slow left out
    TXN_FATE_COUNT,
};

// It and what it points to last until the callback returns.
struct transaction {
    // Of a whole one: the nanoseconds from the origin to its end, raised where that is needed to
    // tell two apart. So an id also says where in a recording to look.
    uint64_t id;
    enum txn_fate fate;
    uint32_t depth; // how many were open around it when it began
    const struct txn_step *steps;
    size_t step_count; // at least 1
    uint64_t omitted;  // hits before the last step that there was no room for
    // `counter_count` for each step but the first, from index `counter_count` on.
    const uint64_t *counters;
};

struct txn_rules {
    // Patterns of probes that begin and end transactions, in place of those that the program marks.
    const char *begin;
    const char *end;
    size_t counter_count;
    uint64_t origin_ns;
    void (*on_transaction)(void *context, const struct transaction *transaction);
    void *context;
};

struct txn_assembler;

struct txn_assembler *txn_assembler_create(const struct catalog *catalog, struct txn_rules rules);
void txn_assembler_destroy(struct txn_assembler *assembler);
DEFINE_SCOPED(txn_assembler)

// Takes any event, in time order.
void txn_assembler_take(struct txn_assembler *assembler, const struct event *event);
// Gives up whatever is still open or suspended.
void txn_assembler_finish(struct txn_assembler *assembler);

// For a source. The names and threads of steps taken before a new catalog mean nothing after it.
void txn_assembler_set_catalog(struct txn_assembler *assembler, const struct catalog *catalog);
// The earliest beginning from `since_ns` on of those that are open or suspended, or UINT64_MAX.
uint64_t txn_assembler_earliest_open(const struct txn_assembler *assembler, uint64_t since_ns);

static inline double txn_step_distance_ns(const struct txn_step *from, const struct txn_step *to)
{
    double distance = (double)(int64_t)(to->time_ns - from->time_ns);
    if (UNLIKELY(to->late_ps != from->late_ps))
        distance += (to->late_ps - from->late_ps) / 1000.0;
    return distance > 0 ? distance : 0;
}

static inline double transaction_duration_ns(const struct transaction *transaction)
{
    return txn_step_distance_ns(transaction->steps,
                                &transaction->steps[transaction->step_count - 1]);
}
