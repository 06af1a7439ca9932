// Finished calls on their way to the writer.
#pragma once

#include "store/writer.h"

// As in struct call_event.
enum {
    CALL_SPANS,
    CALL_STACKS,
    CALL_SIZES,
    CALL_FLAGS,
    CALL_FIELD_COUNT
};

// All zeros is empty.
struct call_batch {
    struct event_columns events;
    struct number_column fields[CALL_FIELD_COUNT];
};

// There must be room.
static inline void call_batch_add(struct call_batch *batch, uint64_t time_ns, thread_id thread,
                                  struct call_event call)
{
    struct event_columns *events = &batch->events;
    time_ns = max_u64(time_ns, events->last_ns);
    number_column_add(&events->time_steps, time_step(events->last_ns, time_ns), 1);
    number_column_add(&events->threads, thread, 1);
    number_column_add(&batch->fields[CALL_SPANS], call.span_ns, 1);
    number_column_add(&batch->fields[CALL_STACKS], call.stack, 1);
    number_column_add(&batch->fields[CALL_SIZES], call.size, 1);
    number_column_add(&batch->fields[CALL_FLAGS], call.flags, 1);
    events->last_ns = time_ns;
    events->count++;
}

static inline void call_batch_write(struct call_batch *batch, struct writer *writer,
                                    uint32_t stream)
{
    writer_emit_columns(writer, stream, &call_schema, &batch->events, batch->fields);
}
