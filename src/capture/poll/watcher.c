#include "capture/poll/watcher.h"

#include "base/clock.h"
#include "base/proc.h"
#include "capture/cgroup.h"
#include "capture/poll/blocked_call.h"
#include "capture/poll/stopper.h"

#define WINDOW_NS MILLISECONDS(250)
// A phase is a time for which a thread only waited, or only wanted a CPU. One this long gets
// windows of its own, so that a report of part of the time need not share totals out across it.
#define LONG_PHASE_NS MILLISECONDS(20)
// By then the tracker has caught up with the mappings that a stack was first read with.
#define STACK_REREAD_NS MILLISECONDS(150)
// What a look finds stands for the time since the last one: up to two usual rounds, and this.
#define MAX_LATENESS_NS MILLISECONDS(40)
// Looking takes at most a quarter of a CPU.
enum {
    REST_FACTOR = 3
};

struct watched {
    uint32_t tid;
    thread_id id; // as of the last look
    struct proc_schedstat times;
    uint64_t seen_ns;
    enum sighting sighting;

    struct built_stack wait; // where it is blocked, if known
    uint64_t wait_read_ns;
    uint64_t wait_seen_ns; // the last moment at which it certainly was there
    bool wait_is_final;
    uint64_t waited_ns; // not yet emitted

    uint64_t window_ns; // when the window began
    uint64_t phase_ns;  // and when the phase did
    bool ends_window;   // at this look, for a long phase
    struct proc_schedstat window_times;
    uint64_t seen_runnable_ns; // in the window
    uint64_t woken_ns;         // queued at the end of a wait that was seen, and not yet emitted
    struct cgroup_limits limits;
    uint64_t group_throttled_ns;
    struct thread_delays delays;

    bool refused;
};

struct watcher {
    struct watcher_settings settings;
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct journal *journal;
    struct map threads; // by generation
    uint64_t looked_ns;
    uint64_t round_ns; // between the last two looks
    uint64_t gap_ns;   // the part of that which the last look was too late to stand for
    uint64_t usual_ns; // follows the rounds' length, but at most doubles with each
    uint64_t next_ns;
    bool saw_busy_thread;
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
    MAP_EACH(entry, &watcher->threads)
        watched_destroy(entry->value.pointer);
    map_cleanup(&watcher->threads);
    free(watcher);
}

static void emit(struct watcher *watcher, enum event_kind kind, const struct watched *thread,
                 const void *values)
{
    writer_emit(watcher->writer, watcher->stream, schema_of(kind), watcher->looked_ns, thread->id,
                values);
}

static void emit_wait(struct watcher *watcher, struct watched *thread)
{
    if (thread->waited_ns && thread->wait.stack)
        emit(watcher, EVENT_WAIT, thread,
             &(struct wait_event){thread->waited_ns, thread->wait.stack, thread->wait.ending,
                                  max_u64(1, excess_u64(watcher->looked_ns, thread->wait_seen_ns)),
                                  thread->wait.awaited_lock, thread->wait.held_lock});
    thread->waited_ns = 0;
}

// The thread changed its wait at some moment of a gap, and may have had others in between.
static void emit_unwatched(struct watcher *watcher, const struct watched *thread,
                           uint64_t blocked_ns)
{
    if (!blocked_ns)
        return;
    struct catalog *catalog = writer_catalog(watcher->writer);
    stack_id stack =
        catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, "[blocked, not watched]"));
    emit(watcher, EVENT_WAIT, thread,
         &(struct wait_event){blocked_ns, stack, STACK_CUT_NO_RULE, blocked_ns});
}

static void close_window(struct watcher *watcher, struct watched *thread)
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
    watcher->saw_busy_thread |= (double)running_ns >= BUSY_RATIO * (double)span_ns;

    emit_wait(watcher, thread);
    if (watcher->settings.cpu_time && running_ns)
        emit(watcher, EVENT_CPU_TIME, thread,
             &(struct cpu_time_event){span_ns, running_ns, UNKNOWN_CPU});
    if (watcher->settings.totals)
        emit(watcher, EVENT_THREAD_TIME, thread,
             &(struct thread_time_event){span_ns, running_ns, runnable_ns,
                                         span_ns - running_ns - runnable_ns, throttled_ns,
                                         woken_ns});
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

static void request_samples(const struct watcher *watcher, const struct watched *thread,
                            struct task *task)
{
    const struct watcher_settings *settings = &watcher->settings;
    struct busy_thread busy = {task, thread->times.running_ns, thread->sighting == SEEN_RUNNABLE};
    if (settings->sampler &&
        !(settings->is_sampled && settings->is_sampled(settings->context, task)))
        settings->sampler->request(settings->sampler, busy, watcher->looked_ns);
}

// With 0, whether any thread is.
static bool is_held(const struct watcher *watcher, uint32_t tid)
{
    const struct thread_sampler *sampler = watcher->settings.sampler;
    return sampler && sampler->is_holding && sampler->is_holding(sampler, tid);
}

static void release_held_threads(const struct watcher *watcher)
{
    struct thread_sampler *sampler = watcher->settings.sampler;
    if (sampler && sampler->release)
        sampler->release(sampler);
}

// A thread that we have stopped, or that is on its way back to a CPU from that, waits for nothing.
static enum sighting sight(const struct watcher *watcher, const struct task *task,
                           struct blocked_call *call)
{
    enum sighting sighting = blocked_call_read(task, call);
    bool is_asked = is_held(watcher, task->tid);
    struct proc_stat stat;
    if (sighting == SEEN_BLOCKED && (is_asked || call->number < 0) &&
        proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) &&
        (stat.state == 'R' || (is_asked && stat.state == 't')))
        return SEEN_RUNNABLE;
    return sighting;
}

