// The source that finds its threads in /proc. It serves diagnoses, and recordings for which there
// are no perf events. A launched command is then sampled by timers inside it, or if it is
// pure Go, by stops.
#include <unistd.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/proc.h"
#include "capture/access.h"
#include "capture/hang/inspector.h"
#include "capture/poll/timer_feed.h"
#include "capture/poll/watcher.h"
#include "elf/linking.h"
#include "model/sample.h"

enum {
    DEFAULT_LOOKS_HZ = 249,
    MAX_LOOKS_HZ = 1000,
};

// How often threads are looked for: at best, and so that it takes at most this part of the time.
static const struct discovery_pace {
    uint64_t interval_ns;
    uint64_t rest_factor;
} pace_for_watcher = {MILLISECONDS(10), 10}, pace_for_timers = {MILLISECONDS(100), 50};

struct poll_source {
    struct source source;
    const struct capture_settings *settings;
    struct perf_access access;
    struct refusal no_perf; // why there are no perf events, if there are none
    uint64_t look_period_ns;
    struct sample_output output;
    struct timer_feed timers; // if it has a hub, the tracker and the stream are that hub's
    struct thread_sampler *samplers[3]; // the best first, and NULL after the last
    struct watcher *watcher;            // NULL if timers give all that is wanted
    struct stoppable stoppable;         // in use if `timers` points to it
    bool command_is_go;                 // and stoppable
    bool has_seen_go;
    uint64_t discover_ns;
    uint64_t read_clocks_ns;
};

// How far the tracker's stream has got.
static uint64_t stream_time_ns(const struct poll_source *poll)
{
    return poll->timers.hub ? hub_time_ns(poll->timers.hub) : clock_now_ns();
}

// Processes once seen stay in view when their parents exit.
static void list_processes(const struct poll_source *poll, u64_vector *pids)
{
    VECTOR_EACH(pid, &poll->settings->pids) {
        if (!poll->discover_ns || (pid_t)*pid == getpid())
            vector_push(pids, *pid);
    }
    MAP_EACH(entry, tracker_tasks(poll->output.tracker)) {
        const struct task *task = entry->value.pointer;
        if (task->tid && !task->ended_ns && !u64_vector_contains(pids, task->process->pid))
            vector_push(pids, task->process->pid);
    }
    // What a launched command leaves behind becomes ours.
    if (poll->settings->scope == SCOPE_LAUNCHED)
        vector_push(pids, (uint64_t)getpid());
    bystanders_add_others(poll->settings->bystanders, pids);
}

static bool is_stoppable(struct poll_source *poll, pid_t pid)
{
    return poll->timers.stoppable && stoppable_process(&poll->stoppable, pid);
}

static void notice_go(struct poll_source *poll)
{
    if (poll->has_seen_go)
        return;
    poll->has_seen_go = true;
    info_set_number(&poll->output.journal->facts, INFO_CPU_STOPS_IN_USER_CODE,
                    !poll->settings->allows_stops);
    journal_note(poll->output.journal,
                 "Go programs are sampled by brief ptrace stops, since %s and no timer can run in "
                 "them.",
                 poll->no_perf.cause);
}

static void discover(struct poll_source *poll)
{
    uint64_t start_ns = clock_now_ns();
    uint64_t now_ns = stream_time_ns(poll);
    SCOPED(vector) u64_vector pids = {0};
    SCOPED(map) struct map alive = {0};
    list_processes(poll, &pids);
    VECTOR_EACH(pid, &pids) {
        SCOPED(vector) u64_vector tids = {0};
        if ((pid_t)*pid != getpid())
            proc_list_threads((pid_t)*pid, &tids);
        if (tids.count > 1 && is_stoppable(poll, (pid_t)*pid)) {
            notice_go(poll);
            hub_excuse(poll->timers.hub, (uint32_t)*pid);
        }
        VECTOR_EACH(tid, &tids) {
            struct proc_stat stat;
            if (!proc_read_stat((pid_t)*pid, (pid_t)*tid, &stat) || stat.state == 'Z' ||
                stat.state == 'X')
                continue;
            const struct task *known = tracker_find(poll->output.tracker, (uint32_t)*tid);
            if (known && known->ended_ns) // its id has been given out again
                continue;
            struct task *task =
                tracker_task(poll->output.tracker, (uint32_t)*pid, (uint32_t)*tid, now_ns);
            task_follow_comm(task, stat.comm);
            map_put(&alive, *tid)->number = 1;
        }
    }
    MAP_EACH(entry, tracker_tasks(poll->output.tracker)) {
        if (!map_find(&alive, map_entry_key(entry)))
            tracker_exit(poll->output.tracker, entry->value.pointer, now_ns);
    }
    const struct discovery_pace *pace = poll->watcher ? &pace_for_watcher : &pace_for_timers;
    poll->discover_ns =
        start_ns + max_u64(pace->interval_ns, pace->rest_factor * (clock_now_ns() - start_ns));
}

