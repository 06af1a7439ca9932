#include "capture/poll/watcher.h"

#include <errno.h>

#include "base/clock.h"
#include "base/proc.h"
#include "capture/cgroup.h"
#include "capture/poll/blocked_call.h"
#include "capture/poll/stop_guard.h"
#include "capture/poll/stopper.h"

#define WINDOW_NS MILLISECONDS(250)
// By then the tracker has caught up with the mappings that a stack was first read with.
#define STACK_REREAD_NS MILLISECONDS(150)
#define STOP_PATIENCE_NS MILLISECONDS(20)
// What a look finds stands for the time since the last one: up to two usual rounds, and this.
#define MAX_LATENESS_NS MILLISECONDS(40)
// Looking takes at most a quarter of a CPU, and a sample stands for at most four rounds.
enum {
    REST_FACTOR = 3,
    MAX_SAMPLE_ROUNDS = 4,
    MAX_STOPS_PER_ROUND = 64
};

struct watched {
    uint32_t tid;
    struct proc_schedstat times;
    uint64_t seen_ns;
    enum sighting sighting;

    struct built_stack wait; // where it is blocked, if known
    uint64_t wait_read_ns;
    uint64_t wait_seen_ns; // the last moment at which it certainly was there
    bool wait_is_final;
    uint64_t waited_ns; // not yet emitted

    uint64_t window_ns; // when the window began
    struct proc_schedstat window_times;
    uint64_t seen_runnable_ns; // in the window
    uint64_t woken_ns;         // queued at the end of a wait that was seen, and not yet emitted
    struct cgroup_limits limits;
    uint64_t group_throttled_ns;
    struct thread_delays delays;

    uint64_t sampled_ns; // its CPU time at the last sample
    struct stop_guard guard;
    bool refused;
};

struct watcher {
    struct watcher_settings settings;
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct journal *journal;
    struct map threads; // by generation
    struct stopper stopper;
    uint64_t looked_ns;
    uint64_t round_ns; // between the last two looks
    uint64_t gap_ns;   // the part of that which the last look was too late to stand for
    uint64_t usual_ns; // follows the rounds' length, but at most doubles with each
    uint64_t next_ns;
    uint64_t sample_count;
};

struct watcher *watcher_create(struct watcher_settings settings, struct tracker *tracker,
                               struct writer *writer, uint32_t stream, struct journal *journal)
{
    struct watcher *watcher = NEW(struct watcher);
    *watcher =
        (struct watcher){settings, tracker, writer, stream, journal, .next_ns = clock_now_ns()};
    return watcher;
}

static void watched_destroy(struct watched *thread)
{
    cgroup_limits_cleanup(&thread->limits);
    free(thread);
}

void watcher_destroy(struct watcher *watcher)
{
    stopper_cleanup(&watcher->stopper);
    MAP_EACH(entry, &watcher->threads)
        watched_destroy(entry->value.pointer);
    map_cleanup(&watcher->threads);
    free(watcher);
}

static void emit(struct watcher *watcher, enum event_kind kind, struct task *task,
                 const void *values)
{
    writer_emit(watcher->writer, watcher->stream, schema_of(kind), watcher->looked_ns,
                tracker_thread_id(watcher->tracker, task), values);
}

static void emit_wait(struct watcher *watcher, struct watched *thread, struct task *task)
{
    if (thread->waited_ns && thread->wait.stack)
        emit(
            watcher, EVENT_WAIT, task,
            &(struct wait_event){thread->waited_ns, thread->wait.stack, thread->wait.ending,
                                 max_u64(1, excess_u64(watcher->looked_ns, thread->wait_seen_ns))});
    thread->waited_ns = 0;
}

// The thread changed its wait at some moment of a gap, and may have had others in between.
static void emit_unwatched(struct watcher *watcher, struct task *task, uint64_t blocked_ns)
{
    if (!blocked_ns)
        return;
    struct catalog *catalog = writer_catalog(watcher->writer);
    stack_id stack =
        catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, "[blocked, not watched]"));
    emit(watcher, EVENT_WAIT, task,
         &(struct wait_event){blocked_ns, stack, STACK_CUT_NO_RULE, blocked_ns});
}

