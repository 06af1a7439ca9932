#include "capture/poll/timer_feed.h"

#include "base/clock.h"
#include "base/file.h"
#include "capture/agents/agent_sample.h"
#include "capture/agents/python_agents.h"
#include "runtimes/go/program.h"

// Looking for code that a stack ends in takes at most this part of the time, after a start.
#define SEARCH_INTERVAL_NS MILLISECONDS(4)
enum {
    SEARCH_REST_FACTOR = 20
};

struct timed_process {
    uint32_t pid;
    size_t place; // in the feed's list
    struct tick_audit ticks;
    uint32_t unload_count; // when its mappings were last known to be right
    uint64_t next_search_ns;
};

struct timed_thread {
    struct agent_sample sample;
    uint64_t period_count;
    uint64_t sampled_ns; // the sum of its samples' weights
    struct tick_audit ticks;
};

static bool runs_go(uint32_t pid)
{
    SCOPED(memory) char *path = string_format("/proc/%u/exe", pid);
    SCOPED(fd) int fd = file_open_regular(path);
    elf_version(EV_CURRENT);
    SCOPED(elf) Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    return elf_is_go(elf);
}

static struct error *join(void *context, struct agent_process *process, uint64_t time_ns)
{
    struct timer_feed *feed = context;
    if (process->mailbox_bytes != sizeof(struct cpu_mailbox))
        return error_new("its agent is of another version of sonde");
    process->control->settings[CPU_SETTING_PERIOD_NS] = feed->period_ns;
    process->control->settings[CPU_SETTING_TICK_NS] = feed->tick_ns;
    process->control->settings[CPU_SETTING_FOLLOWS_FRAMES] |= runs_go(process->pid);
    struct timed_process *timed = process->state = NEW(struct timed_process);
    struct tick_clocks clocks = {0};
    tick_clocks_read(process->pid, &clocks);
    *timed = (struct timed_process){process->pid, feed->processes.count, tick_audit_start(clocks)};
    vector_push(&feed->processes, timed);
    struct tracker *tracker = hub_tracker(feed->hub);
    if (!process->has_kin)
        python_agent_offer(cpu_python_offer(process->mailbox), tracker,
                           tracker_task(tracker, process->pid, process->pid, time_ns), time_ns);
    return NULL;
}

static void leave(void *context, struct agent_process *process, enum agent_end end,
                  uint64_t time_ns)
{
    struct timer_feed *feed = context;
    struct timed_process *timed = process->state;
    feed->processes.items[timed->place] = feed->processes.items[--feed->processes.count];
    feed->processes.items[timed->place]->place = timed->place;
    free(timed);
}

// After an exec, the same id has another name.
static void thread_gone(void *context, struct agent_thread *thread, uint64_t time_ns)
{
    struct timer_feed *feed = context;
    struct timed_thread *timed = MOVE(thread->state);
    struct task *task = tracker_find(feed->output.tracker, thread->tid);
    if (task)
        cpu_poller_emit_observed(feed->poller, task, time_ns);
    if (timed)
        agent_sample_cleanup(&timed->sample);
    free(timed);
}

static void gap(void *context, struct agent_thread *thread, uint64_t time_ns)
{
    struct timed_thread *timed = thread->state;
    if (timed)
        timed->sample.is_open = false;
}

static bool search_for_code(struct timer_feed *feed, struct timed_process *process,
                            struct task *task, uint64_t time_ns)
{
    if (time_ns < process->next_search_ns)
        return false;
    uint64_t start_ns = clock_now_ns();
    uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    bool has_found = tracker_reread_mappings(feed->output.tracker, task, time_ns);
    uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    // Samples that were taken before this reading have no use for another.
    process->next_search_ns =
        start_ns + (has_found ? 0 : max_u64(SEARCH_INTERVAL_NS, SEARCH_REST_FACTOR * cost_ns));
    return has_found;
}

