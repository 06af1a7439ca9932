#include "capture/cpu/cpu_poller.h"

#include "base/clock.h"
#include "base/proc.h"

#define INTERVAL_PER_THREAD_NS MILLISECONDS(2)

struct cpu_poller {
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    struct map clocks; // as last read, by the task's generation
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

void cpu_poller_destroy(struct cpu_poller *poller)
{
    map_cleanup(&poller->clocks);
    free(poller);
}

bool cpu_poller_is_due(const struct cpu_poller *poller, uint64_t time_ns)
{
    return time_ns - poller->polled_ns >= poller->clocks.count * INTERVAL_PER_THREAD_NS;
}

static void emit(struct cpu_poller *poller, struct task *task, uint64_t cpu_ns, uint64_t time_ns)
{
    if (!cpu_ns || !poller->polled_ns)
        return;
    writer_emit(poller->writer, poller->stream, schema_of(EVENT_CPU_TIME), time_ns,
                tracker_thread_id(poller->tracker, task),
                &(struct cpu_time_event){time_ns - poller->polled_ns, cpu_ns, UNKNOWN_CPU});
    poller->counted_ns += cpu_ns;
}

void cpu_poller_emit(struct cpu_poller *poller, uint64_t total_ns, uint64_t time_ns)
{
    struct map clocks = {0};
    SCOPED(vector) VECTOR(struct task *) ended = {0};
    MAP_EACH(entry, tracker_tasks(poller->tracker)) {
        struct task *task = entry->value.pointer;
        struct proc_schedstat times;
        if (!task->ended_ns &&
            proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &times)) {
            map_put(&clocks, task->generation)->number = times.running_ns;
            emit(poller, task,
                 excess_u64(times.running_ns, map_put(&poller->clocks, task->generation)->number),
                 time_ns);
        } else if (!task->ended_ns || task->ended_ns > poller->polled_ns) {
            vector_push(&ended, task);
        }
    }
    uint64_t rest_ns = excess_u64(total_ns, poller->counted_ns);
    VECTOR_EACH(task, &ended)
        emit(poller, *task, rest_ns / ended.count, time_ns);
    map_cleanup(&poller->clocks);
    poller->clocks = clocks;
    poller->polled_ns = time_ns;
}