static void count_samples(struct poll_source *poll)
{
    poll->source.event_count =
        poll->timers.sample_count + (poll->samplers[0] ? poll->samplers[0]->sample_count : 0);
}

// Go's threads get no timers even where the agent is loaded. A Go process with one thread is a
// child on its way to another program.
static bool is_left_alone(void *context, const struct task *task)
{
    struct poll_source *poll = context;
    if (poll->has_seen_go && task->process->task_count > 1 &&
        is_stoppable(poll, (pid_t)task->process->pid))
        return false;
    return timer_feed_covers(&poll->timers, task->process->pid) ||
           (poll->timers.stoppable && !poll->settings->allows_stops);
}

static void start_watcher(struct poll_source *poll)
{
    struct sample_output output = poll->output;
    bool waits = poll->settings->wall || poll->source.records_waits;
    bool has_timers = poll->timers.hub != NULL;
    if (has_timers && !waits && !poll->settings->allows_stops && !poll->has_seen_go)
        return;
    if (has_timers)
        output.stream = writer_add_stream(output.writer);
    tracker_poll_mappings(output.tracker);
    struct thread_sampler **next = poll->samplers;
    if (!poll->access.user)
        *next++ = perf_sampler_create(output, poll->look_period_ns, !poll->access.kernel);
    if (poll->settings->allows_stops || poll->timers.stoppable)
        *next = stop_sampler_create(output, poll->look_period_ns, !poll->settings->allows_stops);
    struct watcher_settings settings = {
        .period_ns = poll->look_period_ns,
        .sampler = poll->samplers[0],
        .cpu_time = !has_timers,
        .waits = waits,
        .totals = waits,
        .is_sampled = is_left_alone,
        .context = poll,
    };
    poll->watcher =
        watcher_create(settings, output.tracker, output.writer, output.stream, output.journal);
}

static struct error *poll_drain(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    if (poll->timers.hub)
        hub_drain(poll->timers.hub);
    if (clock_now_ns() >= poll->discover_ns)
        discover(poll);
    if (poll->has_seen_go && !poll->watcher)
        start_watcher(poll);
    if (poll->timers.hub && stream_time_ns(poll) >= poll->read_clocks_ns &&
        cpu_poller_is_due(poll->timers.poller, stream_time_ns(poll))) {
        timer_feed_read_clocks(&poll->timers);
        poll->read_clocks_ns = stream_time_ns(poll) + pace_for_timers.interval_ns;
    }
    if (poll->watcher && clock_now_ns() >= watcher_next_ns(poll->watcher))
        watcher_look(poll->watcher, UINT64_MAX);
    if (poll->watcher)
        source->due_ns =
            min_u64(poll->timers.hub ? source->due_ns : UINT64_MAX, watcher_next_ns(poll->watcher));
    count_samples(poll);
    return NULL;
}

static struct error *poll_start(struct source *source, struct writer *writer, struct namer *namer)
{
    struct poll_source *poll = (struct poll_source *)source;
    struct sample_output *output = &poll->output;
    struct hub *hub = poll->timers.hub;
    output->writer = writer;
    if (hub)
        hub_start(hub, writer, namer);
    output->stream = hub ? hub_stream(hub) : writer_add_stream(writer);
    output->tracker =
        hub ? hub_tracker(hub) : tracker_create(writer, output->stream, namer, output->journal);
    if (hub)
        timer_feed_start(&poll->timers, *output, poll->settings);
    start_watcher(poll);
    source->due_ns = clock_now_ns();
    // Until it has run the command, the child is a copy of sonde.
    poll->discover_ns = poll->watcher ? 0 : source->due_ns + pace_for_timers.interval_ns;
    return NULL;
}

// Discovery takes it from there.
static struct error *poll_adopt(struct source *source, pid_t pid)
{
    struct poll_source *poll = (struct poll_source *)source;
    tracker_task(poll->output.tracker, (uint32_t)pid, (uint32_t)pid, clock_now_ns());
    return NULL;
}

