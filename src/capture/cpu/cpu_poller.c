#include "capture/cpu/cpu_poller.h"

#include "base/clock.h"
#include "base/proc.h"

#define INTERVAL_PER_THREAD_NS MILLISECONDS(2)

struct thread_clock {
    uint64_t counted_ns;
    uint64_t latest_ns;
};

struct cpu_poller {
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct map clocks; // by tid, since a clock runs on through an exec
    uint64_t counted_ns;
    uint64_t polled_ns; // 0 before the first time
};

struct cpu_poller *cpu_poller_create(struct tracker *tracker, struct writer *writer,
                                     uint32_t stream, uint64_t counted_ns)
{
    struct cpu_poller *poller = NEW(struct cpu_poller);
    *poller = (struct cpu_poller){tracker, writer, stream, .counted_ns = counted_ns};
    return poller;
}

static void forget_clocks(struct map *clocks)
{
    MAP_EACH(entry, clocks)
        free(entry->value.pointer);
    map_cleanup(clocks);
}

void cpu_poller_destroy(struct cpu_poller *poller)
{
    forget_clocks(&poller->clocks);
    free(poller);
}

uint64_t cpu_poller_total_ns(const struct cpu_poller *poller)
{
    return poller->counted_ns;
}

bool cpu_poller_is_due(const struct cpu_poller *poller, uint64_t time_ns)
{
    return time_ns - poller->polled_ns >= poller->clocks.count * INTERVAL_PER_THREAD_NS;
}

static void emit(struct cpu_poller *poller, struct task *task, uint64_t cpu_ns, uint64_t time_ns)
{
    if (!cpu_ns || !poller->polled_ns)
        return;
    tracker_follow_name(poller->tracker, task, time_ns);
    writer_emit(
        poller->writer, poller->stream, schema_of(EVENT_CPU_TIME), time_ns,
        tracker_thread_id(poller->tracker, task),
        &(struct cpu_time_event){excess_u64(time_ns, poller->polled_ns), cpu_ns, UNKNOWN_CPU});
    poller->counted_ns += cpu_ns;
}

static struct thread_clock *clock_of(struct cpu_poller *poller, const struct task *task)
{
    union map_value *slot = map_put(&poller->clocks, task->tid);
    return slot->pointer = slot->pointer ?: NEW(struct thread_clock);
}

void cpu_poller_observe(struct cpu_poller *poller, const struct task *task, uint64_t clock_ns)
{
    struct thread_clock *clock = clock_of(poller, task);
    clock->latest_ns = max_u64(clock->latest_ns, clock_ns);
}

void cpu_poller_emit_observed(struct cpu_poller *poller, struct task *task, uint64_t time_ns)
{
    struct thread_clock *clock = clock_of(poller, task);
    emit(poller, task, clock->latest_ns - clock->counted_ns, time_ns);
    clock->counted_ns = clock->latest_ns;
}

static bool read_clock(struct cpu_poller *poller, const struct task *task)
{
    struct proc_schedstat times;
    if (task->ended_ns || !proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &times))
        return false;
    struct thread_clock *clock = clock_of(poller, task);
    if (times.running_ns < clock->counted_ns) // another thread has got its id
        *clock = (struct thread_clock){0};
    clock->latest_ns = max_u64(clock->latest_ns, times.running_ns);
    return true;
}

void cpu_poller_emit(struct cpu_poller *poller, uint64_t total_ns, uint64_t time_ns)
{
    struct map clocks = {0};
    SCOPED(vector) VECTOR(struct task *) ended = {0};
    MAP_EACH(entry, tracker_tasks(poller->tracker)) {
        struct task *task = entry->value.pointer;
        if (!read_clock(poller, task) && (!task->ended_ns || task->ended_ns > poller->polled_ns))
            vector_push(&ended, task);
        if (map_find(&poller->clocks, task->tid)) {
            cpu_poller_emit_observed(poller, task, time_ns);
            map_put(&clocks, task->tid)->pointer =
                MOVE(map_put(&poller->clocks, task->tid)->pointer);
        }
    }
    uint64_t rest_ns = excess_u64(total_ns, poller->counted_ns);
    VECTOR_EACH(task, &ended)
        emit(poller, *task, rest_ns / ended.count, time_ns);
    forget_clocks(&poller->clocks);
    poller->clocks = clocks;
    poller->polled_ns = time_ns;
}
