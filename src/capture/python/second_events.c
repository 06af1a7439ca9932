#include "capture/python/second_events.h"

#include <unistd.h>

enum {
    MISSES_IN_A_ROW = 2, // that show a thread to lack the program
    MAX_SECOND_THREADS = 64,
};

struct second_thread {
    uint32_t process_generation;
    uint32_t misses;
    bool was_tried;
    uint64_t taken_over; // a bit for each slot
    open_events events;
};

static void close_events(struct second_thread *thread)
{
    VECTOR_EACH(event, &thread->events)
        close(event->fd);
    vector_free(&thread->events);
}

void second_events_forget(struct second_events *second, uint32_t tid)
{
    SCOPED(memory) struct second_thread *thread = map_pointer(&second->threads, tid);
    if (!thread)
        return;
    second->open_count -= thread->events.count > 0;
    close_events(thread);
    map_remove(&second->threads, tid);
}

void second_events_cleanup(struct second_events *second)
{
    MAP_EACH(entry, &second->threads) {
        close_events(entry->value.pointer);
        free(entry->value.pointer);
    }
    map_cleanup(&second->threads);
    map_cleanup(&second->ids);
}

// The end of a thread may have been lost.
static struct second_thread *find_thread(struct second_events *second, const struct task *task)
{
    struct second_thread *thread = map_pointer(&second->threads, task->tid);
    if (!thread || thread->process_generation == task->process->generation)
        return thread;
    second_events_forget(second, task->tid);
    return NULL;
}

void second_events_note_sample(struct second_events *second, struct event_set *events,
                               const struct task *task, bool was_seen)
{
    struct second_thread *thread = find_thread(second, task);
    if (!thread && was_seen)
        return;
    if (!thread) {
        thread = map_put(&second->threads, task->tid)->pointer = NEW(struct second_thread);
        thread->process_generation = task->process->generation;
    }
    thread->misses = was_seen ? 0 : thread->misses + 1;
    if (thread->misses < MISSES_IN_A_ROW || thread->was_tried ||
        second->open_count == MAX_SECOND_THREADS)
        return;
    thread->was_tried = true;
    if (error_discard(event_set_sample_again(events, (pid_t)task->tid, &thread->events)))
        close_events(thread);
    second->open_count += thread->events.count > 0;
    VECTOR_EACH(event, &thread->events)
        map_put(&second->ids, event->id)->number = task->process->generation;
}

enum sample_standing second_events_judge(struct second_events *second, const struct task *task,
                                         const struct perf_record *sample, uint32_t slot)
{
    const union map_value *generation = map_find(&second->ids, sample->event_id);
    struct second_thread *thread = task ? find_thread(second, task) : NULL;
    if (!generation)
        return thread && thread->taken_over & BIT(slot) ? SAMPLE_IS_IGNORED : SAMPLE_IS_ORDINARY;
    if (!thread || !thread->events.count || generation->number != thread->process_generation)
        return SAMPLE_IS_IGNORED;
    thread->taken_over |= BIT(slot);
    return SAMPLE_IS_SECOND;
}
