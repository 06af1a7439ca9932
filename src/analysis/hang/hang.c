// The hang view: gathers what the inspector saw, and makes the tables.
#include "analysis/hang/hang.h"

#include "analysis/stack_endings.h"
#include "base/text.h"

enum {
    MAX_NAMED_THREADS = 6,
    MAX_NAMED_WAITS = 4
};

static void *hang_create(const struct analysis_context *context)
{
    struct hang *hang = NEW(struct hang);
    hang->context = context;
    return hang;
}

static void hang_destroy(void *state)
{
    struct hang *hang = state;
    VECTOR_EACH(thread, &hang->threads) {
        vector_free(&thread->holders);
        ranking_cleanup(&thread->samples);
    }
    VECTOR_EACH(finding, &hang->findings) {
        vector_free(&finding->tids);
        vector_free(&finding->members);
        buffer_cleanup(&finding->text);
    }
    MAP_EACH(entry, &hang->processes)
        free(entry->value.pointer);
    map_cleanup(&hang->processes);
    vector_free(&hang->threads);
    vector_free(&hang->tasks);
    vector_free(&hang->task_groups);
    vector_free(&hang->findings);
    map_cleanup(&hang->places);
    free(hang);
}

static uint32_t index_of(struct hang *hang, thread_id id, uint64_t time_ns)
{
    union map_value *place =
        map_put(&hang->places, thread_table_find(hang->context->reading->threads, id, time_ns));
    if (!place->number) {
        vector_push(&hang->threads, (struct hung_thread){0});
        place->number = hang->threads.count;
    }
    hang->threads.items[place->number - 1].thread = *catalog_thread(hang->context->catalog, id);
    return (uint32_t)place->number - 1;
}

static void hang_consume(void *state, struct event_batch events)
{
    struct hang *hang = state;
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (!(BIT(event->kind) & analysis_hang.needs))
            continue;
        uint32_t holder = event->kind == EVENT_WAITS_FOR
                              ? index_of(hang, (thread_id)event->waits_for->holder, event->time_ns)
                              : 0;
        uint32_t index = index_of(hang, event->thread, event->time_ns);
        struct hung_thread *thread = &hang->threads.items[index];
        if (event->kind == EVENT_WAITS_FOR) {
            vector_push(&thread->holders, holder);
        } else if (event->kind == EVENT_SAMPLE) {
            ranking_add(&thread->samples, event->sample->stack,
                        (struct cost){1, event->sample->weight});
        } else if (event->kind == EVENT_THREAD_STATUS) {
            thread->inspected = true;
            thread->status = *event->thread_status;
            if (thread->status.kind >= WAIT_KIND_COUNT)
                thread->status.kind = WAIT_OTHER;
        } else if (event->kind == EVENT_TASK_STATUS) {
            struct hung_task task = {thread->thread.pid, *event->task_status};
            if (task.status.kind >= WAIT_KIND_COUNT)
                task.status.kind = WAIT_OTHER;
            vector_push(&hang->tasks, task);
        } else if (event->kind == EVENT_THREAD_TIME) {
            thread->time.span_ns += event->thread_time->span_ns;
            thread->time.running_ns += event->thread_time->running_ns;
            thread->time.runnable_ns += event->thread_time->runnable_ns;
            thread->time.throttled_ns += event->thread_time->throttled_ns;
        }
    }
}

struct hung_process *hang_process(struct hang *hang, uint32_t pid)
{
    union map_value *slot = map_put(&hang->processes, pid);
    return slot->pointer = slot->pointer ?: NEW(struct hung_process);
}

void hang_append_thread(const struct hang *hang, struct buffer *out,
                        const struct hung_thread *thread)
{
    bool is_process = thread->process_threads == 1 && thread->thread.pid == thread->thread.tid;
    buffer_format(out, "%s %u (%s)", is_process ? "process" : "thread", thread->thread.tid,
                  catalog_string(hang->context->catalog, thread->thread.comm));
}

void hang_append_activity(const struct hang *hang, struct buffer *out,
                          const struct hung_thread *thread)
{
    enum wait_kind kind = (enum wait_kind)thread->status.kind;
    buffer_format(out, "%s%s",
                  kind == WAIT_NONE      ? "is running"
                  : kind == WAIT_STOPPED ? "is stopped, and waits for "
                                         : "waits for ",
                  catalog_string(hang->context->catalog, (string_id)thread->status.waits_on));
}

static struct error *hang_finish(void *state)
{
    struct hang *hang = state;
    const struct analysis_context *context = hang->context;
    // All functions are met first, so that call sites can point to them.
    for (frame_id frame = 1; frame < context->catalog->frames.count; frame++)
        function_table_of_frame(context->functions, frame);
    function_table_of_frame(context->functions, 0);
    function_table_label(context->functions);

