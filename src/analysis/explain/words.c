#include "analysis/explain/words.h"

#include <inttypes.h>

#include "analysis/explain/stacks.h"
#include "base/text.h"

const char *cause_kind_name(enum cause_kind kind)
{
    static const char *const names[CAUSE_KIND_COUNT] = {"running", "runnable", "blocked", "queued",
                                                        "unknown"};
    return names[kind];
}

void telling_cleanup(struct telling *telling)
{
    buffer_cleanup(&telling->detail);
    buffer_cleanup(&telling->phrase);
}

void thread_tell(struct buffer *out, const struct catalog *catalog, const struct thread *thread)
{
    buffer_append_text(out, thread->comm ? catalog_string(catalog, thread->comm) : "a thread");
    if (thread->tid)
        buffer_format(out, " (%" PRIu32 ")", thread->tid);
}

// The first row of the name that has the most weight.
static const struct ranked *leading_row(const struct evidence *evidence,
                                        const struct ranking *threads)
{
    SCOPED(ranking) struct ranking names = {0};
    for (size_t i = threads->rows.count; i--;) {
        const struct ranked *row = &threads->rows.items[i];
        ranking_add(&names, evidence_thread(evidence, (thread_id)row->key)->comm, row->cost)
            ->detail = i;
    }
    ranking_sort(&names);
    return &threads->rows.items[names.rows.count ? names.rows.items->detail : 0];
}

struct namesakes namesakes_of(const struct splitter *splitter, const struct ranking *threads)
{
    const struct ranked *leading = leading_row(splitter->evidence, threads);
    const struct thread *first = evidence_thread(splitter->evidence, (thread_id)leading->key);
    struct namesakes found = {first, leading};
    SCOPED(map) struct map tids = {0};
    SCOPED(map) struct map pids = {0};
    VECTOR_EACH(row, &threads->rows) {
        const struct thread *thread = evidence_thread(splitter->evidence, (thread_id)row->key);
        if (thread->comm != first->comm)
            continue;
        map_put(&tids, thread->tid ?: key_pair(1, thread->generation))->number++;
        map_put(&pids, thread->pid)->number++;
        found.total_ns += row->cost.weight;
        found.first_ns += thread == first ? row->cost.weight : 0;
    }
    found.count = tids.count;
    found.are_processes = pids.count == tids.count;
    return found;
}

void namesakes_tell(struct buffer *out, const struct catalog *catalog,
                    const struct namesakes *threads)
{
    if (threads->count <= 1)
        thread_tell(out, catalog, threads->first);
    else
        buffer_format(out, "%s (%zu %s)", catalog_string(catalog, threads->first->comm),
                      threads->count, threads->are_processes ? "processes" : "threads");
}

static const char *name_of(const struct splitter *splitter, function_id function)
{
    return function ? function_table_get(splitter->context->functions, function)->name : NULL;
}

static const char *language_of(const struct splitter *splitter, function_id function)
{
    return function_table_get(splitter->context->functions, function)->language;
}

static void append_lead(struct buffer *out, const struct splitter *splitter,
                        const struct cause *cause)
{
    static const char *const leads[CAUSE_KIND_COUNT] = {"running", "waiting for a CPU", "blocked",
                                                        "queued", "in an unknown state"};
    buffer_append_text(out, leads[cause->kind]);
    if (cause->function)
        buffer_format(out, " %s%s", cause->kind == CAUSE_RUNNING ? "" : "in ",
                      name_of(splitter, cause->function));
}

static void start_clause(struct buffer *out)
{
    buffer_append_text(out, out->count ? ", " : "");
}

// The largest thing that a thread of that name did meanwhile.
static const struct cause *main_doing(const struct cause *cause, const char *comm)
{
    if (!cause->meanwhile)
        return NULL;
    VECTOR_EACH(doing, &cause->meanwhile->causes) {
        if (text_equals(doing->comm, comm))
            return doing->kind == CAUSE_UNKNOWN && !doing->function ? NULL : doing;
    }
    return NULL;
}