static void close_window(struct watcher *watcher, struct watched *thread, struct task *task)
{
    uint64_t span_ns = excess_u64(thread->seen_ns, thread->window_ns);
    if (!span_ns)
        return;
    struct proc_schedstat *counted = &thread->window_times;
    // The counters move in steps, so what does not fit is left for the next window.
    uint64_t running_ns =
        min_u64(span_ns, excess_u64(thread->times.running_ns, counted->running_ns));
    uint64_t queued_ns =
        min_u64(span_ns - running_ns, excess_u64(thread->times.runnable_ns, counted->runnable_ns));
    uint64_t group_ns = cgroup_throttled_ns(&thread->limits);
    uint64_t held_ns = excess_u64(group_ns, thread->group_throttled_ns);
    // Neither counter has what a hypervisor takes, nor on some kernels what a quota holds back.
    // Context switches count the first as running, so who has those wants only the second.
    uint64_t uncounted_ns = excess_u64(thread->seen_runnable_ns, running_ns + queued_ns);
    if (!watcher->settings.totals)
        uncounted_ns = min_u64(uncounted_ns, held_ns);
    uint64_t runnable_ns = min_u64(span_ns - running_ns, queued_ns + uncounted_ns);
    uint64_t throttled_ns = min_u64(runnable_ns, held_ns);
    uint64_t woken_ns = min_u64(runnable_ns, thread->woken_ns);
    thread->woken_ns -= woken_ns;
    counted->running_ns += running_ns;
    counted->runnable_ns = min_u64(thread->times.runnable_ns, counted->runnable_ns + runnable_ns);
    thread->group_throttled_ns = group_ns;
    thread->delays.runnable_ns += runnable_ns;
    thread->delays.throttled_ns += throttled_ns;
    thread->window_ns = thread->seen_ns;
    thread->seen_runnable_ns = 0;

    emit_wait(watcher, thread, task);
    if (watcher->settings.samples && running_ns)
        emit(watcher, EVENT_CPU_TIME, task,
             &(struct cpu_time_event){span_ns, running_ns, UNKNOWN_CPU});
    if (watcher->settings.totals)
        emit(watcher, EVENT_THREAD_TIME, task,
             &(struct thread_time_event){span_ns, running_ns, runnable_ns,
                                         span_ns - running_ns - runnable_ns, throttled_ns,
                                         woken_ns});
}

static void note_refusal(struct watcher *watcher, struct watched *thread, const struct task *task,
                         const char *what)
{
    if (!thread->refused)
        note_ptrace_refusal(watcher->journal, task, what);
    thread->refused = true;
}

static void forget_wait(struct watched *thread)
{
    thread->wait = (struct built_stack){0};
    thread->wait_read_ns = 0;
    thread->wait_is_final = false;
}

static void watch_wait(struct watcher *watcher, struct watched *thread, struct task *task,
                       const struct blocked_call *call, uint64_t tracker_ns)
{
    struct built_stack built =
        blocked_call_stack(watcher->tracker, task, call, thread->times.runs, tracker_ns);
    thread->wait_is_final = thread->wait_read_ns || tracker_ns >= watcher->looked_ns;
    thread->wait_read_ns = watcher->looked_ns;
    // A stack that fails at once may only be ahead of the tracker.
    if (thread->wait_is_final || built.ending != STACK_CUT_NO_RULE)
        thread->wait = built;
}

static void request_sample(struct watcher *watcher, struct watched *thread, const struct task *task)
{
    if (thread->refused || thread->times.running_ns <= thread->sampled_ns ||
        watcher->stopper.pending.count >= MAX_STOPS_PER_ROUND)
        return;
    if (!stop_guard_allows(&thread->guard, task, watcher->looked_ns))
        thread->sampled_ns = thread->times.running_ns;
    else if (stopper_request(&watcher->stopper, task) == EPERM &&
             proc_is_alive((pid_t)task->process->pid))
        note_refusal(watcher, thread, task, "the running stacks");
}

// A thread that we have stopped, or that is on its way back to a CPU from that, waits for nothing.
static enum sighting sight(const struct watcher *watcher, const struct task *task,
                           struct blocked_call *call)
{
    enum sighting sighting = blocked_call_read(task, call);
    bool is_asked = stopper_is_pending(&watcher->stopper, task->tid);
    struct proc_stat stat;
    if (sighting == SEEN_BLOCKED && (is_asked || call->number < 0) &&
        proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) &&
        (stat.state == 'R' || (is_asked && stat.state == 't')))
        return SEEN_RUNNABLE;
    return sighting;
}

