// A figure that was measured some other way: a run of a benchmark, a record of another tool.
#pragma once

#include <stdint.h>

#define MEASUREMENT_EVENTS(X) X(EVENT_MEASUREMENT, measurement)

struct measurement_event {
    uint64_t name; // string: a function or a command
    uint64_t kind; // string: which of its costs this is; may be empty
    uint64_t unit; // string
    double amount;
    double size; // of its input; NaN if it is not known
};