    SCOPED(map) struct map sizes = {0};
    struct stack_endings endings = {0};
    VECTOR_EACH(thread, &hang->threads) {
        map_put(&sizes, thread->thread.pid)->number += thread->inspected;
        hang_process(hang, thread->thread.pid)->signals |= thread->status.signals;
        hang->watched_ns = max_u64(hang->watched_ns, thread->time.span_ns);
        stack_endings_add(&endings,
                          thread->status.stack ? thread->status.ending : STACK_CUT_NO_RULE,
                          thread->inspected);
    }
    VECTOR_EACH(thread, &hang->threads)
        thread->process_threads = map_put(&sizes, thread->thread.pid)->number;
    stack_endings_assess(&endings, context->info, context->quality);
    if (!endings.total)
        quality_note(context->quality, "No thread was left to inspect.");
    hang_find(hang);
    return NULL;
}

static void fill_findings(void *state, struct table_sink *sink)
{
    static const char *const kinds[] = {
        [FINDING_DEADLOCK] = "deadlock",   [FINDING_ALL_WAITING] = "all-waiting",
        [FINDING_THROTTLED] = "throttled", [FINDING_SPINNING] = "spinning",
        [FINDING_STOPPED] = "stopped",     [FINDING_PIPE_FULL] = "pipe",
        [FINDING_TASKS_LOCK] = "lock",     [FINDING_LOCK] = "lock",
        [FINDING_TASKS] = "tasks",         [FINDING_ALL_WAITING_FOR_SIGNAL] = "all-waiting",
        [FINDING_PIPE_EMPTY] = "pipe",     [FINDING_IO] = "io",
        [FINDING_CHILD] = "child",         [FINDING_SLEEPING] = "sleeping",
        [FINDING_TASKS_BEHIND] = "tasks",  [FINDING_IDLE] = "idle",
    };
    struct hang *hang = state;
    VECTOR_EACH(finding, &hang->findings) {
        if (!SINK_ROW(sink, cell_text(kinds[finding->kind]), cell_list(&finding->tids),
                      cell_text(buffer_text(&finding->text))))
            return;
    }
}

static void fill_threads(void *state, struct table_sink *sink)
{
    const struct hang *hang = state;
    const struct catalog *catalog = hang->context->catalog;
    VECTOR_EACH(thread, &hang->threads) {
        SCOPED(memory)
        struct stack_step *steps = hang_stack_steps(hang, (stack_id)thread->status.stack);
        const char *activity = thread->status.kind == WAIT_NONE      ? "running"
                               : thread->status.kind == WAIT_STOPPED ? "stopped"
                                                                     : "blocked";
        if (thread->inspected &&
            !SINK_ROW(sink, cell_number(thread->thread.pid), cell_number(thread->thread.tid),
                      cell_text(catalog_string(catalog, thread->thread.comm)), cell_text(activity),
                      cell_text(catalog_string(catalog, (string_id)thread->status.waits_on)),
                      (struct cell){.known = true, .stack = steps}, cell_bool(thread->status.idle)))
            return;
    }
}

// Says what the first of some threads with one stack waits for, and takes out all that wait for
// that.
static void take_alike(const struct hang *hang, u32_vector *members, struct buffer *heading)
{
    const struct hung_thread *first = &hang->threads.items[members->items[0]];
    SCOPED(buffer) struct buffer others = {0};
    size_t count = 0;
    size_t kept = 0;
    for (size_t i = 1; i < members->count; i++) {
        const struct hung_thread *thread = &hang->threads.items[members->items[i]];
        if (thread->status.waits_on != first->status.waits_on)
            members->items[kept++] = members->items[i];
        else if (++count <= MAX_NAMED_THREADS)
            buffer_format(&others, " %u", thread->thread.tid);
    }
    members->count = kept;
    hang_append_thread(hang, heading, first);
    vector_push(heading, ' ');
    hang_append_activity(hang, heading, first);
    if (count)
        buffer_format(heading, "; so do %zu more with this stack:%s%s", count, buffer_text(&others),
                      count > MAX_NAMED_THREADS ? " ..." : "");
}

