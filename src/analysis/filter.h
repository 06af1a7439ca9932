// Chooses the events that an analysis sees: by thread, CPU, time and stack. A test applies to every
// event that has the thing tested, whatever its kind. Losses always pass the tests of threads.
#pragma once

#include "analysis/functions.h"
#include "base/map.h"
#include "model/event.h"

#define TIME_ABSOLUTE BIT(63)

// An empty list lets everything pass.
struct filter_settings {
    u64_vector pids;
    u64_vector tids;
    text_vector comms;
    u64_vector cpus;
    uint64_t begin_ns; // from the start of the recording, or with TIME_ABSOLUTE on its clock
    uint64_t end_ns;   // likewise; 0 for its end
    text_vector focus;
    text_vector excluded_functions;
    text_vector excluded_sources;
};

struct filter {
    const struct filter_settings *settings;
    const struct catalog *catalog;
    struct function_table *functions;
    uint64_t begin_ns; // on the recording's clock, inclusive
    uint64_t end_ns;
    bool tests_threads;
    bool tests_stacks;
    bool tests_anything;

    VECTOR(uint8_t) thread_verdicts;
    VECTOR(uint8_t) frame_marks;
    VECTOR(uint8_t) stack_marks;
    struct map field_places; // by schema
    VECTOR(struct event) kept;
};

void filter_init(struct filter *filter, const struct filter_settings *settings,
                 const struct catalog *catalog, struct function_table *functions,
                 uint64_t recording_begin_ns);
void filter_cleanup(struct filter *filter);

bool filter_allows_thread(const struct filter *filter, thread_id id);
bool filter_allows_cpu(const struct filter *filter, uint64_t cpu);
// The result lasts until the next call. An event with a `span_ns` passes if its span overlaps.
struct event_batch filter_apply(struct filter *filter, struct event_batch events);
// The part of `amount`, spread evenly over an event's span, that lies in the chosen time.
uint64_t filter_prorate(const struct filter *filter, uint64_t time_ns, uint64_t span_ns,
                        uint64_t amount);
