// The source that needs no perf events: it finds threads in /proc, and samples them with ptrace.
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "capture/hang/inspector.h"
#include "capture/poll/watcher.h"

// A stop costs the thread several times what a perf sample does.
enum {
    DEFAULT_STOPS_HZ = 249,
    MAX_STOPS_HZ = 1000
};
#define DISCOVERY_INTERVAL_NS MILLISECONDS(10)
enum {
    DISCOVERY_REST_FACTOR = 10
};

struct poll_source {
    struct source source;
    const struct capture_settings *settings;
    struct journal *journal;
    uint64_t frequency_hz;
    struct writer *writer;
    uint32_t stream;
    struct tracker *tracker;
    struct watcher *watcher;
    uint64_t discover_ns;
};

// Processes once seen stay in view when their parents exit.
static void list_processes(const struct poll_source *poll, u64_vector *pids)
{
    VECTOR_EACH(pid, &poll->settings->pids) {
        if (!poll->discover_ns || (pid_t)*pid == getpid())
            vector_push(pids, *pid);
    }
    MAP_EACH(entry, tracker_tasks(poll->tracker)) {
        const struct task *task = entry->value.pointer;
        if (!task->ended_ns && !u64_vector_contains(pids, task->process->pid))
            vector_push(pids, task->process->pid);
    }
    // What a launched command leaves behind becomes ours.
    if (poll->settings->scope == SCOPE_LAUNCHED)
        vector_push(pids, (uint64_t)getpid());
    proc_add_descendants(pids);
}

static void discover(struct poll_source *poll)
{
    uint64_t now_ns = clock_now_ns();
    SCOPED(vector) u64_vector pids = {0};
    SCOPED(map) struct map alive = {0};
    list_processes(poll, &pids);
    VECTOR_EACH(pid, &pids) {
        SCOPED(vector) u64_vector tids = {0};
        if ((pid_t)*pid != getpid())
            proc_list_threads((pid_t)*pid, &tids);
        VECTOR_EACH(tid, &tids) {
            struct proc_stat stat;
            if (!proc_read_stat((pid_t)*pid, (pid_t)*tid, &stat) || stat.state == 'Z' ||
                stat.state == 'X')
                continue;
            const struct task *known = tracker_find(poll->tracker, (uint32_t)*tid);
            if (known && known->ended_ns) // its id has been given out again
                continue;
            struct task *task = tracker_task(poll->tracker, (uint32_t)*pid, (uint32_t)*tid, now_ns);
            if (strcmp(task->comm, stat.comm) != 0)
                task_rename(task, stat.comm);
            map_put(&alive, *tid)->number = 1;
        }
    }
    MAP_EACH(entry, tracker_tasks(poll->tracker)) {
        if (!map_find(&alive, map_entry_key(entry)))
            tracker_exit(poll->tracker, entry->value.pointer, now_ns);
    }
    poll->discover_ns =
        now_ns + max_u64(DISCOVERY_INTERVAL_NS, DISCOVERY_REST_FACTOR * (clock_now_ns() - now_ns));
}

static struct error *poll_drain(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    if (clock_now_ns() < source->due_ns)
        return NULL;
    if (clock_now_ns() >= poll->discover_ns)
        discover(poll);
    watcher_look(poll->watcher, UINT64_MAX);
    source->due_ns = watcher_next_ns(poll->watcher);
    source->event_count = watcher_sample_count(poll->watcher);
    return NULL;
}

static struct error *poll_start(struct source *source, struct writer *writer, struct namer *namer)
{
    struct poll_source *poll = (struct poll_source *)source;
    bool wall = poll->settings->wall;
    poll->writer = writer;
    poll->stream = writer_add_stream(writer);
    poll->tracker = tracker_create(writer, poll->stream, namer, poll->journal);
    tracker_poll_mappings(poll->tracker);
    struct watcher_settings settings = {SECONDS(1) / poll->frequency_hz, .samples = true,
                                        .waits = wall, .totals = wall};
    poll->watcher = watcher_create(settings, poll->tracker, writer, poll->stream, poll->journal);
    source->due_ns = clock_now_ns();
    return NULL;
}

// Discovery takes it from there.
static struct error *poll_adopt(struct source *source, pid_t pid)
{
    struct poll_source *poll = (struct poll_source *)source;
    tracker_task(poll->tracker, (uint32_t)pid, (uint32_t)pid, clock_now_ns());
    return NULL;
}

static void poll_settle(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    if (!poll->tracker)
        return;
    watcher_settle(poll->watcher);
    tracker_tidy(poll->tracker, clock_now_ns());
}

static void poll_checkpoint(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    tracker_checkpoint(poll->tracker, clock_now_ns());
    watcher_checkpoint(poll->watcher);
}

static void poll_release(struct poll_source *poll)
{
    if (poll->watcher)
        watcher_destroy(MOVE(poll->watcher));
    if (poll->tracker)
        tracker_destroy(MOVE(poll->tracker));
}

static struct error *poll_stop(struct source *source)
{
    struct poll_source *poll = (struct poll_source *)source;
    watcher_settle(poll->watcher);
    watcher_destroy(MOVE(poll->watcher));
    if (poll->settings->inspect) {
        discover(poll);
        inspect_threads(poll->tracker, poll->writer, poll->stream, poll->journal);
    }
    poll_release(poll);
    return NULL;
}

static void poll_destroy(struct source *source)
{
    poll_release((struct poll_source *)source);
    free(source);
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
    poll->journal = journal;
    poll->frequency_hz = min_u64(settings->frequency_hz ?: DEFAULT_STOPS_HZ, MAX_STOPS_HZ);
    struct info *facts = &journal->facts;
    info_set(facts, "cpu.method", "ptrace");
    info_set(facts, "cpu.events", "cpu-clock");
    info_set_number(facts, "cpu.frequency_hz", poll->frequency_hz);
    info_set_number(facts, "cpu.kernel_sampled", 0);
    info_set_number(facts, "cpu.time_metered", 1);
    info_set_number(facts, "cpu.stack_copy_bytes", KIB(64));
    *result = &poll->source;
    return NULL;
}

const struct source_type source_poll = {.name = "cpu", .open = poll_open};