// Shows the thread's stack once, for all the threads that have it.
static void add_group(const struct hang *hang, size_t index, bool *shown, struct table_sink *sink)
{
    const struct hung_thread *first = &hang->threads.items[index];
    if (shown[index] || !first->inspected)
        return;
    SCOPED(vector) u32_vector members = {0};
    vector_push(&members, (uint32_t)index);
    shown[index] = true;
    for (size_t i = 0; i < hang->threads.count; i++) {
        const struct hung_thread *thread = &hang->threads.items[i];
        if (shown[i] || !thread->inspected || thread->status.stack != first->status.stack ||
            thread->status.kind != first->status.kind)
            continue;
        shown[i] = true;
        vector_push(&members, (uint32_t)i);
    }
    SCOPED(buffer) struct buffer heading = {0};
    for (size_t waits = 0; members.count && waits < MAX_NAMED_WAITS; waits++) {
        buffer_append_text(&heading, waits ? "; " : "");
        take_alike(hang, &members, &heading);
    }
    if (members.count)
        buffer_format(&heading, "; and %zu more, for other things (--table threads)",
                      members.count);
    hang_show_stack(hang, (stack_id)first->status.stack, buffer_text(&heading), sink);
}

// Idle threads get a line for each stack.
static void add_idle(const struct hang *hang, bool *shown, struct table_sink *sink)
{
    for (size_t i = 0; i < hang->threads.count; i++) {
        const struct hung_thread *first = &hang->threads.items[i];
        if (shown[i] || !first->inspected)
            continue;
        size_t others = 0;
        for (size_t k = i + 1; k < hang->threads.count; k++) {
            const struct hung_thread *thread = &hang->threads.items[k];
            bool is_alike =
                !shown[k] && thread->inspected && thread->status.stack == first->status.stack;
            others += is_alike;
            shown[k] |= is_alike;
        }
        SCOPED(buffer) struct buffer text = {0};
        hang_append_thread(hang, &text, first);
        if (others)
            buffer_format(&text, " and %zu more", others);
        hang_append_place(hang, &text, (stack_id)first->status.stack, 1);
        SINK_ROW(sink, cell_text("idle threads (--table threads)"), CELL_UNKNOWN,
                 cell_text(buffer_text(&text)), CELL_UNKNOWN);
    }
}

static void fill_groups(void *state, struct table_sink *sink)
{
    const struct hang *hang = state;
    SCOPED(memory) bool *shown = NEW_ARRAY(bool, hang->threads.count);
    bool tasks_lead = hang->findings.count && hang->findings.items->tasks_pid;
    if (tasks_lead)
        hang_show_tasks(hang, false, sink);
    VECTOR_EACH(finding, &hang->findings) {
        VECTOR_EACH(member, &finding->members)
            add_group(hang, *member, shown, sink);
    }
    for (size_t i = 0; i < hang->threads.count; i++) {
        if (!hang->threads.items[i].status.idle)
            add_group(hang, i, shown, sink);
    }
    if (!tasks_lead)
        hang_show_tasks(hang, false, sink);
    hang_show_tasks(hang, true, sink);
    add_idle(hang, shown, sink);
}

static const struct table_maker findings_table = {
    {"findings", "Findings",
     (const struct column[]){{"kind", COLUMN_TEXT, COLUMN_KEY},
                             {"tids", COLUMN_LIST},
                             {"text", COLUMN_TEXT, COLUMN_LABEL},
                             {0}},
     TABLE_IN_SUMMARY | TABLE_PROSE},
    fill_findings,
};

static const struct table_maker threads_table = {
    {"threads", "Threads",
     (const struct column[]){{"pid", COLUMN_ID, COLUMN_KEY},
                             {"tid", COLUMN_ID, COLUMN_KEY},
                             {"comm", COLUMN_TEXT},
                             {"state", COLUMN_TEXT},
                             {"waits_on", COLUMN_TEXT, COLUMN_LABEL},
                             {"stack", COLUMN_STACK, COLUMN_DETAIL},
                             {"idle", COLUMN_BOOL, COLUMN_SPARSE},
                             {0}},
     TABLE_FOR_SCRIPTS},
    fill_threads,
};

static const struct table_maker groups_table = {
    {"groups", "Stacks",
     (const struct column[]){{"threads", COLUMN_TEXT, COLUMN_HEADING},
                             {"place", COLUMN_TEXT},
                             {"function", COLUMN_TEXT, COLUMN_LABEL},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_LISTING | TABLE_FACTS},
    fill_groups,
};

const struct analysis analysis_hang = {
    .view = "hang",
    .summary = "why a process is stuck, from a snapshot or a timeout",
    .contents = CONTENT_HANG,
    .in_summary = CONTENT_HANG,
    .refuses = ~(filter_kinds)FILTER_PROCESSES,
    .is_verdict = true,
    .needs = BIT(EVENT_THREAD_STATUS) | BIT(EVENT_WAITS_FOR) | BIT(EVENT_THREAD_TIME) |
             BIT(EVENT_SAMPLE) | BIT(EVENT_TASK_STATUS),
    .create = hang_create,
    .consume = hang_consume,
    .finish = hang_finish,
    .destroy = hang_destroy,
    .tables = (const struct table_maker *const[]){&findings_table, &threads_table,
                                                  &hang_tasks_table, &groups_table, NULL},
};
