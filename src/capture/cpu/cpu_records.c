// Turns the kernel's perf records into events.
#include "base/proc.h"
#include "capture/cpu/cpu_source.h"
#include "runtimes/python/python.h"

static void emit_loss(struct cpu_source *cpu, const char *what, uint64_t count, uint64_t since_ns)
{
    struct loss_event loss = {
        .span_ns = excess_u64(cpu->time_ns, max_u64(since_ns, cpu->start_ns)),
        .count = count,
        .what = catalog_intern_string(writer_catalog(cpu->writer), what),
    };
    writer_emit(cpu->writer, cpu->stream, schema_of(EVENT_LOSS), cpu->time_ns, 0, &loss);
}

void cpu_note_overflow(struct cpu_source *cpu, enum ring_role role, uint64_t count,
                       uint64_t since_ns)
{
    emit_loss(cpu, role == RING_SAMPLES ? LOSS_SAMPLES : LOSS_RECORDS, count, since_ns);
    if (cpu->states && role == RING_TASKS)
        state_meter_distrust(cpu->states);
    cpu->lost[role] += count;
    cpu->source.lost_count += count;
}

void cpu_notice_runtimes(struct cpu_source *cpu, const struct task *task)
{
    struct runtime_list runtimes = tracker_runtimes(cpu->tracker, task, cpu->time_ns);
    if (!runtimes.count)
        return;
    bool is_python = runtimes.count == 1 && python_among(runtimes.items, runtimes.count);
    cpu->pace = is_python && cpu->pace != RING_PACE_PROMPT ? RING_PACE_PYTHON : RING_PACE_PROMPT;
    ring_reader_set_pace(cpu->reader, cpu->pace);
    python_samples_notice(cpu->python, task);
}

static void emit_sample(struct cpu_source *cpu, struct task *task, struct built_stack built,
                        uint32_t slot, uint32_t cpu_number, uint64_t weight, uint64_t time_ns)
{
    struct sample_event event = {
        .stack = built.stack,
        .ending = built.ending,
        .cpu = cpu_number,
        .event = cpu->event_names[slot - SLOT_COUNTERS],
        .weight = weight,
        .holds = built.held_lock,
    };
    writer_emit(cpu->writer, cpu->stream, schema_of(EVENT_SAMPLE), time_ns,
                tracker_thread_id(cpu->tracker, task), &event);
    cpu->source.event_count++;
}

static void on_sample(struct cpu_source *cpu, const struct perf_record *record, struct task *task,
                      uint32_t slot)
{
    const struct perf_sample *sample = &record->sample;
    if (cpu->feed && slot == cpu->events.clock_slot && !sample->kernel_count &&
        clock_feed_covers(cpu->feed, task)) {
        python_samples_pass_over(cpu->python);
        return;
    }
    struct stack_capture capture = stack_capture_of_sample(record);
    capture.reading = python_samples_reading(cpu->python, task, record);
    struct built_stack built = tracker_stack(cpu->tracker, task, &capture);
    cpu_notice_runtimes(cpu, task);
    if (slot == SLOT_WAITS) {
        state_meter_set_stack(cpu->states, task, built);
        return;
    }
    emit_sample(cpu, task, built, slot, record->cpu, sample->period, record->time_ns);
}

static void on_agents_sample(void *context, struct task *task, const struct stack_capture *capture,
                             uint32_t cpu_number, uint64_t weight_ns)
{
    struct cpu_source *cpu = context;
    cpu->time_ns = max_u64(cpu->time_ns, capture->time_ns);
    emit_sample(cpu, task, tracker_stack(cpu->tracker, task, capture), cpu->events.clock_slot,
                cpu_number, weight_ns, cpu->time_ns);
}

static void on_agents_loss(void *context, uint64_t count, uint64_t since_ns)
{
    struct cpu_source *cpu = context;
    emit_loss(cpu, LOSS_SAMPLES, count, since_ns);
    cpu->source.lost_count += count;
}

