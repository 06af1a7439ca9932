// From the names that --counters takes to the counters that this machine has.
#pragma once

#include "capture/probes/pfm_names.h"
#include "capture/source.h"

struct planned_counter {
    const char *name;             // borrowed
    struct probe_counter counter; // as a perf event, with the way COUNTER_OF_PMU or 0 for software
};

typedef VECTOR(struct planned_counter) counter_plan;

// Metrics give their inputs. A counter that the machine lacks is left out, with a note; only a name
// that no machine has, or too many, is an error.
MUST_USE struct error *counter_plan_make(const text_vector *names, struct journal *journal,
                                         counter_plan *plan);
// Why the counter or metric cannot be counted here, or NULL.
struct error *counter_check(const char *name);
// Why hardware counters cannot be used here, or NULL.
struct error *counter_hardware_check(void);
// The names, between commas. The caller frees them.
char *counter_plan_text(const counter_plan *plan);
// How a thread of that process can read the counter.
struct probe_counter counter_for_process(const struct planned_counter *planned, pid_t pid,
                                         struct journal *journal);
