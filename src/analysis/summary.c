// The facts of a recording, which lead its summary.
#include <inttypes.h>

#include "analysis/analysis.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

static void *summary_create(const struct analysis_context *context)
{
    return (void *)context;
}

static void add_fact(struct table_sink *sink, const char *name, const char *format, ...)
    PRINTF_LIKE(3, 4);
static void add_fact(struct table_sink *sink, const char *name, const char *format, ...)
{
    SCOPED(memory) char *value = FORMAT_ARGUMENTS(format);
    SINK_ROW(sink, cell_text(name), cell_text(value));
}

static const char *text_of(const struct info *info, const char *key)
{
    return info_get(info, key) ?: "?";
}

static void add_time(const struct analysis_context *context, struct table_sink *sink)
{
    const struct info *info = context->info;
    uint64_t dropped_ns = excess_u64(context->begin_ns, info_number(info, "start_ns", UINT64_MAX));
    time_t seconds = (time_t)((info_number(info, "start_unix_ns", 0) + dropped_ns) / SECONDS(1));
    char date[64] = "";
    struct tm local;
    if (info_get(info, "start_unix_ns") && localtime_r(&seconds, &local))
        strftime(date, sizeof date, " from %F %T %Z", &local);
    SCOPED(buffer) struct buffer text = {0};
    uint64_t span_ns = context->end_ns - context->begin_ns;
    bool is_timeless = !span_ns && text_equals(text_of(info, "clock"), "none");
    buffer_format(&text, "%s%s", is_timeless ? "totals without times" : duration_text(span_ns).text,
                  date);
    if (dropped_ns)
        buffer_format(&text, " (the %s before were dropped)", duration_text(dropped_ns).text);
    if (info_get(info, "exit_code"))
        buffer_format(&text, ", exit status %s", text_of(info, "exit_code"));
    add_fact(sink, "recorded", "%s", buffer_text(&text));
}

static void add_sampling_fact(const struct info *info, struct table_sink *sink)
{
    const char *method = info_get(info, INFO_CPU_METHOD) ?: "";
    const char *how = text_equals(method, CPU_METHOD_TIMER)
                          ? "by timers at the scheduler's tick, with which a loop may keep step"
                      : text_equals(method, CPU_METHOD_STOPS)      ? "by ptrace stops"
                      : info_number(info, "cpu.kernel_sampled", 0) ? "user and kernel"
                                                                   : "user code only";
    if (text_equals(method, CPU_METHOD_NONE))
        add_fact(sink, "sampling", "none; only each thread's CPU time");
    else
        add_fact(sink, "sampling", "%s at %s Hz, %s", text_of(info, "cpu.events"),
                 text_of(info, "cpu.frequency_hz"), how);
}

// What decides whether times of a few nanoseconds can be compared between two recordings.
static void add_probe_facts(const struct info *info, struct table_sink *sink)
{
    if (info_get(info, "probes.clock_hz"))
        add_fact(sink, "probe clock",
                 text_equals(text_of(info, "agent.clock"), "monotonic")
                     ? "CLOCK_MONOTONIC, in place of the cycle counter"
                     : "the cycle counter, at %.3f MHz",
                 (double)info_number(info, "probes.clock_hz", 0) / 1e6);
    if (info_get(info, "machine.boot_parameters"))
        add_fact(sink, "boot parameters", "%s", text_of(info, "machine.boot_parameters"));
    if (info_get(info, "target.peak_resident_bytes"))
        add_fact(sink, "target's memory",
                 "%s resident (at most %s), %s locked, %s in huge pages, %s swapped, as last seen",
                 size_text(info_number(info, "target.resident_bytes", 0)).text,
                 size_text(info_number(info, "target.peak_resident_bytes", 0)).text,
                 size_text(info_number(info, "target.locked_bytes", 0)).text,
                 size_text(info_number(info, "target.huge_page_bytes", 0)).text,
                 size_text(info_number(info, "target.swapped_bytes", 0)).text);
}

static void fill_recording(void *state, struct table_sink *sink)
{
    const struct analysis_context *context = state;
    const struct info *info = context->info;
    add_time(context, sink);
    if (info_get(info, "machine.kernel"))
        add_fact(sink, "machine", "%s: %s x %s, %s, Linux %s", text_of(info, "machine.host"),
                 text_of(info, "machine.cpu_count"), text_of(info, "machine.cpu"),
                 size_text(info_number(info, "machine.memory_bytes", 0)).text,
                 text_of(info, "machine.kernel"));
    if (info_get(info, "machine.governor"))
        add_fact(sink, "governor", "%s", text_of(info, "machine.governor"));
    if (info_get(info, "cgroup.cpu_max"))
        add_fact(sink, "CPU quota", "%s (microseconds of each period)",
                 text_of(info, "cgroup.cpu_max"));
    if (info_get(info, "cpu.events"))
        add_sampling_fact(info, sink);
    if (context->reading->contents & CONTENT_PROBES)
        add_probe_facts(info, sink);
    if (info_get(info, "recorder.cpu_ns"))
        add_fact(sink, "sonde's cost", "%s of CPU, %s of memory, a file of %s",
                 duration_text(info_number(info, "recorder.cpu_ns", 0)).text,
                 size_text(info_number(info, "recorder.peak_memory_bytes", 0)).text,
                 size_text(recording_file_size(context->reading->recording)).text);
}

static void fill_info(void *state, struct table_sink *sink)
{
    const struct analysis_context *context = state;
    VECTOR_EACH(entry, &context->info->entries) {
        if (!SINK_ROW(sink, cell_text(entry->key), cell_text(entry->value)))
            return;
    }
}

static const struct column fact_columns[] = {
    {"name", COLUMN_TEXT, COLUMN_KEY},
    {"value", COLUMN_TEXT, COLUMN_LABEL},
    {0},
};

static const struct table_maker recording_table = {
    {"recording", "Recording", fact_columns, TABLE_IN_SUMMARY | TABLE_LISTING | TABLE_FACTS},
    fill_recording,
};

static const struct table_maker info_table = {
    {"info", "Every stored fact", fact_columns, TABLE_ON_REQUEST | TABLE_LISTING | TABLE_FACTS},
    fill_info,
};

const struct analysis analysis_summary = {
    .view = "summary",
    .summary = "what the file holds, on one screen",
    .create = summary_create,
    .tables = (const struct table_maker *const[]){&recording_table, &info_table, NULL},
};
