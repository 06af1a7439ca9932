// The CPU source: turns the kernel's perf records into events.
#include <inttypes.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/units.h"
#include "capture/access.h"
#include "capture/cpu/cpu_meter.h"
#include "capture/cpu/cpu_poller.h"
#include "capture/cpu/event_set.h"
#include "capture/cpu/ledger.h"
#include "capture/cpu/ring_reader.h"

#define CPU_TIME_INTERVAL_NS MILLISECONDS(250)
// So that signals and flushes are seen to even when samples come faster than they are unwound.
enum {
    MAX_BATCHES_PER_DRAIN = 8
};
// A switch record costs the target about half a microsecond. Past this many in an interval, which
// is 1% of a CPU, threads' clocks are polled instead. A fork costs enough to pay for some more.
enum {
    SWITCH_BUDGET = 5000,
    SWITCHES_PER_FORK = 20
};

struct cpu_state {
    uint64_t last_record_ns[RING_ROLES];
    uint64_t throttled_ns;
};

struct cpu_source {
    struct source source;
    const struct capture_settings *settings;
    struct journal *journal;
    struct event_set events;
    struct ring_reader *reader;

    struct writer *writer;
    uint32_t stream;
    struct tracker *tracker;
    struct cpu_meter *meter;
    struct cpu_poller *poller; // takes over from the meter
    struct ledger *ledger;     // only when waiting is recorded
    int64_t switch_budget;
    string_id event_names[MAX_SAMPLED_EVENTS];
    VECTOR(struct cpu_state) cpus;
    struct map owners; // where events overlap: the one whose records count, by thread, CPU and slot
    uint64_t lost[RING_ROLES];
    uint64_t start_ns;
    uint64_t time_ns; // how far the stream has got
    uint64_t metered_ns;
};

static void emit_loss(struct cpu_source *cpu, const char *what, uint64_t count, uint64_t since_ns)
{
    struct loss_event loss = {
        .span_ns = excess_u64(cpu->time_ns, max_u64(since_ns, cpu->start_ns)),
        .count = count,
        .what = catalog_intern_string(writer_catalog(cpu->writer), what),
    };
    writer_emit(cpu->writer, cpu->stream, schema_of(EVENT_LOSS), cpu->time_ns, 0, &loss);
}

static void note_overflow(struct cpu_source *cpu, enum ring_role role, uint64_t count,
                          uint64_t since_ns)
{
    emit_loss(cpu, role == RING_SAMPLES ? LOSS_SAMPLES : LOSS_RECORDS, count, since_ns);
    if (cpu->ledger && role == RING_TASKS)
        ledger_distrust(cpu->ledger);
    cpu->lost[role] += count;
    cpu->source.lost_count += count;
}

static void on_sample(struct cpu_source *cpu, const struct perf_record *record, struct task *task,
                      uint32_t slot)
{
    const struct perf_sample *sample = &record->sample;
    struct stack_capture capture = {
        .time_ns = record->time_ns,
        .kernel_addresses = sample->kernel_addresses,
        .kernel_count = sample->kernel_count,
        .has_user = sample->abi != PERF_SAMPLE_REGS_ABI_NONE,
        .is_foreign_abi = sample->abi == PERF_SAMPLE_REGS_ABI_32,
        .registers = sample->registers,
        .memory = sample->stack,
    };
    struct built_stack built = tracker_stack(cpu->tracker, task, &capture);
    if (slot == SLOT_WAITS) {
        ledger_set_stack(cpu->ledger, task, built);
        return;
    }
    struct sample_event event = {
        .stack = built.stack,
        .ending = built.ending,
        .cpu = record->cpu,
        .event = cpu->event_names[slot - SLOT_COUNTERS],
        .weight = sample->period,
    };
    writer_emit(cpu->writer, cpu->stream, schema_of(EVENT_SAMPLE), record->time_ns,
                tracker_thread_id(cpu->tracker, task), &event);
    cpu->source.event_count++;
}

