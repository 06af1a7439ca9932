// The state of the cpu view, shared by the files that make its tables.
#pragma once

#include "analysis/analysis.h"
#include "analysis/ranking.h"
#include "analysis/stack_endings.h"
#include "model/sample.h"

// CPU time that no sample stands for, shown as a function so that shares stay true.
enum gap_kind {
    GAP_KERNEL,
    GAP_BRIEF,
    GAP_OTHER, // of threads that were not seen, or that only perf events could have sampled
    GAP_KINDS
};

struct thread_tally {
    struct cost sampled;
    uint64_t metered_ns;
    uint64_t children; // threads and processes that it started
    uint64_t gap_ns[GAP_KINDS];
};

struct interval {
    uint64_t index;
    struct cost cost;
    function_id top_function;
    struct cost top_cost;
};

// A row of the source and disassembly tables.
struct listing_row {
    const char *place; // a file, or an address
    uint32_t line;
    struct call_cost cost;
    const char *text;
};

struct listing {
    function_id function;
    VECTOR(struct listing_row) rows;
    struct string_pool strings;
};

struct cpu_profile {
    const struct analysis_context *context;
    char *event; // NULL until the first sample, if the recording does not say
    string_id event_id;
    bool is_clock; // weights are nanoseconds
    bool is_imported;
    bool always_draws_weights;
    bool counts_follow_weights; // the importer worked them out so, and only rounding differs
    uint64_t period_ns;

    // From the events.
    struct ranking events;               // by name
    struct ranking stacks;               // by comm and stack
    struct ranking cycle_costs;          // by function
    VECTOR(struct thread_tally) threads; // by id
    struct stack_endings endings;
    struct ranking cuts; // by ending and stack
    uint64_t lost_samples;
    uint64_t least_period; // the weight of one sample
    uint64_t greatest_period;
    uint64_t interval_ns;
    VECTOR(struct interval) intervals;
    struct ranking interval_functions; // of the last interval

    // From finishing.
    struct cost sampled;
    struct cost total; // with the gaps
    struct call_tree tree;
    struct ranking paths;          // by comm and call
    size_t function_count;         // another view in the same report may add more
    struct call_cost *by_function; // by id
    // By frame of Python, Java or JavaScript: its own cost and that of the libraries that it
    // called.
    struct ranking with_libraries;

    struct table stacks_table;
    struct listing source;
    struct listing disassembly;
};

static inline struct cost cost_of_sample(const struct sample_event *sample)
{
    return (struct cost){sample_count(sample), sample->weight};
}

// Whether the samples of an event are weighed in nanoseconds.
bool cpu_profile_is_clock(const struct cpu_profile *profile, const char *event);
// Sets each thread's gaps and the quality's coverage.
void cpu_profile_find_gaps(struct cpu_profile *profile);
const char *gap_name(enum gap_kind kind);
// Warns if the way in which running threads were sampled makes shares untrustworthy.
void assess_sampling_method(const struct analysis_context *context);
function_id gap_function(const struct cpu_profile *profile, enum gap_kind kind);
// What a sample stood for on average.
uint64_t cpu_profile_mean_period(const struct cpu_profile *profile);
// What a flame graph draws a cost as: samples where all stand for the same, and else their weight.
uint64_t cpu_profile_drawn(const struct cpu_profile *profile, struct cost cost);
// The unit of that, or NULL if it is samples.
const char *cpu_profile_drawn_unit(const struct cpu_profile *profile);
// Fills `with_libraries`. The tree must have every stack.
void cpu_profile_charge_lines(struct cpu_profile *profile);
// Adds notes on the stacks that sonde's own walks could not follow to their end.
void cpu_profile_assess_cuts(const struct cpu_profile *profile);
// Appends the names of the heaviest few, and leaves the ranking sorted.
void append_top_modules(struct buffer *text, struct ranking *modules,
                        const struct catalog *catalog);
// Fills in the rest of the quality, with notes.
void cpu_profile_assess(const struct cpu_profile *profile);

// Whether it is another tool's totals, which came without numbers of samples.
static inline bool cpu_profile_is_uncounted(const struct cpu_profile *profile)
{
    return profile->is_imported && profile->sampled.weight && !profile->sampled.count;
}

static inline struct cell cell_time(const struct cpu_profile *profile, struct cost cost)
{
    return cell_number_if(profile->is_clock, cost.weight);
}

static inline struct cell cell_samples(const struct cpu_profile *profile, struct cost cost)
{
    return cell_number_if(!cpu_profile_is_uncounted(profile), cost.count);
}

static inline struct cell cell_part(const struct cpu_profile *profile, struct cost cost)
{
    return cell_share(cost.weight, profile->total.weight);
}

// The measures that most tables of totals have.
// clang-format off
#define COST_COLUMNS                               \
    {"share_ratio", COLUMN_RATIO, COLUMN_MEASURE}, \
    {"cpu_ns", COLUMN_NS, COLUMN_MEASURE},         \
    {"samples", COLUMN_COUNT, COLUMN_MEASURE}
// clang-format on
#define COST_CELLS(profile, cost) \
    cell_part(profile, cost), cell_time(profile, cost), cell_samples(profile, cost)

// Whether a row of this cost is within --min and --max.
bool cpu_profile_shows(const struct cpu_profile *profile, struct cost cost);

extern const struct table_maker cpu_functions_table, cpu_modules_table, cpu_commands_table,
    cpu_threads_table, cpu_lines_table, cpu_events_table, cpu_intervals_table, cpu_tree_table,
    cpu_callers_table, cpu_stacks_table, cpu_source_table, cpu_disassembly_table;
