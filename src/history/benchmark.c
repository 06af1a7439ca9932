#include "history/benchmark.h"

#include <math.h>

#include "base/file.h"
#include "base/text.h"
#include "history/launcher.h"
#include "perf/counter.h"

static void add_metric(struct benchmark *benchmark, const char *name, enum metric_kind kind,
                       const char *unit, bool advisory)
{
    vector_push(&benchmark->metrics,
                (struct metric){name, kind, unit, .advisory = advisory, .threshold_ratio = NAN});
}

struct benchmark benchmark_usual(void)
{
    struct benchmark benchmark = {.threshold_ratio = DEFAULT_THRESHOLD_RATIO,
                                  .max_time_ns = DEFAULT_MAX_TIME_NS,
                                  .timeout_ns = SECONDS(600),
                                  .warmup = 2,
                                  .runs = 30};
    add_metric(&benchmark, "wall_time", METRIC_WALL, "ns", false);
    add_metric(&benchmark, "cpu_time", METRIC_CPU, "ns", false);
    add_metric(&benchmark, "peak_memory", METRIC_MEMORY, "bytes", false);
    return benchmark;
}

static struct error *add_counter(struct benchmark *benchmark, const char *name, bool advisory)
{
    struct counter counter;
    TRY(counter_find(name, &counter));
    struct perf_event_attr attributes = perf_attributes(counter.type, counter.config);
    SCOPED(fd) int fd = perf_open(&attributes, 0, -1, 0);
    if (fd < 0)
        return error_from_errno("%s cannot be counted here (see `sonde doctor`)", name);
    add_metric(benchmark, name, METRIC_COUNTER, "", advisory);
    return NULL;
}

struct error *benchmark_add_counters(struct benchmark *benchmark, const text_vector *names)
{
    if (names->count > MAX_LAUNCH_COUNTERS)
        return error_new("name at most %d counters", MAX_LAUNCH_COUNTERS);
    VECTOR_EACH(name, names)
        TRY(add_counter(benchmark, *name, false));
    // A server's work is not the load's, which is all that these would count.
    if (!names->count && !benchmark->server &&
        !error_discard(add_counter(benchmark, "instructions", true)))
        error_discard(add_counter(benchmark, "cycles", true));
    return NULL;
}

void benchmark_cleanup(struct benchmark *benchmark)
{
    VECTOR_EACH(metric, &benchmark->metrics)
        vector_free(&metric->where);
    vector_free(&benchmark->metrics);
    vector_free(&benchmark->commands);
    vector_free(&benchmark->workloads);
    vector_free(&benchmark->sources);
}

struct short_text amount_text(double value, const char *unit)
{
    struct short_text out = {""};
    if (!(value >= 0 && value < 0x1p63))
        return out;
    if (text_equals(unit, "ns"))
        return duration_text((uint64_t)value);
    if (text_equals(unit, "bytes"))
        return size_text((uint64_t)value);
    snprintf(out.text, sizeof out.text, "%.19s%s%.11s", real_text(value).text, *unit ? " " : "",
             unit);
    return out;
}

char *job_fill(const struct job *job, const char *step)
{
    struct buffer filled = {0};
    for (const char *at = step; *at;) {
        // ${size} is the shell's.
        bool is_ours = at == step || at[-1] != '$';
        if (is_ours && text_starts_with(at, "{workload}")) {
            buffer_append_text(&filled, job->workload.words ?: "");
            at += strlen("{workload}");
        } else if (is_ours && text_starts_with(at, "{size}") && isfinite(job->workload.size)) {
            buffer_format(&filled, "%.15g", job->workload.size);
            at += strlen("{size}");
        } else {
            vector_push(&filled, (uint8_t)*at++);
        }
    }
    return buffer_text(&filled);
}