struct clock_feed_output cpu_feed_output(struct cpu_source *cpu)
{
    return (struct clock_feed_output){cpu, on_agents_sample, on_agents_loss};
}

static void on_mapping(struct cpu_source *cpu, const struct perf_record *record, struct task *task)
{
    const struct perf_mapping *mapping = &record->mapping;
    tracker_map(cpu->tracker, task,
                &(struct mapped_code){mapping->start, mapping->size, mapping->file_offset,
                                      mapping->device, mapping->inode, mapping->inode_generation,
                                      mapping->path, record->time_ns});
    cpu_notice_runtimes(cpu, task);
}

// When a process execs a setuid program, the kernel takes its events away and reports an exit.
static void check_for_escape(struct cpu_source *cpu, const struct task *task)
{
    struct proc_stat stat;
    if (task->tid == task->process->pid && task->process->task_count == 1 &&
        proc_read_stat((pid_t)task->tid, (pid_t)task->tid, &stat) && !stat.exiting)
        journal_note(
            cpu->journal,
            "A process gained privileges by running %s, so the kernel stopped profiling it "
            "and what it starts. Run sonde with sudo and --user root instead.",
            stat.comm);
}

void cpu_note_activity(struct cpu_source *cpu, uint32_t tid, enum activity activity,
                       uint64_t time_ns)
{
    struct task *task = cpu->states ? tracker_find(cpu->tracker, tid) : NULL;
    if (task)
        state_meter_enter(cpu->states, task, activity, time_ns);
}

static void on_task_record(struct cpu_source *cpu, const struct perf_record *record, uint32_t slot)
{
    if (record->type == PERF_RECORD_FORK) {
        struct task *parent =
            tracker_task(cpu->tracker, record->parent.pid, record->parent.tid, record->time_ns);
        tracker_fork(cpu->tracker, parent, record->pid, record->tid, record->time_ns);
        cpu_note_activity(cpu, record->tid, ACTIVITY_RUNNABLE, record->time_ns);
        cpu->switch_budget += SWITCHES_PER_FORK;
        const struct task *child = tracker_find(cpu->tracker, record->tid);
        if (child)
            cpu_notice_runtimes(cpu, child);
        return;
    }
    struct task *task = tracker_task(cpu->tracker, record->pid, record->tid, record->time_ns);
    bool metered = cpu->events.follows_switches;
    if (record->type == PERF_RECORD_SAMPLE && slot >= SLOT_WAITS) {
        if (metered)
            cpu_meter_observe(cpu->meter, record->cpu, task->tid, record->time_ns);
        on_sample(cpu, record, task, slot);
    } else if (record->type == PERF_RECORD_MMAP2) {
        on_mapping(cpu, record, task);
    } else if (record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC)) {
        if (metered)
            cpu_meter_observe(cpu->meter, record->cpu, task->tid, record->time_ns);
        tracker_exec(cpu->tracker, task, record->comm, record->time_ns);
        python_samples_forget(cpu->python, task);
        cpu_note_activity(cpu, task->tid, ACTIVITY_RUNNING, record->time_ns);
    } else if (record->type == PERF_RECORD_COMM) {
        task_rename(task, record->comm);
    } else if (record->type == PERF_RECORD_EXIT) {
        if (metered)
            cpu_meter_leave(cpu->meter, record->cpu, task->tid, record->time_ns);
        if (cpu->settings->scope == SCOPE_LAUNCHED || cpu->settings->scope == SCOPE_PROCESSES)
            check_for_escape(cpu, task);
        if (cpu->states)
            state_meter_end(cpu->states, task, record->time_ns);
        python_samples_forget(cpu->python, task);
        tracker_exit(cpu->tracker, task, record->time_ns);
    }
}

