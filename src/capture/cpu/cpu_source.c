// The CPU source: sets up perf events, and runs them from start to stop.
#include "capture/cpu/cpu_source.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/units.h"
#include "capture/access.h"

#define CPU_TIME_INTERVAL_NS MILLISECONDS(250)
// So that signals and flushes are seen to even when samples come faster than they are unwound.
enum {
    MAX_BATCHES_PER_DRAIN = 8
};

static void emit_cpu_time(struct cpu_source *cpu, bool is_last)
{
    if (!cpu->poller)
        cpu_meter_emit(cpu->meter, cpu->time_ns);
    else if (is_last || cpu_poller_is_due(cpu->poller, cpu->time_ns))
        cpu_poller_emit(cpu->poller, event_set_cpu_ns(&cpu->events), cpu->time_ns);
    if (cpu->states)
        state_meter_emit(cpu->states, cpu->time_ns);
    cpu->switch_budget = SWITCH_BUDGET;
    cpu->metered_ns = cpu->time_ns;
}

static void play_feed(struct cpu_source *cpu, uint64_t until_ns)
{
    if (cpu->feed)
        clock_feed_play(cpu->feed, cpu->time_ns, until_ns);
}

static struct error *take_batches(struct cpu_source *cpu, size_t limit)
{
    for (const struct record_batch *batch; limit-- && (batch = ring_reader_next(cpu->reader));) {
        struct cursor in = cursor_over(batch->records.items, batch->records.count);
        while (cursor_left(&in)) {
            struct perf_record record;
            TRY(perf_record_decode(&in, &cpu->events.layout, &record));
            play_feed(cpu, record.time_ns);
            cpu_take_record(cpu, &record);
        }
        play_feed(cpu, batch->watermark_ns);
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
    uint64_t feed_due_ns = cpu->feed ? clock_feed_drain(cpu->feed) : 0;
    TRY(take_batches(cpu, MAX_BATCHES_PER_DRAIN));
    if (cpu->states && clock_now_ns() >= cpu->look_ns) {
        watcher_look(state_meter_watcher(cpu->states), cpu->time_ns);
        cpu->look_ns = watcher_next_ns(state_meter_watcher(cpu->states));
    }
    source->due_ns = min_u64(cpu->look_ns ?: feed_due_ns, feed_due_ns ?: cpu->look_ns);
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
        cpu_note_activity(cpu, (uint32_t)*tid,
                          stat.state == 'R' ? ACTIVITY_UNKNOWN : ACTIVITY_BLOCKED, cpu->time_ns);
        if (stat.state == 'R' && stat.cpu >= 0)
            cpu_meter_enter(cpu->meter, (uint32_t)stat.cpu, (uint32_t)*tid, cpu->time_ns);
    }
}

static void set_pace(struct cpu_source *cpu)
{
    cpu->pace = RING_PACE_NATIVE;
    MAP_EACH(entry, tracker_tasks(cpu->tracker)) {
        const struct task *task = entry->value.pointer;
        if (!task->ended_ns)
            cpu_notice_runtimes(cpu, task);
    }
    ring_reader_set_pace(cpu->reader, cpu->pace);
}

static void list_attached(struct cpu_source *cpu)
{
    VECTOR_EACH(pid, &cpu->events.attached_pids) {
        tracker_adopt(cpu->tracker, (uint32_t)*pid, cpu->time_ns);
        if (cpu->events.follows_switches)
            find_running_threads(cpu, (pid_t)*pid);
    }
    set_pace(cpu);
}

static struct error *cpu_adopt(struct source *source, pid_t pid)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    const struct task *known = tracker_find(cpu->tracker, (uint32_t)pid);
    if (known && !known->ended_ns)
        return NULL;
    TRY(event_set_add(&cpu->events, pid, cpu->journal));
    list_attached(cpu);
    return NULL;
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
        cpu->states = state_meter_create(cpu->tracker, writer, cpu->stream, cpu->journal,
                                         cpu->events.samples_switches);
        source->due_ns = cpu->look_ns = cpu->start_ns + MILLISECONDS(4);
    }
    cpu->switch_budget = SWITCH_BUDGET;
    intern_event_names(cpu);
    TRY(ring_reader_start(&cpu->events.rings, cpu->events.layout, &cpu->reader));
    source->wake_fd = ring_reader_fd(cpu->reader);
    if (cpu->feed)
        source->wake_fd = clock_feed_start(cpu->feed, writer, namer, cpu->tracker, source->wake_fd);
    cpu->python = python_samples_create(&cpu->events, cpu->reader, cpu->tracker, cpu->journal);
    if (settings->scope == SCOPE_LAUNCHED)
        python_samples_expect(cpu->python, settings->command[0]);
    TRY(event_set_enable(&cpu->events, settings));

    if (settings->scope == SCOPE_LAUNCHED) {
        uint32_t pid = (uint32_t)settings->pids.items[0];
        tracker_task(cpu->tracker, pid, pid, cpu->start_ns)->process->start_ns = cpu->start_ns;
    } else if (settings->scope == SCOPE_PROCESSES) {
        list_attached(cpu);
    }
    if (cpu->events.follows_switches)
        cpu->audit = cpu_audit_start(settings);
    return NULL;
}