static void poll_settle(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    if (!poll->output.tracker)
        return;
    if (poll->watcher)
        watcher_settle(poll->watcher);
    if (!poll->timers.hub) {
        tracker_tidy(poll->output.tracker, clock_now_ns());
        return;
    }
    timer_feed_read_clocks(&poll->timers);
    timer_feed_describe(&poll->timers);
    hub_settle(poll->timers.hub);
}

static void poll_checkpoint(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    if (poll->timers.hub)
        hub_checkpoint(poll->timers.hub);
    else
        tracker_checkpoint(poll->output.tracker, clock_now_ns());
    if (poll->watcher)
        watcher_checkpoint(poll->watcher);
}

static void poll_release(struct poll_source *poll)
{
    if (poll->watcher)
        watcher_destroy(MOVE(poll->watcher));
    for (struct thread_sampler **sampler = poll->samplers; *sampler; sampler++) {
        (*sampler)->destroy(*sampler);
        *sampler = NULL;
    }
    if (poll->output.tracker && !poll->timers.hub)
        tracker_destroy(poll->output.tracker);
    timer_feed_cleanup(&poll->timers);
    poll->output.tracker = NULL;
}

static const char *perf_remedy(const struct poll_source *poll)
{
    return poll->no_perf.remedy ?: "use a kernel that has perf events";
}

static void find_threads(void *poll)
{
    discover(poll);
}

static void inspect(struct poll_source *poll)
{
    struct thread_finder finder = {poll, find_threads};
    bool lacks_stacks = inspect_threads(&poll->output, poll->samplers, finder) > 0;
    // A busy thread may happen to be blocked at this moment.
    lacks_stacks |= poll->access.user && !*poll->samplers && poll->watcher &&
                    watcher_saw_busy_thread(poll->watcher);
    if (!lacks_stacks || poll->settings->allows_stops)
        return;
    if (poll->access.user)
        journal_note(poll->output.journal,
                     "Running threads have no stacks, since %s. To get them, %s; or add "
                     "--allow-stops, which can cut a read or write short.",
                     poll->no_perf.cause, perf_remedy(poll));
    else
        journal_note(
            poll->output.journal, "A running thread has no stack: it got no CPU in time%s.",
            poll->access.kernel ? ", or stayed in the kernel, which takes sudo to sample" : "");
}

static struct error *poll_stop(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    if (poll->watcher)
        watcher_settle(poll->watcher);
    if (poll->timers.hub)
        timer_feed_stop(&poll->timers);
    if (poll->settings->inspect)
        inspect(poll);
    count_samples(poll);
    // The shares of a mixed recording are only as good as its worst samples.
    if (poll->timers.hub && poll->source.event_count > poll->timers.sample_count * 11 / 10)
        info_set(&poll->output.journal->facts, INFO_CPU_METHOD, CPU_METHOD_STOPS);
    poll_release(poll);
    return NULL;
}

static void poll_destroy(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    poll_release(poll);
    stoppable_cleanup(&poll->stoppable);
    refusal_cleanup(&poll->no_perf);
    free(poll);
}

static void describe(const struct poll_source *poll)
{
    struct info *facts = &poll->output.journal->facts;
    bool has_timers = poll->timers.hub && !poll->command_is_go;
    uint64_t period_ns = has_timers ? poll->timers.period_ns : poll->look_period_ns;
    if (poll->access.user)
        info_set(facts, INFO_CPU_METHOD,
                 has_timers                                            ? CPU_METHOD_TIMER
                 : poll->settings->allows_stops || poll->command_is_go ? CPU_METHOD_STOPS
                                                                       : CPU_METHOD_NONE);
    if (poll->no_perf.remedy)
        info_set(facts, INFO_CPU_REMEDY, poll->no_perf.remedy);
    info_set(facts, "cpu.events", "cpu-clock");
    info_set_number(facts, "cpu.frequency_hz", (SECONDS(1) + period_ns / 2) / period_ns);
    info_set_number(facts, "cpu.kernel_sampled", !poll->access.user && !poll->access.kernel);
    info_set_number(facts, "cpu.time_metered", 1);
    info_set_number(facts, "cpu.stack_copy_bytes", KIB(64));
}

