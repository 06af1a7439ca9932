// probe_cost cost: nanoseconds for each pass of a loop that is empty, reads the cycle counter, hits
// a probe of each sort, or hits an LTTng-UST tracepoint. The loops take turns, in bursts that fit
// any tracer's buffer, and the median burst counts.
// probe_cost steady RATE COUNT: hits COUNT probes, in transactions of four, at RATE a second.
#include <sonde/probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __x86_64__
#include "../../src/base/cycles_x86_64.h"
#else
#include "../../src/base/cycles_aarch64.h"
#endif

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "probe_tracepoint.h"
#else
#define lttng_ust_tracepoint(provider, name)
#endif

enum {
    BURST = 10000,
    BURSTS = 200,
};

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#define LOOP(name, ...)                                           \
    __attribute__((noinline, aligned(64))) static void name(void) \
    {                                                             \
        for (uint64_t i = 0; i < BURST; i++) {                    \
            __asm__ volatile("");                                 \
            __VA_ARGS__;                                          \
        }                                                         \
    }

LOOP(loop_empty, (void)0)
LOOP(loop_counter, __asm__ volatile("" : : "r"(cycles_read())))
LOOP(loop_probe, SONDE_PROBE(bare))
LOOP(loop_data, SONDE_PROBE_DATA(with_data, i, i))
LOOP(loop_scope, SONDE_SCOPE(scope))
LOOP(loop_lttng, lttng_ust_tracepoint(bench, bare))

static int compare(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static void measure_costs(void)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } loops[] = {{"empty", loop_empty}, {"counter", loop_counter}, {"probe", loop_probe},
                 {"data", loop_data},   {"scope", loop_scope},     {"lttng", loop_lttng}};
    enum {
        LOOPS = sizeof loops / sizeof *loops
    };
    static double times_ns[LOOPS][BURSTS];
    for (size_t burst = 0; burst < BURSTS; burst++) {
        for (size_t i = 0; i < LOOPS; i++) {
            uint64_t begin_ns = now_ns();
            loops[i].run();
            times_ns[i][burst] = (double)(now_ns() - begin_ns) / BURST;
        }
        for (uint64_t end_ns = now_ns() + 4000000; now_ns() < end_ns;)
            continue;
    }
    for (size_t i = 0; i < LOOPS; i++) {
        qsort(times_ns[i], BURSTS, sizeof(double), compare);
        printf("%s %.3f\n", loops[i].name, times_ns[i][BURSTS / 2]);
    }
}

// Work of uneven length lies between the hits, so that their times do not compress unfairly well.
static void work(uint64_t *state)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    for (uint64_t steps = *state >> 58; steps; steps--)
        __asm__ volatile("");
}

static void hit_steadily(uint64_t rate, uint64_t count)
{
    uint64_t state = 1;
    uint64_t begin_ns = now_ns();
    for (uint64_t hits = 0; hits < count; hits += 4) {
        while (hits % 1024 == 0 && now_ns() - begin_ns < hits * 1000000000 / rate)
            continue;
        SONDE_TXN_BEGIN(request);
        work(&state);
        SONDE_PROBE(parsed);
        work(&state);
        SONDE_PROBE(handled);
        work(&state);
        SONDE_TXN_END(replied);
    }
    printf("%.3f\n", (double)(now_ns() - begin_ns) / 1e9);
}

int main(int count, char **words)
{
    if (count == 4 && strcmp(words[1], "steady") == 0)
        hit_steadily(strtoull(words[2], NULL, 10), strtoull(words[3], NULL, 10));
    else
        measure_costs();
    return 0;
}