// Nothing tells of new code, so it is looked for when a stack cannot be followed. Mappings are read
// after the sample, so they are of no use if a library has been unloaded in between.
static struct built_stack build_stack(struct timer_feed *feed, struct agent_thread *thread,
                                      const struct agent_record *record)
{
    const struct timed_thread *timed = thread->state;
    struct timed_process *process = thread->process->state;
    struct tracker *tracker = feed->output.tracker;
    struct task *task = hub_task(feed->hub, thread);
    struct stack_capture capture = agent_sample_capture(&timed->sample, record->time_ns);
    struct cpu_mailbox *mailbox = thread->process->mailbox;
    const _Atomic uint32_t *unloads = cpu_unload_count(mailbox, (uint32_t)record->value);
    uint32_t unloads_then = (uint32_t)record->words[CPU_SAMPLED_UNLOAD_COUNT];
    if (unloads_then != process->unload_count) {
        if (*unloads != unloads_then)
            return (struct built_stack){0};
        tracker_reread_mappings(tracker, task, record->time_ns);
    } else {
        struct built_stack built = tracker_stack(tracker, task, &capture);
        bool is_known =
            address_space_find(&task->process->space, capture.registers.values[REGISTER_PC]);
        if ((is_known && built.ending != STACK_CUT_NO_RULE) || *unloads != unloads_then ||
            !search_for_code(feed, process, task, record->time_ns))
            return built;
    }
    // A count that no sample can have has the mappings read again.
    bool is_sure = *unloads == unloads_then;
    process->unload_count = is_sure ? unloads_then : unloads_then - 1;
    return is_sure ? tracker_stack(tracker, task, &capture) : (struct built_stack){0};
}

// A sample stands for its periods. Ticks can find a thread far more often than its CPU time is
// worth, and then they share that time.
static uint64_t weigh(const struct timer_feed *feed, struct timed_thread *thread, uint64_t clock_ns)
{
    uint64_t limit_ns = clock_ns ? clock_ns + tick_noise_ns(clock_ns, feed->period_ns) : UINT64_MAX;
    uint64_t weight_ns =
        min_u64(thread->sample.periods * feed->period_ns, excess_u64(limit_ns, thread->sampled_ns));
    thread->sampled_ns += weight_ns;
    return weight_ns;
}

static void audit_thread(struct timer_feed *feed, struct timed_thread *thread, uint64_t clock_ns,
                         uint64_t time_ns)
{
    bool is_first = !thread->period_count;
    thread->period_count += thread->sample.periods;
    struct tick_clocks now = {clock_ns, (thread->period_count - 1) * feed->period_ns, time_ns};
    if (is_first)
        thread->ticks = tick_audit_start(now);
    else if (clock_ns)
        tick_audit_add_sample(&thread->ticks, now, feed->period_ns, &feed->by_thread);
}

static void take_sample(struct timer_feed *feed, struct agent_thread *thread,
                        const struct agent_record *record)
{
    uint64_t clock_ns = min_u64(record->words[CPU_SAMPLED_CLOCK_NS], record->time_ns);
    struct built_stack built = build_stack(feed, thread, record);
    struct task *task = hub_task(feed->hub, thread);
    // The process may have loaded libpython since it joined.
    if (!((struct timed_thread *)thread->state)->sample.reading.count)
        python_agent_offer(cpu_python_offer(thread->process->mailbox), feed->output.tracker, task,
                           record->time_ns);
    cpu_poller_observe(feed->poller, task, clock_ns);
    audit_thread(feed, thread->state, clock_ns, record->time_ns);
    uint64_t weight_ns = weigh(feed, thread->state, clock_ns);
    if (!built.stack || !weight_ns)
        return;
    sample_output_emit(&feed->output, task, built, weight_ns, record->time_ns);
    feed->sample_count++;
}

static void note_obstacle(struct timer_feed *feed, struct agent_thread *thread, uint64_t obstacle)
{
    static const char *const reasons[CPU_OBSTACLE_COUNT] = {
        [CPU_NO_MEMORY] = "it has too many of them, or a limit on its memory leaves no room",
        [CPU_NO_TIMER] = "it can have no more timers (`ulimit -i`)",
        [CPU_SMALL_SIGNAL_STACK] = "their signal stacks are too small",
        [CPU_SECCOMP_FILTER] = "its seccomp filter may not allow the sampler's system calls",
    };
    if (obstacle < CPU_OBSTACLE_COUNT)
        journal_note(feed->output.journal, "Threads of %s are not sampled: %s.",
                     hub_task(feed->hub, thread)->comm, reasons[obstacle]);
}