static void look_at(struct watcher *watcher, struct watched *thread, struct task *task,
                    struct proc_schedstat times, uint64_t tracker_ns)
{
    const struct watcher_settings *settings = &watcher->settings;
    uint64_t elapsed_ns = watcher->looked_ns - thread->seen_ns;
    bool has_run = times.runs != thread->times.runs || times.running_ns != thread->times.running_ns;
    // The kernel counts a wait for a CPU when it ends. Until then the thread was taken as blocked.
    bool was_runnable = thread->sighting == SEEN_RUNNABLE;
    uint64_t queued_ns = excess_u64(times.runnable_ns, thread->times.runnable_ns);
    uint64_t active_ns = queued_ns + excess_u64(times.running_ns, thread->times.running_ns);
    if (!was_runnable)
        thread->woken_ns += queued_ns;
    thread->times = times;
    thread->seen_ns = watcher->looked_ns;
    if (has_run) {
        emit_wait(watcher, thread, task);
        forget_wait(thread);
    }
    bool wants_wait =
        settings->waits && !(settings->has_stack && settings->has_stack(settings->context, task));
    bool needs_stack =
        wants_wait && !thread->wait_is_final &&
        (!thread->wait_read_ns || watcher->looked_ns - thread->wait_read_ns >= STACK_REREAD_NS);
    struct blocked_call call;
    if (has_run || needs_stack || was_runnable)
        thread->sighting = sight(watcher, task, &call);
    if (has_run && !(was_runnable && thread->sighting == SEEN_RUNNABLE)) {
        uint64_t gap_ns = min_u64(watcher->gap_ns, elapsed_ns);
        elapsed_ns -= gap_ns;
        if (wants_wait)
            emit_unwatched(watcher, task, excess_u64(gap_ns, active_ns));
    }

    if (thread->sighting == SEEN_RUNNABLE) {
        thread->seen_runnable_ns += elapsed_ns;
        if (settings->samples)
            request_sample(watcher, thread, task);
    } else if (thread->sighting == SEEN_BLOCKED && wants_wait) {
        thread->wait_seen_ns = needs_stack ? clock_now_ns() : watcher->looked_ns;
        if (needs_stack)
            watch_wait(watcher, thread, task, &call, tracker_ns);
        thread->waited_ns += elapsed_ns;
    } else if (thread->sighting == SEEN_BLOCKED_OPAQUE && needs_stack) {
        thread->wait_is_final = true;
        struct proc_stat stat;
        if (proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) && !stat.exiting)
            note_refusal(watcher, thread, task, "the stacks");
    }
}

static struct watched *start_watching(struct watcher *watcher, const struct task *task,
                                      struct proc_schedstat times)
{
    struct watched *thread = NEW(struct watched);
    thread->tid = task->tid;
    thread->sighting = SEEN_RUNNABLE;
    thread->seen_ns = thread->window_ns = watcher->looked_ns;
    thread->times = times;
    // A thread that is new since the last look has all its time inside the recording.
    if (watcher->round_ns && times.running_ns + times.runnable_ns <= 4 * watcher->round_ns) {
        thread->window_ns -= times.running_ns + times.runnable_ns;
    } else {
        thread->window_times = times;
        thread->sampled_ns = times.running_ns;
    }
    if (watcher->settings.waits)
        thread->limits = cgroup_limits_of((pid_t)task->tid);
    thread->group_throttled_ns = cgroup_throttled_ns(&thread->limits);
    map_put(&watcher->threads, task->generation)->pointer = thread;
    return thread;
}

