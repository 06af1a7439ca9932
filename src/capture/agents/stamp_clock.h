// Converts agents' stamps to CLOCK_MONOTONIC. The two are read together at every drain, and stamps
// are interpolated between the last two readings, so no error builds up.
#pragma once

#include "model/wire.h"

struct stamp_point {
    uint64_t stamp;
    uint64_t time_ns;
};

struct stamp_clock {
    enum wire_clock kind;
    struct stamp_point first;
    struct stamp_point previous;
    struct stamp_point latest;
    double recent_ns; // for each unit, from `previous` to `latest`
};

// Uses the cycle counter where the kernel trusts it, unless SONDE_CLOCK is "monotonic".
void stamp_clock_init(struct stamp_clock *clock);
uint64_t stamp_clock_read(const struct stamp_clock *clock);
void stamp_clock_advance(struct stamp_clock *clock);
// The length of a unit, over all the time so far.
double stamp_clock_unit_ns(const struct stamp_clock *clock);
// For a stamp of any age.
uint64_t stamp_clock_past_ns(const struct stamp_clock *clock, uint64_t stamp);

// The result lies between the last two readings.
static inline uint64_t stamp_clock_ns(const struct stamp_clock *clock, uint64_t stamp)
{
    uint64_t units = excess_u64(min_u64(stamp, clock->latest.stamp), clock->previous.stamp);
    return clock->previous.time_ns + (uint64_t)(int64_t)((double)(int64_t)units * clock->recent_ns);
}