static void cpu_settle(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    if (!cpu->tracker)
        return;
    emit_cpu_time(cpu, false);
    if (cpu->states)
        watcher_settle(state_meter_watcher(cpu->states));
    if (cpu->feed)
        hub_settle(clock_feed_hub(cpu->feed));
    tracker_tidy(cpu->tracker, cpu->time_ns);
    set_pace(cpu);
    python_samples_tidy(cpu->python, cpu->time_ns);
    event_set_follow_hotplug(&cpu->events, cpu->settings, cpu->journal);
}

static void cpu_checkpoint(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    intern_event_names(cpu);
    tracker_checkpoint(cpu->tracker, cpu->time_ns);
    if (cpu->feed)
        hub_checkpoint(clock_feed_hub(cpu->feed));
    map_cleanup(&cpu->owners);
    if (cpu->states)
        state_meter_checkpoint(cpu->states);
}

static struct error *cpu_stop(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    event_set_follow_hotplug(&cpu->events, cpu->settings, cpu->journal);
    uint64_t audited_ns = cpu->audit.settings ? cpu_audit_read(&cpu->audit).total_ns : 0;
    event_set_disable(&cpu->events);
    if (cpu->feed)
        clock_feed_stop(cpu->feed);
    ring_reader_finish(cpu->reader);
    TRY(take_batches(cpu, SIZE_MAX));
    // The kernel reports a loss with the next record that fits, so a last one goes unreported.
    for (enum ring_role role = 0; role < RING_ROLES; role++) {
        uint64_t unreported = excess_u64(event_set_lost(&cpu->events, role), cpu->lost[role]);
        uint64_t since_ns = 0;
        VECTOR_EACH(state, &cpu->cpus)
            since_ns = max_u64(since_ns, state->last_record_ns[role]);
        if (unreported)
            cpu_note_overflow(cpu, role, unreported, since_ns);
        for (uint32_t number = 0; unreported && role == RING_TASKS && number < cpu->cpus.count;
             number++)
            cpu_meter_forget(cpu->meter, number);
    }
    if (cpu->states)
        watcher_settle(state_meter_watcher(cpu->states));
    emit_cpu_time(cpu, true);
    uint64_t seen_ns =
        cpu->poller ? cpu_poller_total_ns(cpu->poller) : cpu_meter_total_ns(cpu->meter);
    cpu_audit_emit(&cpu->audit, cpu_audit_missed_ns(audited_ns, seen_ns), cpu->tracker, cpu->writer,
                   cpu->stream, cpu->time_ns);
    if (cpu->feed)
        clock_feed_destroy(MOVE(cpu->feed));
    tracker_destroy(MOVE(cpu->tracker));
    return NULL;
}

static void cpu_destroy(struct source *source)
{
    struct cpu_source *cpu = (struct cpu_source *)source;
    if (cpu->reader)
        ring_reader_destroy(cpu->reader);
    if (cpu->python)
        python_samples_destroy(cpu->python);
    if (cpu->feed)
        clock_feed_destroy(cpu->feed);
    if (cpu->meter)
        cpu_meter_destroy(cpu->meter);
    if (cpu->poller)
        cpu_poller_destroy(cpu->poller);
    if (cpu->states)
        state_meter_destroy(cpu->states);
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
    if (perf_access_probe().user &&
        (settings->scope == SCOPE_LAUNCHED || settings->scope == SCOPE_PROCESSES))
        return source_poll.open(settings, journal, result);
    struct cpu_source *cpu = NEW(struct cpu_source);
    cpu->source = (struct source){
        .start = cpu_start,
        .drain = cpu_drain,
        .settle = cpu_settle,
        .checkpoint = cpu_checkpoint,
        .adopt = cpu_adopt,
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
    // Root has a BPF program read Python's frames, with nothing in the target.
    if (cpu->events.clock_slot && !(cpu->events.samples_kernel && geteuid() == 0) &&
        clock_feed_suits(settings, cpu->events.frequency_hz))
        cpu->feed = clock_feed_open(settings, cpu->events.frequency_hz, &cpu->source, journal,
                                    cpu_feed_output(cpu));
    if (geteuid() != 0)
        info_set(&journal->facts, "cpu.late_remedy",
                 cpu->events.clock_slot ? clock_feed_remedy(settings, cpu->events.frequency_hz)
                                        : "record with sudo");
    if (cpu->events.stack_bytes < MAX_STACK_COPY_BYTES)
        journal_note(journal,
                     "Little locked memory is allowed, so a sample copies only %s of stack: deeper "
                     "stacks are cut, and samples may be lost. Raise `ulimit -l`, or use sudo.",
                     size_text(cpu->events.stack_bytes).text);
    *result = &cpu->source;
    return NULL;
}

const struct source_type source_cpu = {.name = "cpu", .open = cpu_open};
