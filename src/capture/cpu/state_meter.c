#include "capture/cpu/state_meter.h"

#include "base/clock.h"
#include "base/proc.h"

struct metered_thread {
    enum activity activity;
    bool is_lost; // if not, an unknown activity only means that no switch has been seen yet
    uint64_t since_ns;
    uint32_t cpu;
    struct built_stack stack;
    uint64_t totals_ns[ACTIVITY_COUNT]; // not yet emitted
    struct thread_delays emitted;
};

struct state_meter {
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct watcher *watcher;
    struct map entries; // by generation
};

static bool has_stack(void *context, const struct task *task)
{
    const struct state_meter *meter = context;
    const struct metered_thread *entry = map_pointer(&meter->entries, task->generation);
    return !entry || entry->activity != ACTIVITY_BLOCKED || entry->stack.stack;
}

struct state_meter *state_meter_create(struct tracker *tracker, struct writer *writer,
                                       uint32_t stream, struct journal *journal, bool gets_stacks)
{
    struct state_meter *meter = NEW(struct state_meter);
    *meter = (struct state_meter){tracker, writer, stream};
    struct watcher_settings settings = {
        .period_ns = MILLISECONDS(gets_stacks ? 25 : 4),
        .waits = true,
        .has_stack = gets_stacks ? has_stack : NULL,
        .context = meter,
    };
    meter->watcher = watcher_create(settings, tracker, writer, writer_add_stream(writer), journal);
    return meter;
}

void state_meter_destroy(struct state_meter *meter)
{
    watcher_destroy(meter->watcher);
    MAP_EACH(entry, &meter->entries)
        free(entry->value.pointer);
    map_cleanup(&meter->entries);
    free(meter);
}

struct watcher *state_meter_watcher(const struct state_meter *meter)
{
    return meter->watcher;
}

static void count_until(struct state_meter *meter, struct metered_thread *entry, struct task *task,
                        uint64_t time_ns)
{
    uint64_t span_ns = excess_u64(time_ns, entry->since_ns);
    entry->totals_ns[entry->activity] += span_ns;
    entry->since_ns += span_ns;
    tracker_follow_name(meter->tracker, task, time_ns);
    if (span_ns && entry->activity != ACTIVITY_UNKNOWN)
        writer_emit(meter->writer, meter->stream, schema_of(EVENT_THREAD_STATE), time_ns,
                    tracker_thread_id(meter->tracker, task),
                    &(struct thread_state_event){span_ns, entry->activity, entry->cpu});
    if (span_ns && entry->activity == ACTIVITY_BLOCKED && entry->stack.stack)
        writer_emit(meter->writer, meter->stream, schema_of(EVENT_WAIT), time_ns,
                    tracker_thread_id(meter->tracker, task),
                    &(struct wait_event){span_ns, entry->stack.stack, entry->stack.ending,
                                         .lock = entry->stack.awaited_lock,
                                         .holds = entry->stack.held_lock});
}

void state_meter_enter(struct state_meter *meter, struct task *task, enum activity activity,
                       uint64_t time_ns)
{
    if (task->ended_ns)
        return;
    union map_value *slot = map_put(&meter->entries, task->generation);
    if (!slot->pointer) {
        slot->pointer = NEW(struct metered_thread);
        ((struct metered_thread *)slot->pointer)->since_ns = time_ns;
        ((struct metered_thread *)slot->pointer)->cpu = UNKNOWN_CPU;
    }
    struct metered_thread *entry = slot->pointer;
    // A thread that leaves a CPU was on it.
    if (entry->activity == ACTIVITY_UNKNOWN && !entry->is_lost && activity != ACTIVITY_RUNNING)
        entry->activity = ACTIVITY_RUNNING;
    count_until(meter, entry, task, time_ns);
    entry->activity = activity;
    entry->is_lost = false;
    if (activity != ACTIVITY_BLOCKED)
        entry->stack = (struct built_stack){0};
}

void state_meter_set_cpu(struct state_meter *meter, const struct task *task, uint32_t cpu)
{
    struct metered_thread *entry = task ? map_pointer(&meter->entries, task->generation) : NULL;
    if (entry)
        entry->cpu = cpu;
}

void state_meter_set_stack(struct state_meter *meter, struct task *task, struct built_stack stack)
{
    struct metered_thread *entry = map_pointer(&meter->entries, task->generation);
    if (entry && entry->activity != ACTIVITY_BLOCKED)
        entry->stack = stack;
}

static void emit_entry(struct state_meter *meter, struct metered_thread *entry, struct task *task,
                       uint64_t time_ns)
{
    count_until(meter, entry, task, time_ns);
    uint64_t *totals = entry->totals_ns;
    struct thread_delays known = watcher_delays(meter->watcher, task);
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
        writer_emit(meter->writer, meter->stream, schema_of(EVENT_THREAD_TIME), time_ns,
                    tracker_thread_id(meter->tracker, task), &event);
}

void state_meter_end(struct state_meter *meter, struct task *task, uint64_t time_ns)
{
    struct metered_thread *entry = map_pointer(&meter->entries, task->generation);
    if (!entry)
        return;
    emit_entry(meter, entry, task, time_ns);
    map_remove(&meter->entries, task->generation);
    free(entry);
}

void state_meter_distrust(struct state_meter *meter)
{
    MAP_EACH(each, &meter->entries) {
        struct metered_thread *entry = each->value.pointer;
        entry->activity = ACTIVITY_UNKNOWN;
        entry->is_lost = true;
        entry->stack = (struct built_stack){0};
    }
}

void state_meter_emit(struct state_meter *meter, uint64_t time_ns)
{
    MAP_EACH(each, tracker_tasks(meter->tracker)) {
        struct task *task = each->value.pointer;
        struct metered_thread *entry = map_pointer(&meter->entries, task->generation);
        if (entry && task->ended_ns) // its exit was lost
            state_meter_end(meter, task, time_ns);
        if (!entry || task->ended_ns)
            continue;
        // Without this, a thread that never switches again would stay unknown.
        struct proc_stat stat;
        bool heals = entry->activity == ACTIVITY_UNKNOWN &&
                     proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat);
        if (heals && !entry->is_lost && stat.state == 'R')
            entry->activity = ACTIVITY_RUNNING;
        emit_entry(meter, entry, task, time_ns);
        if (heals && stat.state != 'R')
            entry->activity = ACTIVITY_BLOCKED;
    }
}

void state_meter_checkpoint(struct state_meter *meter)
{
    MAP_EACH(each, &meter->entries)
        ((struct metered_thread *)each->value.pointer)->stack = (struct built_stack){0};
    watcher_checkpoint(meter->watcher);
}