static void explain_fallback(struct poll_source *poll)
{
    struct journal *journal = poll->output.journal;
    VECTOR_EACH(event, &poll->settings->events) {
        if (!sampled_event_is_clock(*event))
            journal_note(journal, "Without perf events, %s cannot be sampled.", *event);
    }
    if (poll->command_is_go)
        notice_go(poll);
    else if (poll->source.records_waits)
        journal_note(journal,
                     "%s states, CPU time and blocked stacks only, since %s. For running "
                     "stacks, %s; or add --allow-stops, which can cut a read or write short.",
                     poll->timers.hub ? "The program is static, so it gets" : "Recording",
                     poll->no_perf.cause, perf_remedy(poll));
    else if (poll->timers.hub)
        journal_note(
            journal,
            "Sampling by timers inside the program, since %s. They expire at the "
            "scheduler's tick, so a loop paced by the clock can get wrong shares. For perf "
            "events, %s.",
            poll->no_perf.cause, perf_remedy(poll));
    else
        journal_note(journal, "Sampling by ptrace stops, since %s. For perf events, %s.",
                     poll->no_perf.cause, perf_remedy(poll));
}

// The loader would complain, on the program's standard error, of a library that does not fit.
static struct error *check_program(struct poll_source *poll, bool *is_static)
{
    if (*poll->settings->agent_misfit)
        return error_new("%s", poll->settings->agent_misfit);
    SCOPED(memory) char *path = program_find(poll->settings->command[0]);
    SCOPED(binary) struct binary *program = NULL;
    if (!path || error_discard(binary_open_path(path, &program)))
        return NULL;
    SCOPED(elf) Elf *elf = binary_begin_elf(program);
    *is_static = elf && elf_is_static(elf);
    return program->is_64_bit ? NULL : error_new("it is a 32-bit program");
}

// Returns whether the command itself will have them. What a static one starts still may.
static bool open_timers(struct poll_source *poll)
{
    bool is_static = false;
    struct timer_feed *timers = &poll->timers;
    timers->tick_ns = tick_length_ns();
    timers->period_ns =
        max_u64(timers->tick_ns, SECONDS(1) / (poll->settings->frequency_hz ?: MAX_LOOKS_HZ));
    SCOPED(error)
    struct error *error = check_program(poll, &is_static)
                              ?: hub_open(&timer_feed_client, timers, &poll->source, poll->settings,
                                          poll->output.journal, &timers->hub);
    if (error) {
        poll->source.wake_fd = -1;
        journal_note(poll->output.journal, "No timer can sample the program: %s.", error->message);
    }
    return !error && !is_static;
}

static void allow_stops_of_go(struct poll_source *poll)
{
    if (!poll->timers.hub || !poll->access.user || poll->settings->inspect)
        return;
    poll->timers.stoppable = &poll->stoppable;
    SCOPED(memory) char *path = program_find(poll->settings->command[0]);
    poll->command_is_go = path && stoppable_program(&poll->stoppable, path, getpid());
}

static struct error *poll_open(const struct capture_settings *settings, struct journal *journal,
                               struct source **result)
{
    if (!proc_is_ours())
        return error_new(
            "/proc is missing or belongs to another PID namespace; mount one for this namespace");
    struct proc_schedstat times;
    if (!proc_read_schedstat(getpid(), getpid(), &times))
        return error_new("this kernel has no /proc/PID/schedstat (CONFIG_SCHED_INFO)");
    struct poll_source *poll = NEW(struct poll_source);
    poll->source = (struct source){
        .wake_fd = -1,
        .start = poll_start,
        .drain = poll_drain,
        .settle = poll_settle,
        .checkpoint = poll_checkpoint,
        .adopt = poll_adopt,
        .stop = poll_stop,
        .destroy = poll_destroy,
    };
    poll->settings = settings;
    poll->output.journal = journal;
    poll->look_period_ns =
        SECONDS(1) / min_u64(settings->frequency_hz ?: DEFAULT_LOOKS_HZ, MAX_LOOKS_HZ);
    poll->access = perf_access_probe();
    if (poll->access.user)
        poll->no_perf = perf_refusal(NEED_USER, poll->access.user);
    bool has_timers = settings->scope == SCOPE_LAUNCHED && open_timers(poll);
    allow_stops_of_go(poll);
    poll->source.records_waits =
        poll->access.user && !settings->allows_stops && !has_timers && !poll->command_is_go;
    describe(poll);
    if (!settings->inspect)
        explain_fallback(poll);
    *result = &poll->source;
    return NULL;
}

const struct source_type source_poll = {.name = "cpu", .open = poll_open};
