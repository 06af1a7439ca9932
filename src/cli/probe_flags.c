#include "cli/probe_flags.h"

#include "analysis/txn/txn_options.h"
#include "base/text.h"
#include "model/probe_wire.h"

#define AT(member) offsetof(struct probe_settings, member)

const struct flag probe_flags[] = {
    {"probes", 0, FLAG_OPTIONAL, AT(patterns), "PATTERN",
     "turn on the program's probes, or those that match one of these, between commas"},
    {"counters", 0, FLAG_WORDS, AT(counters), "LIST",
     "read these at each probe; for example page-faults,ipc; `sonde doctor --counters` lists them"},
    {"counter-cpus", 0, FLAG_NUMBERS, AT(cpus), "LIST", "count them for these whole CPUs"},
    {0},
};

#define TXN(member) offsetof(struct txn_options, member)

const struct flag txn_flags[] = {
    {"txn-begin", 0, FLAG_TEXT, TXN(begin), "PATTERN", "begin transactions at such a probe"},
    {"txn-end", 0, FLAG_TEXT, TXN(end), "PATTERN", "end transactions at such a probe"},
    {"route", 0, FLAG_WORDS, TXN(route), "PROBE,PROBE...",
     "project every route that passes these probes on them alone"},
    {"category", 0, FLAG_TEXT, TXN(category), "FIELD",
     "group by a probe's data: PROBE.a, PROBE.b, or bits of one as in PROBE.a[0:8]"},
    {"where", 0, FLAG_TEXTS, TXN(conditions), "CONDITION",
     "only transactions with such data, as in 'parsed.a>=10'; may repeat"},
    {"txn", 0, FLAG_COUNT, TXN(id), "ID", "only this transaction", .positive = true},
    {"counter-names", 0, FLAG_WORDS, TXN(counter_names), "LIST",
     "name the counters of a recording that does not, as Xpedite's do not"},
    {0},
};

static bool has_calls(const struct recorder_settings *settings)
{
    for (size_t i = 0; i < MAX_SOURCES && settings->sources[i]; i++) {
        if (text_list_contains("calls,usdt", settings->sources[i]->name))
            return true;
    }
    return false;
}

struct error *probe_flags_apply(struct recorder_settings *settings)
{
    struct probe_settings *probes = &settings->capture.probes;
    if (probes->cpus.count && !probes->counters.count)
        return error_new("--counter-cpus needs --counters, to say what to count");
    if (probes->patterns && strlen(probes->patterns) >= PROBE_PATTERN_BYTES)
        return error_new("--probes takes at most %d bytes of patterns", PROBE_PATTERN_BYTES - 1);
    if (!probes->patterns && ((probes->counters.count && !probes->cpus.count) ||
                              (settings->capture.keep_slow_ns && !has_calls(settings))))
        probes->patterns = "";
    if (probes->patterns)
        recorder_settings_add(settings, &source_probes);
    if (probes->cpus.count)
        recorder_settings_add(settings, &source_cpu_counters);
    return NULL;
}
