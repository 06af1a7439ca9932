// A trace's samples: those of V8's profiles, and those that refer to a tree of frames.
#include "base/text.h"
#include "import/trace/trace.h"

static int compare_samples(const void *left, const void *right)
{
    const struct trace_sample *a = left;
    const struct trace_sample *b = right;
    return COMPARE(a->time_ns, b->time_ns) ?: COMPARE(a->frame, b->frame);
}

// Each sample stands for the time up to the next; the last, for as much as the one before it.
static void add_profile(struct trace *trace, const struct script_profile *profile)
{
    size_t first = trace->samples.count;
    size_t count = min_u64(profile->nodes.count, profile->steps_ns.count);
    struct trace_sample sample = {profile->begin_ns, .thread = profile->thread, .cpu = UNKNOWN_CPU};
    sample.event = string_pool_intern(&trace->strings, SCRIPT_EVENT);
    for (size_t i = 0;
         i < count && llabs(sample.time_ns + profile->steps_ns.items[i]) <= MAX_TRACE_TIME_NS;
         i++) {
        sample.time_ns += profile->steps_ns.items[i];
        sample.frame = profile->nodes.items[i];
        vector_push(&trace->samples, sample);
    }
    count = trace->samples.count - first;
    if (count < 2)
        return;
    struct trace_sample *samples = trace->samples.items + first;
    qsort(samples, count, sizeof *samples, compare_samples);
    for (size_t i = 0; i + 1 < count; i++)
        samples[i].weight = (uint64_t)(samples[i + 1].time_ns - samples[i].time_ns);
    samples[count - 1].weight = samples[count - 2].weight;
}

void trace_gather_samples(struct trace *trace)
{
    VECTOR_EACH(profile, &trace->profiles)
        add_profile(trace, profile);
    vector_sort(&trace->samples, compare_samples);
    vector_sort(&trace->frames, compare_leading_u64);
}

static struct trace_frame *find_frame(struct trace *trace, uint64_t key)
{
    size_t rank = vector_rank(&trace->frames, key);
    return key && rank && trace->frames.items[rank - 1].key == key ? &trace->frames.items[rank - 1]
                                                                   : NULL;
}

static struct trace_frame *parent_of(struct trace *trace, const struct trace_frame *frame)
{
    const union map_value *listed = map_find(&trace->parents, frame->key);
    struct trace_frame *parent = find_frame(trace, frame->parent ?: listed ? listed->number : 0);
    bool is_root = parent && parent->key >> 32 &&
                   text_equals(string_pool_get(&trace->strings, parent->function), "(root)");
    return is_root ? NULL : parent;
}

static frame_id intern_frame(struct trace *trace, const struct trace_frame *frame)
{
    const char *function = string_pool_get(&trace->strings, frame->function);
    const char *module = string_pool_get(&trace->strings, frame->module);
    const char *file = string_pool_get(&trace->strings, frame->file);
    enum frame_kind kind = text_starts_with(module, "[kernel") ? FRAME_KERNEL : FRAME_NAMED;
    if (trace->is_own_export)
        return import_source_line(trace->import, kind, function, module, file, frame->line);
    if (!(frame->key >> 32))
        return import_script_line(trace->import, kind, function, module, file, 0, frame->line);
    SCOPED(memory) char *anonymous = string_format("(anonymous:%u)", frame->line);
    kind = !*file ? FRAME_NAMED : text_starts_with(file, "wasm:") ? FRAME_JIT : FRAME_JAVASCRIPT;
    // V8's line is the function's first.
    return import_script_line(trace->import, kind, *function ? function : anonymous, module, file,
                              frame->line, frame->line);
}

static struct error *find_stack(struct trace *trace, struct trace_frame *leaf,
                                struct sample_event *sample)
{
    SCOPED(vector) VECTOR(struct trace_frame *) missing = {0};
    struct trace_frame *frame = leaf;
    for (; frame && !frame->stack; frame = parent_of(trace, frame)) {
        if (missing.count == MAX_IMPORTED_DEPTH)
            return error_new("a stack is deeper than the limit of %d frames, or is a loop",
                             MAX_IMPORTED_DEPTH);
        vector_push(&missing, frame);
    }
    while (missing.count) {
        struct trace_frame *child = missing.items[--missing.count];
        struct catalog *catalog = trace->import->catalog;
        bool is_orphan = child->parent && !find_frame(trace, child->parent);
        stack_id root =
            is_orphan
                ? catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_CUT))
                : 0;
        child->stack =
            catalog_intern_stack(catalog, frame ? frame->stack : root, intern_frame(trace, child));
        child->is_cut =
            frame ? frame->is_cut
                  : is_orphan || text_equals(string_pool_get(&trace->strings, child->function),
                                             FRAME_NAME_CUT);
        frame = child;
    }
    if (!leaf)
        return import_stack(trace->import, &(u32_vector){0}, sample);
    sample->stack = leaf->stack;
    sample->ending = leaf->is_cut ? STACK_CUT_NO_RULE : STACK_UNCHECKED;
    return NULL;
}

// Reports show the event that is listed first, which is to be that of the work.
static struct error *set_idle_apart(struct trace *trace)
{
    bool has_idle = false;
    VECTOR_EACH(sample, &trace->samples) {
        const struct trace_frame *leaf = find_frame(trace, sample->frame);
        const char *event = string_pool_get(&trace->strings, sample->event);
        if (leaf && leaf->key >> 32 &&
            text_equals(string_pool_get(&trace->strings, leaf->function), "(idle)")) {
            sample->event = string_pool_intern(&trace->strings, *event ? IDLE_EVENT : "idle");
            has_idle = true;
        } else {
            TRY(import_sampled_event(trace->import, event, &(uint64_t){0}));
        }
    }
    if (has_idle)
        import_note(trace->import,
                    "V8's samples of (idle) are no work, so they are a separate event.");
    return NULL;
}

struct error *trace_emit_samples(struct trace *trace)
{
    if (trace->profiles.count)
        TRY(set_idle_apart(trace));
    VECTOR_EACH(from, &trace->samples) {
        struct sample_event sample = {
            .cpu = from->cpu, .weight = from->weight, .merged = from->count};
        TRY(import_sampled_event(trace->import, string_pool_get(&trace->strings, from->event),
                                 &sample.event));
        TRY(find_stack(trace, find_frame(trace, from->frame), &sample));
        const union map_value *pid =
            from->thread.pid ? NULL : map_find(&trace->pids, from->thread.tid);
        from->thread.pid = pid ? (uint32_t)pid->number : from->thread.pid;
        import_emit(trace->import, EVENT_SAMPLE, (uint64_t)(from->time_ns - trace->origin_ns),
                    trace_thread_id(trace, from->thread, from->comm), &sample);
    }
    return NULL;
}