// A thread that has two sets of events reports everything twice. The first set seen is believed.
static bool is_repeat(struct cpu_source *cpu, const struct perf_record *record, uint32_t slot)
{
    uint32_t tid = record->type == PERF_RECORD_FORK ? record->parent.tid : record->tid;
    const struct task *task = tracker_find(cpu->tracker, tid);
    if (!task || record->type == PERF_RECORD_COMM) // which one thread can write about another
        return false;
    union map_value *owner =
        map_put(&cpu->owners, key_pair(task->generation, record->cpu * SLOT_LIMIT + slot));
    if (!owner->number)
        owner->number = record->event_id;
    return owner->number != record->event_id;
}

static bool is_believed(struct cpu_source *cpu, const struct perf_record *record, uint32_t slot)
{
    enum sample_standing standing = record->type == PERF_RECORD_SAMPLE
                                        ? python_samples_judge(cpu->python, record, slot)
                                        : SAMPLE_IS_ORDINARY;
    return standing == SAMPLE_IS_ORDINARY
               ? !cpu->events.may_overlap || !is_repeat(cpu, record, slot)
               : standing == SAMPLE_IS_SECOND;
}

static void on_switch(struct cpu_source *cpu, const struct perf_record *record)
{
    if (!cpu->events.follows_switches)
        return;
    if (record->misc & PERF_RECORD_MISC_SWITCH_OUT)
        cpu_meter_leave(cpu->meter, record->cpu, record->tid, record->time_ns);
    else
        cpu_meter_enter(cpu->meter, record->cpu, record->tid, record->time_ns);
    if (cpu->states)
        state_meter_set_cpu(cpu->states, tracker_find(cpu->tracker, record->tid), record->cpu);
    cpu_note_activity(cpu, record->tid,
                      !(record->misc & PERF_RECORD_MISC_SWITCH_OUT)        ? ACTIVITY_RUNNING
                      : record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? ACTIVITY_RUNNABLE
                                                                           : ACTIVITY_BLOCKED,
                      record->time_ns);
    if (cpu->states || --cpu->switch_budget > 0)
        return;
    event_set_stop_switches(&cpu->events);
    cpu_meter_emit(cpu->meter, cpu->time_ns);
    cpu->poller =
        cpu_poller_create(cpu->tracker, cpu->writer, cpu->stream, cpu_meter_total_ns(cpu->meter));
    cpu_poller_emit(cpu->poller, event_set_cpu_ns(&cpu->events), cpu->time_ns);
}

void cpu_take_record(struct cpu_source *cpu, const struct perf_record *record)
{
    vector_extend(&cpu->cpus, (size_t)record->cpu + 1);
    struct cpu_state *state = &cpu->cpus.items[record->cpu];
    enum ring_role role = record->misc & RECORD_FROM_SAMPLE_RING ? RING_SAMPLES : RING_TASKS;
    const union map_value *known = map_find(&cpu->events.slots, record->event_id);
    uint32_t slot = known ? (uint32_t)known->number : 0;
    cpu->time_ns = max_u64(cpu->time_ns, record->time_ns);

    if (record->type == PERF_RECORD_LOST) {
        cpu_note_overflow(cpu, role, record->lost_count, state->last_record_ns[role]);
        if (role == RING_TASKS) {
            tracker_distrust(cpu->tracker);
            cpu_meter_forget(cpu->meter, record->cpu);
        }
    } else if (record->type == PERF_RECORD_THROTTLE) {
        state->throttled_ns = record->time_ns;
    } else if (record->type == PERF_RECORD_UNTHROTTLE) {
        emit_loss(cpu, LOSS_THROTTLE, 0, state->throttled_ns ? state->throttled_ns : cpu->time_ns);
        state->throttled_ns = 0;
    } else if (record->type == PERF_RECORD_SWITCH) {
        on_switch(cpu, record);
    } else if (is_believed(cpu, record, slot)) {
        on_task_record(cpu, record, slot);
    }
    state->last_record_ns[role] = record->time_ns;
}