static void follow_phase(struct watched *thread, bool has_ended)
{
    bool is_long = thread->seen_ns - thread->phase_ns >= LONG_PHASE_NS;
    thread->ends_window = is_long && (has_ended || thread->window_ns < thread->phase_ns);
    if (has_ended)
        thread->phase_ns = thread->seen_ns;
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
    if (has_run)
        tracker_follow_name(watcher->tracker, task, tracker_ns);
    thread->id = tracker_thread_id(watcher->tracker, task);
    thread->times = times;
    thread->seen_ns = watcher->looked_ns;
    if (has_run) {
        emit_wait(watcher, thread);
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
    bool has_switched = has_run && !(was_runnable && thread->sighting == SEEN_RUNNABLE);
    if (settings->totals)
        follow_phase(thread, has_switched || was_runnable != (thread->sighting == SEEN_RUNNABLE));
    if (has_switched) {
        uint64_t gap_ns = min_u64(watcher->gap_ns, elapsed_ns);
        elapsed_ns -= gap_ns;
        if (wants_wait)
            emit_unwatched(watcher, thread, excess_u64(gap_ns, active_ns));
    }

    if (has_run || thread->sighting == SEEN_RUNNABLE)
        request_samples(watcher, thread, task);
    if (thread->sighting == SEEN_RUNNABLE) {
        thread->seen_runnable_ns += elapsed_ns;
    } else if (thread->sighting == SEEN_BLOCKED && wants_wait) {
        thread->wait_seen_ns = needs_stack ? clock_now_ns() : watcher->looked_ns;
        if (needs_stack)
            watch_wait(watcher, thread, task, &call, tracker_ns);
        thread->waited_ns += elapsed_ns;
    } else if (thread->sighting == SEEN_BLOCKED_OPAQUE && needs_stack) {
        thread->wait_is_final = true;
        struct proc_stat stat;
        if (!thread->refused &&
            proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) && !stat.exiting) {
            note_ptrace_refusal(watcher->journal, task, "the stacks");
            thread->refused = true;
        }
    }
}

static struct watched *start_watching(struct watcher *watcher, const struct task *task,
                                      struct proc_schedstat times)
{
    struct watched *thread = NEW(struct watched);
    thread->tid = task->tid;
    thread->sighting = SEEN_RUNNABLE;
    thread->seen_ns = thread->window_ns = thread->phase_ns = watcher->looked_ns;
    thread->times = times;
    // A thread that is new since the last look has all its time inside the recording.
    if (watcher->round_ns && times.running_ns + times.runnable_ns <= 4 * watcher->round_ns)
        thread->window_ns -= times.running_ns + times.runnable_ns;
    else
        thread->window_times = times;
    if (watcher->settings.waits)
        thread->limits = cgroup_limits_of((pid_t)task->tid);
    thread->group_throttled_ns = cgroup_throttled_ns(&thread->limits);
    map_put(&watcher->threads, task->generation)->pointer = thread;
    return thread;
}

static void close_windows(struct watcher *watcher, bool all)
{
    SCOPED(vector) u64_vector gone = {0};
    MAP_EACH(entry, &watcher->threads) {
        struct watched *thread = entry->value.pointer;
        struct task *task = tracker_find(watcher->tracker, thread->tid);
        bool listed = task && task->generation == map_entry_key(entry);
        // After an exec, a tracker that agents feed lists another task in this one's place.
        if (!listed || all || task->ended_ns || thread->ends_window ||
            thread->seen_ns - thread->window_ns >= WINDOW_NS)
            close_window(watcher, thread);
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
    struct thread_sampler *sampler = watcher->settings.sampler;
    if (sampler && watcher->gap_ns >= WINDOW_NS)
        journal_note(
            watcher->journal,
            "sonde was held up for a while, so the CPU time of that stretch has no samples.");
    release_held_threads(watcher);
    MAP_EACH(entry, tracker_tasks(watcher->tracker)) {
        struct task *task = entry->value.pointer;
        struct proc_schedstat times;
        if (task->ended_ns || !task->tid ||
            !proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &times))
            continue;
        struct watched *thread = map_pointer(&watcher->threads, task->generation);
        look_at(watcher, thread ?: start_watching(watcher, task, times), task, times,
                min_u64(tracker_ns, now_ns));
        // A stopped thread must not wait while others are unwound.
        release_held_threads(watcher);
    }
    if (sampler)
        sampler->emit(sampler, now_ns, watcher->gap_ns ? watcher->usual_ns : watcher->round_ns);
    close_windows(watcher, false);
    writer_advance(watcher->writer, watcher->stream, now_ns);

    // The first look loads unwind tables, so its cost says nothing of the next one's.
    uint64_t cost_ns = watcher->round_ns ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns : 0;
    // An uneven pace keeps the looks from falling into step with the target.
    uint64_t period_ns = watcher->settings.period_ns;
    watcher->next_ns = now_ns + max_u64(period_ns * 3 / 4 + hash_u64(now_ns) % (period_ns / 2 + 1),
                                        is_held(watcher, 0) ? 0 : (REST_FACTOR + 1) * cost_ns);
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

bool watcher_saw_busy_thread(const struct watcher *watcher)
{
    return watcher->saw_busy_thread;
}

struct thread_delays watcher_delays(const struct watcher *watcher, const struct task *task)
{
    const struct watched *thread = map_pointer(&watcher->threads, task->generation);
    return thread ? thread->delays : (struct thread_delays){0};
}
