#include "capture/agents/stamp_clock.h"

#include "base/clock.h"
#include "base/cycles.h"
#include "base/file.h"
#include "base/text.h"

enum {
    READING_TRIES = 4
};

static bool cycles_are_steady(void)
{
    SCOPED(memory)
    char *sources = file_text("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    char *rest = sources;
    for (const char *source; (source = strsep(&rest, " "));) {
        if (text_equals(source, CYCLES_CLOCK_SOURCE))
            return true;
    }
    return false;
}

uint64_t stamp_clock_read(const struct stamp_clock *clock)
{
    return clock->kind == WIRE_CLOCK_CYCLES ? cycles_read_in_order() : clock_now_ns();
}

// An interrupt may come between the readings, so the closest pair counts.
static struct stamp_point read_point(const struct stamp_clock *clock)
{
    uint64_t time_ns = clock_now_ns();
    struct stamp_point best = {time_ns, time_ns};
    uint64_t least = UINT64_MAX;
    for (int i = 0; clock->kind == WIRE_CLOCK_CYCLES && i < READING_TRIES; i++) {
        uint64_t before = cycles_read_in_order();
        time_ns = clock_now_ns();
        uint64_t width = cycles_read_in_order() - before;
        if (width < least) {
            least = width;
            best = (struct stamp_point){before + width / 2, time_ns};
        }
    }
    return best;
}

static double slope(struct stamp_point from, struct stamp_point to)
{
    return to.stamp > from.stamp
               ? (double)(to.time_ns - from.time_ns) / (double)(to.stamp - from.stamp)
               : 0;
}

void stamp_clock_init(struct stamp_clock *clock)
{
    bool refused = text_equals(getenv("SONDE_CLOCK") ?: "", "monotonic");
    clock->kind = !refused && cycles_are_steady() ? WIRE_CLOCK_CYCLES : WIRE_CLOCK_MONOTONIC;
    clock->first = clock->latest = read_point(clock);
    stamp_clock_advance(clock);
}

void stamp_clock_advance(struct stamp_clock *clock)
{
    clock->previous = clock->latest;
    clock->latest = read_point(clock);
    clock->recent_ns = slope(clock->previous, clock->latest);
}

double stamp_clock_unit_ns(const struct stamp_clock *clock)
{
    return slope(clock->first, clock->latest);
}

uint64_t stamp_clock_past_ns(const struct stamp_clock *clock, uint64_t stamp)
{
    uint64_t units = excess_u64(clock->latest.stamp, max_u64(stamp, clock->first.stamp));
    return excess_u64(clock->latest.time_ns,
                      (uint64_t)((double)units * stamp_clock_unit_ns(clock)));
}
