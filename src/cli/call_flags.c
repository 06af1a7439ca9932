#include "cli/call_flags.h"

#define AT(member) offsetof(struct call_settings, member)

const struct flag call_flags[] = {
    {"calls", 0, FLAG_TEXTS, AT(patterns), "PATTERN",
     "time every call of these functions: a glob, LIB:GLOB, or auto for the program's own; may "
     "repeat"},
    {"calls-exclude", 0, FLAG_TEXTS, AT(excluded), "PATTERN", "but not of these; may repeat"},
    {"every", 0, FLAG_TEXTS, AT(every), "[PATTERN=]N", "record only every Nth call; may repeat"},
    {"min", 0, FLAG_DURATION, AT(min_ns), "DURATION", "leave out shorter calls"},
    {"depth", 0, FLAG_COUNT, AT(depth), "N", "leave out calls inside this many traced ones",
     .positive = true},
    {"budget", 0, FLAG_PERCENT, AT(budget), "PERCENT",
     "switch off tiny, hot functions while tracing takes more of the time than this"},
    {"size-arg", 0, FLAG_TEXTS, AT(size_arguments), "FUNCTION=N",
     "record the Nth integer argument, from 1, as the call's input size; may repeat"},
    {"uprobes", 0, FLAG_SWITCH, AT(by_uprobes), NULL,
     "trace through the kernel, as for -p and static programs; far slower"},
    {"usdt", 0, FLAG_TEXTS, AT(static_probes), "PATTERN",
     "record these static probes: NAME or PROVIDER:NAME; may repeat"},
    {"at", 0, FLAG_TEXTS, AT(lines), "FILE:LINE", "record each pass of a source line; may repeat"},
    {0},
};

struct error *call_flags_apply(struct recorder_settings *settings)
{
    const struct call_settings *calls = &settings->capture.calls;
    bool has_calls = calls->patterns.count || calls->size_arguments.count;
    bool has_marks = calls->static_probes.count || calls->lines.count;
    if (!has_calls &&
        (calls->excluded.count || calls->every.count || calls->budget > 0 || calls->by_uprobes))
        return error_new("--calls-exclude, --every, --budget and --uprobes need --calls");
    if (!has_calls && !has_marks && (calls->min_ns || calls->depth))
        return error_new("--min and --depth need --calls or --usdt");
    if ((has_calls || has_marks) && settings->capture.scope != SCOPE_LAUNCHED &&
        settings->capture.scope != SCOPE_PROCESSES)
        return error_new("--calls, --usdt and --at need a command or -p");
    if (has_calls)
        recorder_settings_add(settings, &source_calls);
    if (has_marks)
        recorder_settings_add(settings, &source_marks);
    return NULL;
}
