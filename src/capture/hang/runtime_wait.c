// What the readers of runtimes know of waits: those of threads, and those of tasks such as
// goroutines.
#include "base/clock.h"
#include "base/text.h"
#include "capture/hang/wait.h"

enum {
    MAX_RECORDED_TASKS = 1 << 20 // of a process
};

static bool ask_runtimes(struct inspection *inspection, const struct wait *wait,
                         struct runtime_wait *answer)
{
    uint64_t call[] = {(uint64_t)wait->call.number, [CALL_SP] = wait->call.sp, wait->call.pc};
    memcpy(call + 1, wait->call.arguments, sizeof wait->call.arguments);
    struct runtime_list runtimes =
        tracker_runtimes(inspection->tracker, wait->task, inspection->start_ns);
    for (size_t i = 0; i < runtimes.count; i++) {
        struct runtime *runtime = runtimes.items[i];
        if (runtime->type->explain_wait && runtime->type->explain_wait(runtime, call, answer))
            return true;
        runtime_wait_cleanup(answer);
        *answer = (struct runtime_wait){0};
    }
    return false;
}

static void describe_holders(struct inspection *inspection, struct wait *wait,
                             const struct runtime_wait *answer)
{
    const struct task *first = wait_find_thread(inspection, wait, (uint32_t)*answer->holders.items);
    if (answer->kind == WAIT_JOIN && first) {
        wait->text.count = 0;
        wait_join(wait, first);
    } else if (answer->kind == WAIT_LOCK) {
        wait_add_holder(inspection, wait, (uint32_t)*answer->holders.items, false);
        if (answer->holders.count > 1)
            buffer_format(&wait->text, " and %zu more", answer->holders.count - 1);
        if (answer->holder_is_inferred)
            buffer_append_text(&wait->text, " (inferred)");
    }
    wait->holders.count = 0;
    VECTOR_EACH(tid, &answer->holders) {
        const struct task *holder = wait_find_thread(inspection, wait, (uint32_t)*tid);
        if (holder)
            vector_push(&wait->holders, holder->tid);
    }
}

bool explain_by_runtime(struct inspection *inspection, struct wait *wait)
{
    SCOPED(runtime_wait) struct runtime_wait answer = {0};
    if (!ask_runtimes(inspection, wait, &answer))
        return false;
    wait->is_idle = answer.is_idle;
    wait->listens = answer.is_idle && answer.listens;
    if (answer.kind == WAIT_NONE)
        return false;
    wait->kind = answer.kind;
    buffer_append_text(&wait->text, buffer_text(&answer.text));
    if (answer.holders.count)
        describe_holders(inspection, wait, &answer);
    wait->closed =
        answer.closed && !answer.has_timeout && wait->holders.count == answer.holders.count;
    if (answer.has_timeout)
        buffer_append_text(&wait->text, WITH_TIMEOUT);
    return true;
}

bool runtime_confirms_wait(struct inspection *inspection, struct wait *wait)
{
    struct wait again = {.task = wait->task};
    uint64_t runs;
    bool is_same = wait_sight(inspection, &again, &runs) == SEEN_BLOCKED;
    wait_resolve_restart(&again);
    is_same = is_same && again.call.sp == wait->call.sp && explain_by_runtime(inspection, &again) &&
              again.closed && text_equals(buffer_text(&again.text), buffer_text(&wait->text));
    wait_cleanup(&again);
    return is_same;
}

struct task_recording {
    const struct sample_output *output;
    struct task *thread;
    bool has_new_thread; // which may wake any task
    size_t count;
};

static void record_task(void *context, const struct runtime_task *task)
{
    struct task_recording *recording = context;
    const struct sample_output *output = recording->output;
    struct catalog *catalog = writer_catalog(output->writer);
    if (recording->count++ >= MAX_RECORDED_TASKS)
        return;
    const struct runtime_wait *wait = &task->wait;
    SCOPED(buffer) struct buffer text = {0};
    if (wait->text.count)
        buffer_append(&text, wait->text.items, wait->text.count);
    buffer_append_text(&text, wait->has_timeout ? WITH_TIMEOUT : "");
    struct given_walk walk = {task->trace->addresses, task->trace->count, task->ending};
    struct given_walk start = {&task->started_at, task->started_at != 0, STACK_WHOLE};
    struct task_status_event status = {
        .noun = catalog_intern_string(catalog, task->noun),
        .id = task->id,
        .name = catalog_intern_string(catalog, task->name ?: ""),
        .stack = tracker_intern_walk(output->tracker, recording->thread, &walk),
        .ending = task->ending,
        .started_at = tracker_intern_walk(output->tracker, recording->thread, &start),
        .kind = wait->kind,
        .waits_on = catalog_intern_string(catalog, buffer_text(&text)),
        .closed = wait->closed && !wait->has_timeout &&
                  (wait->holders.count || !recording->has_new_thread),
        .idle = wait->is_idle,
        .listens = wait->is_idle && wait->listens,
        .holder = wait->holders.count == 1 ? *wait->holders.items : 0,
    };
    writer_emit(output->writer, output->stream, schema_of(EVENT_TASK_STATUS), clock_now_ns(),
                tracker_thread_id(output->tracker, recording->thread), &status);
}

void record_runtime_tasks(const struct inspection *inspection, const struct sample_output *output,
                          struct task *thread)
{
    struct task_recording recording = {output, thread,
                                       newcomers_are_in_process(inspection, thread)};
    struct runtime_list runtimes = tracker_runtimes(output->tracker, thread, 0);
    for (size_t i = 0; i < runtimes.count; i++) {
        struct runtime *runtime = runtimes.items[i];
        if (runtime->type->list_tasks)
            runtime->type->list_tasks(runtime, (struct task_visitor){&recording, record_task});
    }
    if (recording.count > MAX_RECORDED_TASKS)
        journal_note(output->journal,
                     "Only the first %d of the %zu tasks of process %u are listed.",
                     MAX_RECORDED_TASKS, recording.count, thread->process->pid);
}
