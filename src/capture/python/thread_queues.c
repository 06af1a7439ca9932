#include "capture/python/thread_queues.h"

#include "base/buffer.h"

struct thread_queue {
    struct buffer records;
    size_t dropped_bytes;
    uint64_t latest_ns;
};

void thread_queues_cleanup(struct thread_queues *queues)
{
    thread_queues_expire(queues, UINT64_MAX);
    map_cleanup(&queues->queues);
}

void thread_queues_add(struct thread_queues *queues, const struct python_record *record)
{
    union map_value *slot = map_put(&queues->queues, record->tid);
    struct thread_queue *queue = slot->pointer = slot->pointer ?: NEW(struct thread_queue);
    struct buffer *records = &queue->records;
    if (queue->dropped_bytes > records->count / 2) {
        records->count -= queue->dropped_bytes;
        memmove(records->items, records->items + queue->dropped_bytes, records->count);
        queue->dropped_bytes = 0;
    }
    buffer_append(records, record, record->size);
    queue->latest_ns = record->start_ns;
}

const struct python_record *thread_queues_next(const struct thread_queues *queues, uint32_t tid,
                                               const struct python_record *after)
{
    const struct thread_queue *queue = map_pointer(&queues->queues, tid);
    if (!queue)
        return NULL;
    const uint8_t *next =
        after ? (const uint8_t *)after + after->size : queue->records.items + queue->dropped_bytes;
    return next < queue->records.items + queue->records.count ? (const void *)next : NULL;
}

void thread_queues_drop_first(struct thread_queues *queues, uint32_t tid)
{
    const struct python_record *first = thread_queues_next(queues, tid, NULL);
    if (first)
        ((struct thread_queue *)map_pointer(&queues->queues, tid))->dropped_bytes += first->size;
}

void thread_queues_expire(struct thread_queues *queues, uint64_t time_ns)
{
    struct map kept = {0};
    MAP_EACH(entry, &queues->queues) {
        struct thread_queue *queue = entry->value.pointer;
        if (queue->latest_ns >= time_ns) {
            map_put(&kept, map_entry_key(entry))->pointer = queue;
        } else {
            buffer_cleanup(&queue->records);
            free(queue);
        }
    }
    map_cleanup(&queues->queues);
    queues->queues = kept;
}
