// A trace's slices, as calls.
#include "state/calls.h"
#include "base/units.h"
#include "import/trace/trace.h"

struct ended_call {
    int64_t end_ns;
    size_t place;
    thread_id thread;
    struct call_event call;
};

struct nesting {
    struct trace *trace;
    open_calls calls;
    VECTOR(int64_t) ends_ns; // of each open call
    VECTOR(struct ended_call) ended;
    thread_id thread;
    uint64_t clipped;
};

static int compare_places(const struct slice *a, const struct slice *b, int64_t a_end_ns,
                          int64_t b_end_ns)
{
    return COMPARE(trace_thread_key(a->thread), trace_thread_key(b->thread))
               ?: COMPARE(a->begin_ns, b->begin_ns)
               ?: COMPARE(b_end_ns, a_end_ns) ?: COMPARE(a->place, b->place);
}

static int compare_as_written(const void *left, const void *right)
{
    return compare_places(left, right, 0, 0);
}

static int compare_outer_first(const void *left, const void *right)
{
    const struct slice *a = left;
    const struct slice *b = right;
    return compare_places(a, b, a->end_ns, b->end_ns);
}

static int compare_ends(const void *left, const void *right)
{
    const struct ended_call *a = left;
    const struct ended_call *b = right;
    return COMPARE(a->end_ns, b->end_ns) ?: COMPARE(a->place, b->place);
}

// Gives each 'B' the time of its 'E', and drops the latter. Returns how many of those had no 'B'.
static uint64_t pair_slices(struct trace *trace)
{
    vector_sort(&trace->slices, compare_as_written);
    int64_t last_ns = INT64_MIN;
    VECTOR_EACH(slice, &trace->slices)
        last_ns = slice->end_ns > last_ns ? slice->end_ns : last_ns;
    SCOPED(vector) VECTOR(struct slice *) open = {0};
    uint64_t thread = UINT64_MAX;
    uint64_t unmatched = 0;
    size_t kept = 0;
    VECTOR_EACH(slice, &trace->slices) {
        if (thread != trace_thread_key(slice->thread))
            open.count = 0;
        thread = trace_thread_key(slice->thread);
        if (slice->phase == 'E' && open.count) {
            open.items[--open.count]->end_ns = slice->begin_ns;
            open.items[open.count]->unfinished = false;
            continue;
        }
        unmatched += slice->phase == 'E';
        slice->unfinished |= slice->phase == 'B';
        slice->end_ns = slice->unfinished ? last_ns : slice->end_ns;
        if (slice->phase == 'B')
            vector_push(&open, &trace->slices.items[kept]);
        if (slice->phase != 'E')
            trace->slices.items[kept++] = *slice;
    }
    trace->slices.count = kept;
    return unmatched;
}

static void end_calls_until(struct nesting *nesting, int64_t time_ns)
{
    while (nesting->ends_ns.count &&
           nesting->ends_ns.items[nesting->ends_ns.count - 1] <= time_ns) {
        int64_t end_ns = nesting->ends_ns.items[--nesting->ends_ns.count];
        struct call_event call =
            open_calls_end(&nesting->calls, nesting->trace->import->catalog,
                           (uint64_t)end_ns - (uint64_t)nesting->trace->origin_ns);
        vector_push(&nesting->ended,
                    (struct ended_call){end_ns, nesting->ended.count, nesting->thread, call});
    }
}

static struct error *begin_call(struct nesting *nesting, const struct slice *slice)
{
    struct trace *trace = nesting->trace;
    end_calls_until(nesting, slice->begin_ns);
    if (nesting->calls.count == MAX_IMPORTED_DEPTH)
        return error_new("slices are nested deeper than the limit of %d", MAX_IMPORTED_DEPTH);
    int64_t end_ns = slice->end_ns;
    if (nesting->ends_ns.count && end_ns > nesting->ends_ns.items[nesting->ends_ns.count - 1]) {
        // Times are rounded to a microsecond, so that much is no overlap.
        nesting->clipped += !slice->unfinished &&
                            end_ns - 1000 > nesting->ends_ns.items[nesting->ends_ns.count - 1];
        end_ns = nesting->ends_ns.items[nesting->ends_ns.count - 1];
    }
    open_calls_begin(&nesting->calls, string_pool_get(&trace->strings, slice->name), CALL_OF_IMPORT,
                     (uint64_t)(slice->begin_ns - trace->origin_ns));
    nesting->calls.items[nesting->calls.count - 1].flags |= slice->unfinished ? CALL_UNFINISHED : 0;
    vector_push(&nesting->ends_ns, end_ns);
    return NULL;
}

static void nesting_cleanup(struct nesting *nesting)
{
    vector_free(&nesting->calls);
    vector_free(&nesting->ends_ns);
    vector_free(&nesting->ended);
}

struct error *trace_emit_calls(struct trace *trace)
{
    struct import *import = trace->import;
    uint64_t unmatched = pair_slices(trace);
    vector_sort(&trace->slices, compare_outer_first);
    SCOPED(nesting) struct nesting nesting = {.trace = trace};
    uint64_t thread = UINT64_MAX;
    VECTOR_EACH(slice, &trace->slices) {
        if (thread != trace_thread_key(slice->thread)) {
            end_calls_until(&nesting, INT64_MAX);
            thread = trace_thread_key(slice->thread);
            nesting.thread = trace_thread_id(trace, slice->thread, 0);
        }
        TRY(begin_call(&nesting, slice));
    }
    end_calls_until(&nesting, INT64_MAX);
    vector_sort(&nesting.ended, compare_ends);
    uint32_t stream = writer_add_stream(import->writer);
    VECTOR_EACH(ended, &nesting.ended)
        writer_emit(import->writer, stream, schema_of(EVENT_CALL),
                    (uint64_t)ended->end_ns - (uint64_t)trace->origin_ns, ended->thread,
                    &ended->call);
    if (unmatched)
        import_note(import, "%s slices began before the trace did, and are left out.",
                    count_text(unmatched).text);
    if (nesting.clipped)
        import_note(import,
                    "%s slices ran past the end of the one around them, and were cut there.",
                    count_text(nesting.clipped).text);
    return NULL;
}
