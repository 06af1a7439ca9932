#include "capture/cpu/ledger.h"

#include "base/clock.h"
#include "base/proc.h"

struct account_entry {
    enum activity activity;
    bool is_lost; // if not, an unknown activity only means that no switch has been seen yet
    uint64_t since_ns;
    uint32_t cpu;
    struct built_stack stack;
    uint64_t totals_ns[ACTIVITY_COUNT]; // not yet emitted
    struct thread_delays emitted;
};

struct ledger {
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct watcher *watcher;
    struct map entries; // by generation
};

static bool has_stack(void *context, const struct task *task)
{
    const struct ledger *ledger = context;
    const struct account_entry *entry = map_pointer(&ledger->entries, task->generation);
    return !entry || entry->activity != ACTIVITY_BLOCKED || entry->stack.stack;
}

struct ledger *ledger_create(struct tracker *tracker, struct writer *writer, uint32_t stream,
                             struct journal *journal, bool gets_stacks)
{
    struct ledger *ledger = NEW(struct ledger);
    *ledger = (struct ledger){tracker, writer, stream};
    struct watcher_settings settings = {
        .period_ns = MILLISECONDS(gets_stacks ? 25 : 4),
        .waits = true,
        .has_stack = gets_stacks ? has_stack : NULL,
        .context = ledger,
    };
    ledger->watcher = watcher_create(settings, tracker, writer, writer_add_stream(writer), journal);
    return ledger;
}

void ledger_destroy(struct ledger *ledger)
{
    watcher_destroy(ledger->watcher);
    MAP_EACH(entry, &ledger->entries)
        free(entry->value.pointer);
    map_cleanup(&ledger->entries);
    free(ledger);
}

struct watcher *ledger_watcher(const struct ledger *ledger)
{
    return ledger->watcher;
}

static void count_until(struct ledger *ledger, struct account_entry *entry, struct task *task,
                        uint64_t time_ns)
{
    uint64_t span_ns = excess_u64(time_ns, entry->since_ns);
    entry->totals_ns[entry->activity] += span_ns;
    entry->since_ns += span_ns;
    if (span_ns && entry->activity != ACTIVITY_UNKNOWN)
        writer_emit(ledger->writer, ledger->stream, schema_of(EVENT_THREAD_STATE), time_ns,
                    tracker_thread_id(ledger->tracker, task),
                    &(struct thread_state_event){span_ns, entry->activity, entry->cpu});
    if (span_ns && entry->activity == ACTIVITY_BLOCKED && entry->stack.stack)
        writer_emit(ledger->writer, ledger->stream, schema_of(EVENT_WAIT), time_ns,
                    tracker_thread_id(ledger->tracker, task),
                    &(struct wait_event){span_ns, entry->stack.stack, entry->stack.ending});
}

void ledger_enter(struct ledger *ledger, struct task *task, enum activity activity,
                  uint64_t time_ns)
{
    if (task->ended_ns)
        return;
    union map_value *slot = map_put(&ledger->entries, task->generation);
    if (!slot->pointer) {
        slot->pointer = NEW(struct account_entry);
        ((struct account_entry *)slot->pointer)->since_ns = time_ns;
        ((struct account_entry *)slot->pointer)->cpu = UNKNOWN_CPU;
    }
    struct account_entry *entry = slot->pointer;
    // A thread that leaves a CPU was on it.
    if (entry->activity == ACTIVITY_UNKNOWN && !entry->is_lost && activity != ACTIVITY_RUNNING)
        entry->activity = ACTIVITY_RUNNING;
    count_until(ledger, entry, task, time_ns);
    entry->activity = activity;
    entry->is_lost = false;
    if (activity != ACTIVITY_BLOCKED)
        entry->stack = (struct built_stack){0};
}

void ledger_set_cpu(struct ledger *ledger, const struct task *task, uint32_t cpu)
{
    struct account_entry *entry = task ? map_pointer(&ledger->entries, task->generation) : NULL;
    if (entry)
        entry->cpu = cpu;
}

void ledger_set_stack(struct ledger *ledger, struct task *task, struct built_stack stack)
{
    struct account_entry *entry = map_pointer(&ledger->entries, task->generation);
    if (entry && entry->activity != ACTIVITY_BLOCKED)
        entry->stack = stack;
}

static void emit_entry(struct ledger *ledger, struct account_entry *entry, struct task *task,
                       uint64_t time_ns)
{
    count_until(ledger, entry, task, time_ns);
    uint64_t *totals = entry->totals_ns;
    struct thread_delays known = watcher_delays(ledger->watcher, task);
    uint64_t woken_ns = min_u64(
        totals[ACTIVITY_BLOCKED],
        excess_u64(known.runnable_ns, entry->emitted.runnable_ns + totals[ACTIVITY_RUNNABLE]));
    struct thread_time_event event = {
        .running_ns = totals[ACTIVITY_RUNNING],
        .runnable_ns = totals[ACTIVITY_RUNNABLE] + woken_ns,
        .blocked_ns = totals[ACTIVITY_BLOCKED] - woken_ns,
        .woken_ns = woken_ns,
    };
    event.span_ns =
        totals[ACTIVITY_UNKNOWN] + event.running_ns + event.runnable_ns + event.blocked_ns;
    event.throttled_ns =
        min_u64(event.runnable_ns, excess_u64(known.throttled_ns, entry->emitted.throttled_ns));
    entry->emitted.runnable_ns += event.runnable_ns;
    entry->emitted.throttled_ns += event.throttled_ns;
    memset(totals, 0, sizeof entry->totals_ns);
    if (event.span_ns)
        writer_emit(ledger->writer, ledger->stream, schema_of(EVENT_THREAD_TIME), time_ns,
                    tracker_thread_id(ledger->tracker, task), &event);
}

void ledger_end(struct ledger *ledger, struct task *task, uint64_t time_ns)
{
    struct account_entry *entry = map_pointer(&ledger->entries, task->generation);
    if (!entry)
        return;
    emit_entry(ledger, entry, task, time_ns);
    map_remove(&ledger->entries, task->generation);
    free(entry);
}

void ledger_distrust(struct ledger *ledger)
{
    MAP_EACH(each, &ledger->entries) {
        struct account_entry *entry = each->value.pointer;
        entry->activity = ACTIVITY_UNKNOWN;
        entry->is_lost = true;
        entry->stack = (struct built_stack){0};
    }
}

void ledger_emit(struct ledger *ledger, uint64_t time_ns)
{
    MAP_EACH(each, tracker_tasks(ledger->tracker)) {
        struct task *task = each->value.pointer;
        struct account_entry *entry = map_pointer(&ledger->entries, task->generation);
        if (entry && task->ended_ns) // its exit was lost
            ledger_end(ledger, task, time_ns);
        if (!entry || task->ended_ns)
            continue;
        // Without this, a thread that never switches again would stay unknown.
        struct proc_stat stat;
        bool heals = entry->activity == ACTIVITY_UNKNOWN &&
                     proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat);
        if (heals && !entry->is_lost && stat.state == 'R')
            entry->activity = ACTIVITY_RUNNING;
        emit_entry(ledger, entry, task, time_ns);
        if (heals && stat.state != 'R')
            entry->activity = ACTIVITY_BLOCKED;
    }
}

void ledger_checkpoint(struct ledger *ledger)
{
    MAP_EACH(each, &ledger->entries)
        ((struct account_entry *)each->value.pointer)->stack = (struct built_stack){0};
    watcher_checkpoint(ledger->watcher);
}
