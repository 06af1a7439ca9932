// What the txn view gathers, for its tables.
#pragma once

#include "analysis/txn/selection.h"
#include "analysis/txn/series.h"
#include "state/metrics.h"

// Together these keep the view's memory flat.
enum {
    MAX_ROUTES = 4000,  // in all categories; the rest are added up as one
    MAX_SERIES = 30000, // later routes have no segments
    MAX_EXACT_VALUES = 1 << 20,
    MAX_SLOWEST = 100,
    MAX_LISTED = 10000, // unfinished transactions, and losses
};

// The transactions of one category that passed the same probes.
struct route {
    struct category category;
    u32_vector names; // none for the routes past MAX_ROUTES
    bool abridged;    // hits were omitted before the last
    char *text;
    char *category_text;
    size_t arrival;
    // `measure_count` series for the whole, then as many for each segment if there was room.
    struct series *series;
    size_t stretch_count;
};

struct slow_txn {
    double duration_ns;
    const struct route *route;
    struct transaction transaction; // its steps and counters are copies
};

struct unfinished_txn {
    uint64_t begin_ns;
    string_id first;
    struct txn_step last;
};

struct hit_loss {
    uint64_t end_ns;
    uint64_t span_ns;
    uint64_t count;
    thread_id thread;
};

struct probe_total {
    uint64_t hits;
    uint64_t role;
};

struct txn_view {
    const struct analysis_context *context;
    struct error *failure; // of the options
    struct txn_assembler *assembler;
    struct selection selection;
    uint64_t origin_ns;

    // The measures of a stretch are its duration, then the counters, then the metrics.
    char *counter_list;
    text_vector counters;
    bound_metrics metrics;
    size_t measure_count;

    VECTOR(struct route *) routes; // by total time, once finished
    struct map routes_by_hash;
    struct route *others;
    size_t series_count;
    uint64_t value_count;
    VECTOR(struct slow_txn) slowest; // slowest first

    VECTOR(struct probe_total) probes; // by name
    VECTOR(struct unfinished_txn) unfinished;
    VECTOR(struct hit_loss) losses;
    uint64_t hits;
    uint64_t lost_hits;
    uint64_t fates[TXN_FATE_COUNT];
    uint64_t excluded;
    uint64_t abridged;
    uint64_t without_segments;
};

extern const struct table_maker *const txn_tables[];

// What was counted between the first and the last step while the transaction stayed on a thread.
// Returns which counters are known.
uint16_t txn_count_whole(const struct txn_view *view, const struct transaction *transaction,
                         uint64_t *counts);
// The transaction's steps as "a > b > c". The caller frees it.
char *txn_route_text(const struct txn_view *view, const struct transaction *transaction);