static void take_record(void *context, struct agent_thread *thread,
                        const struct agent_record *record)
{
    struct timer_feed *feed = context;
    struct timed_thread *timed = thread->state = thread->state ?: NEW(struct timed_thread);
    if (agent_sample_add(&timed->sample, feed->output.tracker, hub_task(feed->hub, thread), record))
        take_sample(feed, thread, record);
    else if (record->tag == CPU_UNSAMPLED)
        note_obstacle(feed, thread, record->value);
}

static void miss(void *context, uint32_t pid)
{
    struct timer_feed *feed = context;
    if (feed->stoppable && stoppable_process(feed->stoppable, (pid_t)pid))
        return;
    SCOPED(memory) char *comm = file_text("/proc/%u/comm", pid);
    journal_note(
        feed->output.journal,
        "No timer samples %s: it is static or set-uid, or cannot read the sampler's library.",
        comm ?: "a process");
}

const struct hub_client timer_feed_client = {
    .kind = CPU_AGENT_KIND,
    .variable = CPU_AGENT_VARIABLE,
    .preloads = true,
    .loss = LOSS_SAMPLES,
    .join = join,
    .record = take_record,
    .gap = gap,
    .thread_gone = thread_gone,
    .leave = leave,
    .miss = miss,
};

void timer_feed_start(struct timer_feed *feed, struct sample_output output,
                      const struct capture_settings *settings)
{
    feed->output = output;
    feed->audit = cpu_audit_start(settings);
    feed->poller = cpu_poller_create(output.tracker, output.writer, output.stream, 0);
    timer_feed_read_clocks(feed);
}

void timer_feed_read_clocks(struct timer_feed *feed)
{
    cpu_poller_emit(feed->poller, 0, hub_time_ns(feed->hub));
    VECTOR_EACH(each, &feed->processes) {
        struct tick_clocks clocks;
        if (tick_clocks_read((*each)->pid, &clocks))
            tick_audit_add(&(*each)->ticks, clocks, feed->tick_ns, &feed->by_process);
    }
}

bool timer_feed_covers(const struct timer_feed *feed, uint32_t pid)
{
    VECTOR_EACH(each, &feed->processes) {
        if ((*each)->pid == pid)
            return true;
    }
    return false;
}

void timer_feed_describe(const struct timer_feed *feed)
{
    struct info *facts = &feed->output.journal->facts;
    uint64_t aliased_ns = max_u64(feed->by_process.aliased_ns, feed->by_thread.aliased_ns);
    if (!aliased_ns)
        return;
    info_set_number(facts, INFO_CPU_ALIASED_NS, aliased_ns);
    info_set_number(facts, INFO_CPU_TIMED_NS,
                    max_u64(feed->by_process.timed_ns, feed->by_thread.timed_ns));
}

void timer_feed_stop(struct timer_feed *feed)
{
    const struct sample_output *output = &feed->output;
    struct cpu_use use = cpu_audit_read(&feed->audit);
    timer_feed_read_clocks(feed);
    hub_stop(feed->hub);
    timer_feed_read_clocks(feed);
    timer_feed_describe(feed);
    info_set_number(&output->journal->facts, INFO_CPU_TOTAL_NS, use.total_ns);
    info_set_number(&output->journal->facts, INFO_CPU_SYSTEM_NS, use.system_ns);
    cpu_audit_emit(&feed->audit,
                   cpu_audit_missed_ns(use.total_ns, cpu_poller_total_ns(feed->poller)),
                   output->tracker, output->writer, output->stream, hub_time_ns(feed->hub));
}

void timer_feed_cleanup(struct timer_feed *feed)
{
    if (feed->hub)
        hub_destroy(MOVE(feed->hub));
    if (feed->poller)
        cpu_poller_destroy(MOVE(feed->poller));
    vector_free(&feed->processes);
}
