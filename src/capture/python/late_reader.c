#include "capture/python/late_reader.h"

#include <pthread.h>

#include "base/clock.h"
#include "capture/python/visits.h"
#include "runtimes/python/late.h"

// Past this, the main thread is so far behind that readings are left out.
#define MAX_WAITING_BYTES MIB(16)
// Readings take at most one part of the time in this many, after a burst.
#define BURST_NS MILLISECONDS(2)
enum {
    REST_FACTOR = 4
};

struct late_process {
    struct python python;
    struct python_build build;
};

struct change {
    uint32_t pid;
    struct late_process *process; // NULL to remove it
};

struct late_reader {
    struct sample_watcher watcher;
    pthread_mutex_t lock; // for these two
    VECTOR(struct change) changes;
    struct buffer readings;

    // The rings' thread's own.
    struct map processes; // by pid
    struct map read_ns;   // by tid: when it was last read
    struct buffer record;
    struct visits visits;
    uint64_t rested_ns; // when the readings so far will have been paid for
};

static void process_destroy(struct late_process *process)
{
    if (process)
        runtime_python.cleanup(&process->python.runtime);
    free(process);
}

static void apply_changes(struct late_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    VECTOR_EACH(change, &reader->changes) {
        process_destroy(map_pointer(&reader->processes, change->pid));
        if (change->process)
            map_put(&reader->processes, change->pid)->pointer = change->process;
        else
            map_remove(&reader->processes, change->pid);
    }
    reader->changes.count = 0;
    pthread_mutex_unlock(&reader->lock);
}

void late_reader_destroy(struct late_reader *reader)
{
    apply_changes(reader);
    MAP_EACH(entry, &reader->processes)
        process_destroy(entry->value.pointer);
    map_cleanup(&reader->processes);
    map_cleanup(&reader->read_ns);
    vector_free(&reader->changes);
    buffer_cleanup(&reader->readings);
    buffer_cleanup(&reader->record);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}

// Changes wait for as long as the rings' thread is not woken, so one takes the place of another.
static void post(struct late_reader *reader, struct change change)
{
    pthread_mutex_lock(&reader->lock);
    size_t at = 0;
    while (at < reader->changes.count && reader->changes.items[at].pid != change.pid)
        at++;
    vector_extend(&reader->changes, at + 1);
    process_destroy(reader->changes.items[at].process);
    reader->changes.items[at] = change;
    pthread_mutex_unlock(&reader->lock);
}

void late_reader_add(struct late_reader *reader, const struct python *python)
{
    struct late_process *process = NEW(struct late_process);
    process->build = *(const struct python_build *)python->runtime.file;
    process->python.runtime = (struct runtime){.type = &runtime_python, .file = &process->build};
    process->python.layout = python->layout;
    post(reader, (struct change){(uint32_t)python->runtime.memory.pid, process});
}

void late_reader_remove(struct late_reader *reader, uint32_t pid)
{
    post(reader, (struct change){pid});
}

void late_reader_collect(struct late_reader *reader, struct thread_queues *queues)
{
    pthread_mutex_lock(&reader->lock);
    for (size_t at = 0; at < reader->readings.count;) {
        const struct python_record *record = (const void *)(reader->readings.items + at);
        thread_queues_add(queues, record);
        at += record->size;
    }
    reader->readings.count = 0;
    pthread_mutex_unlock(&reader->lock);
}

// Returns what python_read_late() does.
static bool read_thread(struct late_reader *reader, struct python *python,
                        struct python_record head)
{
    struct buffer *record = &reader->record;
    record->count = 0;
    buffer_append(record, &head, sizeof head);
    bool was_moving = python_read_late(python, record);
    head.size = (uint32_t)record->count;
    memcpy(record->items, &head, sizeof head);
    pthread_mutex_lock(&reader->lock);
    if (reader->readings.count < MAX_WAITING_BYTES)
        buffer_append(&reader->readings, record->items, record->count);
    pthread_mutex_unlock(&reader->lock);
    return was_moving;
}

static void notice(void *context, uint32_t pid, uint32_t tid, uint32_t cpu, uint64_t time_ns)
{
    struct late_reader *reader = context;
    apply_changes(reader);
    struct late_process *process = map_pointer(&reader->processes, pid);
    if (!process) {
        if (reader->visits.is_visiting)
            visits_consider(&reader->visits, tid, cpu, false);
        return;
    }
    if (reader->read_ns.count > MAX_PYTHON_THREADS)
        map_cleanup(&reader->read_ns);
    uint64_t *read_ns = &map_put(&reader->read_ns, tid)->number;
    uint64_t now_ns = clock_now_ns();
    if (*read_ns > time_ns || reader->rested_ns > now_ns + BURST_NS * REST_FACTOR)
        return;
    *read_ns = now_ns;
    process->python.runtime.memory = target_memory_of((pid_t)pid, (pid_t)tid);
    bool was_moving =
        read_thread(reader, &process->python,
                    (struct python_record){.tid = tid, .start_ns = now_ns, .end_ns = now_ns});
    // A longer time was spent waiting for a CPU.
    reader->rested_ns = max_u64(reader->rested_ns, now_ns) +
                        REST_FACTOR * min_u64(clock_now_ns() - now_ns, BURST_NS / 2);
    visits_consider(&reader->visits, tid, cpu, was_moving);
}

static void rest(void *context)
{
    visits_end(&((struct late_reader *)context)->visits);
}

struct late_reader *late_reader_create(void)
{
    struct late_reader *reader = NEW(struct late_reader);
    reader->watcher = (struct sample_watcher){reader, notice, rest};
    pthread_mutex_init(&reader->lock, NULL);
    return reader;
}

const struct sample_watcher *late_reader_watcher(const struct late_reader *reader)
{
    return &reader->watcher;
}
