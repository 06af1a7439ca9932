#include "import/trace/trace.h"

#include <math.h>

#include "base/units.h"

thread_id trace_thread_id(struct trace *trace, struct trace_thread thread, uint32_t comm)
{
    const union map_value *name = map_find(&trace->thread_names, trace_thread_key(thread))
                                      ?: map_find(&trace->process_names, thread.pid);
    if (!comm && name)
        comm = (uint32_t)name->number;
    // Threads of different processes can have one tid here, as on macOS.
    struct catalog *catalog = trace->import->catalog;
    return catalog_intern_thread(
        catalog,
        (struct thread){thread.pid, thread.tid, thread.pid,
                        catalog_intern_string(catalog, string_pool_get(&trace->strings, comm))});
}

static void trace_cleanup(struct trace *trace)
{
    VECTOR_EACH(profile, &trace->profiles) {
        vector_free(&profile->nodes);
        vector_free(&profile->steps_ns);
    }
    vector_free(&trace->profiles);
    vector_free(&trace->slices);
    vector_free(&trace->frames);
    vector_free(&trace->samples);
    map_cleanup(&trace->parents);
    map_cleanup(&trace->thread_names);
    map_cleanup(&trace->process_names);
    map_cleanup(&trace->pids);
    string_pool_cleanup(&trace->strings);
}

struct error *trace_import(struct import *import, struct error *(*parse)(struct trace *trace))
{
    SCOPED(trace) struct trace trace = {.import = import};
    TRY(parse(&trace));
    trace_gather_samples(&trace);
    if (!trace.slices.count && !trace.samples.count)
        return error_new("this trace has neither slices nor samples%s",
                         info_get(&import->facts, "import.cut_short") ? " before it ends early"
                                                                      : "");
    int64_t begin_ns = trace.samples.count ? trace.samples.items->time_ns : INT64_MAX;
    VECTOR_EACH(slice, &trace.slices)
        begin_ns = slice->begin_ns < begin_ns ? slice->begin_ns : begin_ns;
    trace.origin_ns = begin_ns < 0 ? begin_ns : 0;
    import_begin(import, trace.has_no_times ? CLOCK_NONE : "trace",
                 (uint64_t)(begin_ns - trace.origin_ns));
    info_set(&import->facts, "sources",
             !trace.slices.count   ? "cpu"
             : trace.samples.count ? "cpu,calls"
                                   : "calls");
    TRY(trace_emit_samples(&trace));
    TRY(trace_emit_calls(&trace));
    if (trace.other_events)
        import_note(import, "%s events that are neither slices nor samples are left out.",
                    count_text(trace.other_events).text);
    return NULL;
}

struct error *trace_check_count(size_t count)
{
    return count < MAX_TRACE_ITEMS
               ? NULL
               : error_new("there are more than the limit of %d slices, samples or frames",
                           MAX_TRACE_ITEMS);
}

struct error *trace_number(const char *text, double *result)
{
    char *end;
    *result = strtod(text, &end);
    return end == text || *end || !isfinite(*result) ? error_new("'%.40s' is not a number", text)
                                                     : NULL;
}

struct error *trace_amount(double amount, uint64_t *result)
{
    if (!(amount >= 0 && amount <= MAX_IMPORTED_WEIGHT))
        return error_new("a time or weight of %g is negative or too large", amount);
    *result = (uint64_t)llround(amount);
    return NULL;
}