static void on_mapping(struct cpu_source *cpu, const struct perf_record *record, struct task *task)
{
    const struct perf_mapping *mapping = &record->mapping;
    tracker_map(cpu->tracker, task,
                &(struct mapped_code){mapping->start, mapping->size, mapping->file_offset,
                                      mapping->device, mapping->inode, mapping->inode_generation,
                                      mapping->path, record->time_ns});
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

static void note_activity(struct cpu_source *cpu, uint32_t tid, enum activity activity,
                          uint64_t time_ns)
{
    struct task *task = cpu->ledger ? tracker_find(cpu->tracker, tid) : NULL;
    if (task)
        ledger_enter(cpu->ledger, task, activity, time_ns);
}

static void on_task_record(struct cpu_source *cpu, const struct perf_record *record, uint32_t slot)
{
    if (record->type == PERF_RECORD_FORK) {
        struct task *parent =
            tracker_task(cpu->tracker, record->parent.pid, record->parent.tid, record->time_ns);
        tracker_fork(cpu->tracker, parent, record->pid, record->tid, record->time_ns);
        note_activity(cpu, record->tid, ACTIVITY_RUNNABLE, record->time_ns);
        cpu->switch_budget += SWITCHES_PER_FORK;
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
        note_activity(cpu, task->tid, ACTIVITY_RUNNING, record->time_ns);
    } else if (record->type == PERF_RECORD_COMM) {
        task_rename(task, record->comm);
    } else if (record->type == PERF_RECORD_EXIT) {
        if (metered)
            cpu_meter_leave(cpu->meter, record->cpu, task->tid, record->time_ns);
        if (cpu->settings->scope == SCOPE_LAUNCHED || cpu->settings->scope == SCOPE_PROCESSES)
            check_for_escape(cpu, task);
        if (cpu->ledger)
            ledger_end(cpu->ledger, task, record->time_ns);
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

static void on_switch(struct cpu_source *cpu, const struct perf_record *record)
{
    if (!cpu->events.follows_switches)
        return;
    if (record->misc & PERF_RECORD_MISC_SWITCH_OUT)
        cpu_meter_leave(cpu->meter, record->cpu, record->tid, record->time_ns);
    else
        cpu_meter_enter(cpu->meter, record->cpu, record->tid, record->time_ns);
    note_activity(cpu, record->tid,
                  !(record->misc & PERF_RECORD_MISC_SWITCH_OUT)        ? ACTIVITY_RUNNING
                  : record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? ACTIVITY_RUNNABLE
                                                                       : ACTIVITY_BLOCKED,
                  record->time_ns);
    if (cpu->ledger || --cpu->switch_budget > 0)
        return;
    event_set_stop_switches(&cpu->events);
    cpu_meter_emit(cpu->meter, cpu->time_ns);
    cpu->poller =
        cpu_poller_create(cpu->tracker, cpu->writer, cpu->stream, cpu_meter_total_ns(cpu->meter));
    cpu_poller_emit(cpu->poller, event_set_cpu_ns(&cpu->events), cpu->time_ns);
}

static void on_record(struct cpu_source *cpu, const struct perf_record *record)
{
    vector_extend(&cpu->cpus, (size_t)record->cpu + 1);
    struct cpu_state *state = &cpu->cpus.items[record->cpu];
    enum ring_role role = record->misc & RECORD_FROM_SAMPLE_RING ? RING_SAMPLES : RING_TASKS;
    const union map_value *known = map_find(&cpu->events.slots, record->event_id);
    uint32_t slot = known ? (uint32_t)known->number : 0;
    cpu->time_ns = max_u64(cpu->time_ns, record->time_ns);

    if (record->type == PERF_RECORD_LOST) {
        note_overflow(cpu, role, record->lost_count, state->last_record_ns[role]);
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
    } else if (!cpu->events.may_overlap || !is_repeat(cpu, record, slot)) {
        on_task_record(cpu, record, slot);
    }
    state->last_record_ns[role] = record->time_ns;
}

static void emit_cpu_time(struct cpu_source *cpu, bool is_last)
{
    if (!cpu->poller)
        cpu_meter_emit(cpu->meter, cpu->time_ns);
    else if (is_last || cpu_poller_is_due(cpu->poller, cpu->time_ns))
        cpu_poller_emit(cpu->poller, event_set_cpu_ns(&cpu->events), cpu->time_ns);
    if (cpu->ledger)
        ledger_emit(cpu->ledger, cpu->time_ns);
    cpu->switch_budget = SWITCH_BUDGET;
    cpu->metered_ns = cpu->time_ns;
}

static struct error *take_batches(struct cpu_source *cpu, size_t limit)
{
    for (const struct record_batch *batch; limit-- && (batch = ring_reader_next(cpu->reader));) {
        struct cursor in = cursor_over(batch->records.items, batch->records.count);
        while (cursor_left(&in)) {
            struct perf_record record;
            TRY(perf_record_decode(&in, &cpu->events.layout, &record));
            on_record(cpu, &record);
        }
        cpu->time_ns = max_u64(cpu->time_ns, batch->watermark_ns);
        writer_advance(cpu->writer, cpu->stream, cpu->time_ns);
        if (cpu->time_ns - cpu->metered_ns >= CPU_TIME_INTERVAL_NS)
            emit_cpu_time(cpu, false);
    }
    return NULL;
}

static struct error *cpu_drain(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    TRY(take_batches(cpu, MAX_BATCHES_PER_DRAIN));
    if (cpu->ledger && clock_now_ns() >= source->due_ns) {
        watcher_look(ledger_watcher(cpu->ledger), cpu->time_ns);
        source->due_ns = watcher_next_ns(ledger_watcher(cpu->ledger));
    }
    return NULL;
}

static void intern_event_names(struct cpu_source *cpu)
{
    for (size_t i = 0; i < cpu->events.counter_count; i++)
        cpu->event_names[i] =
            catalog_intern_string(writer_catalog(cpu->writer), cpu->events.counters[i].name);
}

// A thread that stays in the kernel, unsampled and never switched out, would otherwise go unseen.
static void find_running_threads(struct cpu_source *cpu, pid_t pid)
{
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads(pid, &tids);
    VECTOR_EACH(tid, &tids) {
        struct proc_stat stat;
        if (!proc_read_stat(pid, (pid_t)*tid, &stat) || stat.exiting)
            continue;
        note_activity(cpu, (uint32_t)*tid, stat.state == 'R' ? ACTIVITY_UNKNOWN : ACTIVITY_BLOCKED,
                      cpu->start_ns);
        if (stat.state == 'R' && stat.cpu >= 0)
            cpu_meter_enter(cpu->meter, (uint32_t)stat.cpu, (uint32_t)*tid, cpu->start_ns);
    }
}

static struct error *cpu_start(struct source *source, struct writer *writer, struct namer *namer)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    const struct capture_settings *settings = cpu->settings;
    cpu->writer = writer;
    cpu->stream = writer_add_stream(writer);
    cpu->tracker = tracker_create(writer, cpu->stream, namer, cpu->journal);
    cpu->meter = cpu_meter_create(cpu->tracker, writer, cpu->stream);
    cpu->start_ns = cpu->time_ns = cpu->metered_ns = clock_now_ns();
    if (settings->wall) {
        cpu->ledger = ledger_create(cpu->tracker, writer, cpu->stream, cpu->journal,
                                    cpu->events.samples_switches);
        source->due_ns = cpu->start_ns + MILLISECONDS(4);
    }
    cpu->switch_budget = SWITCH_BUDGET;
    intern_event_names(cpu);
    TRY(ring_reader_start(&cpu->events.rings, cpu->events.layout, &cpu->reader));
    source->wake_fd = ring_reader_fd(cpu->reader);
    TRY(event_set_enable(&cpu->events, settings));

    if (settings->scope == SCOPE_LAUNCHED) {
        uint32_t pid = (uint32_t)settings->pids.items[0];
        tracker_task(cpu->tracker, pid, pid, cpu->start_ns)->process->start_ns = cpu->start_ns;
    } else if (settings->scope == SCOPE_PROCESSES) {
        VECTOR_EACH(pid, &cpu->events.attached_pids) {
            tracker_adopt(cpu->tracker, (uint32_t)*pid, cpu->start_ns);
            if (cpu->events.follows_switches)
                find_running_threads(cpu, (pid_t)*pid);
        }
    }
    return NULL;
}

static void cpu_settle(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    if (!cpu->tracker)
        return;
    emit_cpu_time(cpu, false);
    if (cpu->ledger)
        watcher_settle(ledger_watcher(cpu->ledger));
    tracker_tidy(cpu->tracker, cpu->time_ns);
}

static void cpu_checkpoint(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    intern_event_names(cpu);
    tracker_checkpoint(cpu->tracker, cpu->time_ns);
    map_cleanup(&cpu->owners);
    if (cpu->ledger)
        ledger_checkpoint(cpu->ledger);
}

static struct error *cpu_stop(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    event_set_disable(&cpu->events);
    ring_reader_finish(cpu->reader);
    TRY(take_batches(cpu, SIZE_MAX));
    // The kernel reports a loss with the next record that fits, so a last one goes unreported.
    for (enum ring_role role = 0; role < RING_ROLES; role++) {
        uint64_t unreported = excess_u64(event_set_lost(&cpu->events, role), cpu->lost[role]);
        uint64_t since_ns = 0;
        VECTOR_EACH(state, &cpu->cpus)
            since_ns = max_u64(since_ns, state->last_record_ns[role]);
        if (unreported)
            note_overflow(cpu, role, unreported, since_ns);
        for (uint32_t number = 0; unreported && role == RING_TASKS && number < cpu->cpus.count;
             number++)
            cpu_meter_forget(cpu->meter, number);
    }
    if (cpu->ledger)
        watcher_settle(ledger_watcher(cpu->ledger));
    emit_cpu_time(cpu, true);
    tracker_destroy(MOVE(cpu->tracker));
    return NULL;
}

static void cpu_destroy(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    if (cpu->reader)
        ring_reader_destroy(cpu->reader);
    if (cpu->meter)
        cpu_meter_destroy(cpu->meter);
    if (cpu->poller)
        cpu_poller_destroy(cpu->poller);
    if (cpu->ledger)
        ledger_destroy(cpu->ledger);
    if (cpu->tracker)
        tracker_destroy(cpu->tracker);
    event_set_cleanup(&cpu->events);
    vector_free(&cpu->cpus);
    map_cleanup(&cpu->owners);
    free(cpu);
}

static void describe(const struct event_set *events, struct info *facts)
{
    SCOPED(buffer) struct buffer names = {0};
    for (size_t i = 0; i < events->counter_count; i++)
        buffer_format(&names, "%s%s", i ? "," : "", events->counters[i].name);
    info_set(facts, "cpu.events", buffer_text(&names));
    info_set_number(facts, "cpu.frequency_hz", events->frequency_hz);
    info_set_number(facts, "cpu.kernel_sampled", events->samples_kernel);
    info_set_number(facts, "cpu.time_metered", events->follows_switches);
    info_set_number(facts, "cpu.stack_copy_bytes", events->stack_bytes);
    info_set_number(facts, "cpu.ring_bytes", events->rings.items[RING_SAMPLES].size);
}

static struct error *cpu_open(const struct capture_settings *settings, struct journal *journal,
                              struct source **result)
{
    int refused = perf_access_probe().user;
    if (refused && (settings->scope == SCOPE_LAUNCHED || settings->scope == SCOPE_PROCESSES)) {
        SCOPED(error)
        struct error *why =
            refusal_error("There are no perf events", perf_refusal(NEED_USER, refused));
        VECTOR_EACH(event, &settings->events) {
            if (!sampled_event_is_clock(*event))
                journal_note(journal, "Without perf events, time is sampled in place of %s.",
                             *event);
        }
        journal_note(
            journal,
            "Sampling by brief ptrace stops, which is slower and misses brief threads. %s.",
            why->message);
        return source_poll.open(settings, journal, result);
    }
    struct cpu_source *cpu = NEW(struct cpu_source);
    cpu->source = (struct source){
        .start = cpu_start,
        .drain = cpu_drain,
        .settle = cpu_settle,
        .checkpoint = cpu_checkpoint,
        .stop = cpu_stop,
        .destroy = cpu_destroy,
    };
    cpu->settings = settings;
    cpu->journal = journal;
    struct error *error = event_set_open(&cpu->events, settings, journal);
    if (error) {
        cpu_destroy(&cpu->source);
        return error;
    }
    describe(&cpu->events, &journal->facts);
    if (cpu->events.stack_bytes < MAX_STACK_COPY_BYTES)
        journal_note(journal,
                     "Little locked memory is allowed, so a sample copies only %s of stack: deeper "
                     "stacks are cut, and samples may be lost. Raise `ulimit -l`, or use sudo.",
                     size_text(cpu->events.stack_bytes).text);
    *result = &cpu->source;
    return NULL;
}

const struct source_type source_cpu = {.open = cpu_open};