static void take_sample(struct watcher *watcher, const struct stopped_thread *stopped)
{
    struct task *task = tracker_find(watcher->tracker, stopped->tid);
    struct watched *thread = task ? map_pointer(&watcher->threads, task->generation) : NULL;
    if (!thread)
        return;
    thread->guard.was_hurt |= stopped->was_shortened;
    if (stopped->was_shortened)
        journal_note(watcher->journal,
                     "A stop may have made a call by %s return early, as a signal would; it is now "
                     "sampled only while it computes.",
                     task->comm);
    if (stopped->was_waiting)
        return;
    struct built_stack built = tracker_stack(watcher->tracker, task, &stopped->capture);
    uint64_t round_ns = watcher->gap_ns ? watcher->usual_ns : watcher->round_ns;
    struct sample_event sample = {
        .stack = built.stack,
        .ending = built.ending,
        .cpu = UNKNOWN_CPU,
        .event = catalog_intern_string(writer_catalog(watcher->writer), "cpu-clock"),
        .weight = min_u64(thread->times.running_ns - thread->sampled_ns,
                          MAX_SAMPLE_ROUNDS * max_u64(round_ns, MILLISECONDS(4))),
    };
    thread->sampled_ns = thread->times.running_ns;
    emit(watcher, EVENT_SAMPLE, task, &sample);
    watcher->sample_count++;
}

static void close_windows(struct watcher *watcher, bool all)
{
    SCOPED(vector) u64_vector gone = {0};
    MAP_EACH(entry, &watcher->threads) {
        struct watched *thread = entry->value.pointer;
        struct task *task = tracker_find(watcher->tracker, thread->tid);
        bool listed = task && task->generation == map_entry_key(entry);
        if (listed && (all || task->ended_ns || thread->seen_ns - thread->window_ns >= WINDOW_NS))
            close_window(watcher, thread, task);
        if (!listed)
            vector_push(&gone, map_entry_key(entry));
    }
    VECTOR_EACH(generation, &gone) {
        watched_destroy(map_pointer(&watcher->threads, *generation));
        map_remove(&watcher->threads, *generation);
    }
}

void watcher_look(struct watcher *watcher, uint64_t tracker_ns)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    watcher->round_ns = watcher->looked_ns ? now_ns - watcher->looked_ns : 0;
    uint64_t allowed_ns = 2 * max_u64(watcher->usual_ns, watcher->settings.period_ns);
    watcher->gap_ns = excess_u64(watcher->round_ns, allowed_ns + MAX_LATENESS_NS);
    watcher->usual_ns = min_u64(watcher->round_ns, allowed_ns);
    watcher->looked_ns = now_ns;
    if (watcher->settings.samples && watcher->gap_ns >= WINDOW_NS)
        journal_note(watcher->journal,
                     "sonde was held up for a while. CPU time of that stretch has "
                     "no samples, and appears as [kernel, not sampled].");
    stopper_collect(&watcher->stopper, 0);
    MAP_EACH(entry, tracker_tasks(watcher->tracker)) {
        struct task *task = entry->value.pointer;
        struct proc_schedstat times;
        if (task->ended_ns ||
            !proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &times))
            continue;
        struct watched *thread = map_pointer(&watcher->threads, task->generation);
        look_at(watcher, thread ?: start_watching(watcher, task, times), task, times,
                min_u64(tracker_ns, now_ns));
        // A stopped thread must not wait while others are unwound.
        stopper_collect(&watcher->stopper, 0);
    }
    stopper_collect(&watcher->stopper, STOP_PATIENCE_NS);
    VECTOR_EACH(stopped, &watcher->stopper.done)
        take_sample(watcher, stopped);
    stopper_clear(&watcher->stopper);
    close_windows(watcher, false);
    writer_advance(watcher->writer, watcher->stream, now_ns);

    // An uneven pace keeps the looks from falling into step with the target.
    uint64_t period_ns = watcher->settings.period_ns;
    uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    watcher->next_ns =
        now_ns + max_u64(period_ns * 3 / 4 + hash_u64(now_ns) % (period_ns / 2 + 1),
                         watcher->stopper.pending.count ? 0 : (REST_FACTOR + 1) * cost_ns);
}

uint64_t watcher_next_ns(const struct watcher *watcher)
{
    return watcher->next_ns;
}

void watcher_settle(struct watcher *watcher)
{
    close_windows(watcher, true);
}

void watcher_checkpoint(struct watcher *watcher)
{
    MAP_EACH(entry, &watcher->threads)
        forget_wait(entry->value.pointer);
}

uint64_t watcher_sample_count(const struct watcher *watcher)
{
    return watcher->sample_count;
}

struct thread_delays watcher_delays(const struct watcher *watcher, const struct task *task)
{
    const struct watched *thread = map_pointer(&watcher->threads, task->generation);
    return thread ? thread->delays : (struct thread_delays){0};
}