static void tell_other(struct telling *telling, const struct splitter *splitter,
                       const struct cause *cause)
{
    static const char *const openings[] = {
        [OTHER_WOKE] = "until woken by ",
        [OTHER_HAD_CPU] = "behind ",
        [OTHER_OUTSIDER_HAD_CPU] = "behind other processes, such as ",
        [OTHER_TOOK_OVER] = "for ",
        [OTHER_WAS_BUSY] = "during the work of ",
    };
    const struct catalog *catalog = splitter->context->catalog;
    struct buffer *out = &telling->detail;
    struct namesakes namesakes = namesakes_of(splitter, &cause->others);
    const struct ranked *first = namesakes.first_row;
    // One that has nearly all the time is named alone, with its own share.
    if (namesakes.first_ns >= namesakes.total_ns / 10 * 9) {
        namesakes.count = 1;
        namesakes.total_ns = namesakes.first_ns;
    }
    telling->other = namesakes.first;
    telling->other_is_one = namesakes.count <= 1;
    uint64_t alike_ns = namesakes.total_ns;
    if (first->detail == OTHER_OUTSIDER_HAD_CPU) {
        alike_ns = 0;
        VECTOR_EACH(row, &cause->others.rows)
            alike_ns += row->detail == OTHER_OUTSIDER_HAD_CPU ? row->cost.weight : 0;
    }
    start_clause(out);
    buffer_append_text(out, openings[first->detail]);
    namesakes_tell(out, catalog, &namesakes);
    uint64_t seen_ns = cause->duration_ns - cause->inferred_ns;
    if (alike_ns < seen_ns / 10 * 9)
        buffer_format(out, " for %s of that time",
                      percent_text((double)alike_ns / (double)seen_ns).text);

    const struct cause *doing = main_doing(cause, catalog_string(catalog, telling->other->comm));
    if (!doing || (doing->kind == CAUSE_RUNNING && !doing->function &&
                   first->detail != OTHER_WOKE && first->detail != OTHER_TOOK_OVER))
        return;
    buffer_append_text(out,
                       doing->duration_ns < alike_ns / 2 ? ", which was partly " : ", which was ");
    append_lead(out, splitter, doing);
    if (*doing->what && !text_equals(doing->what, "not sampled"))
        buffer_format(out, "%s %s", doing->kind == CAUSE_RUNNABLE ? "," : "", doing->what);
    telling->other_function = name_of(splitter, doing->function);
    telling->other_language = language_of(splitter, doing->function);
    telling->stack = telling->stack ?: (stack_id)ranking_first(&doing->stacks);
}

static void tell_interrupt(struct buffer *out, uint64_t context)
{
    start_clause(out);
    buffer_format(out, "until woken by %s",
                  context == WAKER_TIMER     ? "a timer"
                  : context == WAKER_NETWORK ? "the network"
                  : context == WAKER_DISK    ? "a disk"
                                             : "an interrupt");
}

static uint64_t first_weight(const struct ranking *ranking)
{
    return ranking->rows.count ? ranking->rows.items->cost.weight : 0;
}

// One that has nearly all the time is named alone. Otherwise each that has a tenth gets its share.
static void tell_locks(struct buffer *out, const struct catalog *catalog, const struct cause *cause)
{
    uint64_t tenth_ns = (cause->duration_ns - cause->inferred_ns) / 10;
    VECTOR_EACH(lock, &cause->objects.rows) {
        bool is_first = lock == cause->objects.rows.items;
        if (lock->cost.weight <= tenth_ns)
            return;
        buffer_format(out, "%s at 0x%" PRIx64, is_first ? "" : " and", lock->key);
        if (lock->detail)
            buffer_format(out, " (%s)", catalog_string(catalog, (string_id)lock->detail));
        if (lock->cost.weight < 9 * tenth_ns)
            buffer_format(out, " for %s", duration_text(lock->cost.weight).text);
    }
}

struct telling cause_tell(const struct splitter *splitter, const struct cause *cause)
{
    struct telling telling = {name_of(splitter, cause->function),
                              language_of(splitter, cause->function),
                              .stack = (stack_id)ranking_first(&cause->stacks)};
    struct buffer *detail = &telling.detail;
    buffer_append_text(detail, cause->what);
    tell_locks(detail, splitter->context->catalog, cause);
    function_id caller = stack_read(splitter->context, telling.stack).caller;
    if (cause->kind == CAUSE_RUNNING && caller) {
        start_clause(detail);
        buffer_format(detail, "called from %s", name_of(splitter, caller));
    }
    if (first_weight(&cause->interrupts) > first_weight(&cause->others)) {
        if (!strstr(cause->what, "timer"))
            tell_interrupt(detail, ranking_first(&cause->interrupts));
    } else if (cause->others.rows.count) {
        tell_other(&telling, splitter, cause);
    }
    append_lead(&telling.phrase, splitter, cause);
    if (detail->count) {
        bool joins = cause->kind == CAUSE_RUNNABLE
                         ? !*cause->what
                         : cause->kind == CAUSE_QUEUED || !cause->function ||
                               text_starts_with(cause->what, "on ");
        buffer_format(&telling.phrase, "%s%s", joins ? " " : ", ", buffer_text(detail));
    }
    // Such a wait has no function of its own to look at.
    if (cause->kind == CAUSE_RUNNABLE || cause->kind == CAUSE_QUEUED) {
        telling.function = telling.other_function;
        telling.language = telling.other_language;
    }
    return telling;
}
