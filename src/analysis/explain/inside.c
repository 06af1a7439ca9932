#include "analysis/explain/inside.h"

#include "analysis/explain/breakdown_parts.h"

struct happening *happenings_find(const happening_list *list, const char *what, const char *name)
{
    VECTOR_EACH(each, list) {
        if (each->name == name && strcmp(each->what, what) == 0)
            return each;
    }
    return NULL;
}

static void add(happening_list *list, struct splitter *splitter, struct happening happening)
{
    happening.name = string_pool_keep(splitter->words, happening.name);
    struct happening *known = happenings_find(list, happening.what, happening.name);
    if (!known) {
        vector_push(list, happening);
        return;
    }
    known->count += happening.count;
    known->total_ns += happening.total_ns;
    known->bytes += happening.bytes;
}

static const char *name_interrupt(struct splitter *splitter, const struct item *item)
{
    if (item->second)
        return splitter_format(splitter, "%s softirq", softirq_name(item->amount) ?: "another");
    return catalog_string(splitter->context->catalog, item->first);
}

static void count_leg(happening_list *list, struct splitter *splitter, const struct leg *leg,
                      const track *tracks)
{
    const struct analysis_context *context = splitter->context;
    uint64_t begin_ns = leg->begin_ns;
    uint64_t end_ns = leg->end_ns;
    uint64_t interval_bytes = info_number(context->info, "heap.interval_bytes", 0);
    // Without probes or calls, the heap's times are coarse ticks.
    bool is_placed = info_number(context->info, "heap.tick_ns", 1) <= (end_ns - begin_ns) / 10 + 1;
    TRACK_EACH(block, &tracks[TRACK_BLOCKS], begin_ns, is_placed ? end_ns : 0)
    {
        double weight = heap_sample_weight(block->amount, interval_bytes);
        add(list, splitter,
            (struct happening){"allocations", "", weight, NAN, weight * (double)block->amount});
    }
    TRACK_EACH(pages, &tracks[TRACK_PAGES], begin_ns, end_ns)
    add(list, splitter, (struct happening){"new pages", "", (double)pages->amount, NAN, NAN});
    TRACK_EACH(call, &tracks[TRACK_SYSCALLS], begin_ns, end_ns)
    add(list, splitter,
        (struct happening){"system calls", catalog_string(context->catalog, call->first), 1,
                           (double)item_overlap_ns(call, begin_ns, end_ns), NAN});
    TRACK_EACH(interrupt, &tracks[TRACK_INTERRUPTS], begin_ns, end_ns)
    add(list, splitter,
        (struct happening){"interrupts", name_interrupt(splitter, interrupt), 1,
                           (double)item_overlap_ns(interrupt, begin_ns, end_ns), NAN});
}

static int compare_weightiest_first(const void *left, const void *right)
{
    const struct happening *a = left;
    const struct happening *b = right;
    return COMPARE(fmax(b->total_ns, 0), fmax(a->total_ns, 0))
               ?: COMPARE(b->count, a->count) ?: strcmp(a->name, b->name);
}

void happenings_count(happening_list *list, struct splitter *splitter, const subject_list *subjects)
{
    VECTOR_EACH(subject, subjects) {
        VECTOR_EACH(leg, &subject->legs) {
            const struct lane *lane = evidence_lane(splitter->evidence, leg->thread);
            if (leg->knows_faults)
                add(list, splitter,
                    (struct happening){"page faults", "", (double)leg->faults, NAN, NAN});
            if (lane && !leg->queued)
                count_leg(list, splitter, leg, lane->tracks);
        }
    }
    VECTOR_EACH(each, list) {
        each->count /= (double)subjects->count;
        each->total_ns /= (double)subjects->count;
        each->bytes /= (double)subjects->count;
    }
    vector_sort(list, compare_weightiest_first);
}
