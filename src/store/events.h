// Event chunks, in both directions. A chunk holds one stream's events in time order: one block of
// schema ids, times and threads, then a block of fields for each schema that occurs, then, if some
// of these events are repeated, their order.
#pragma once

#include "store/chunk.h"
#include "store/definitions.h"
#include "store/repeats.h"

enum {
    MAX_CHUNK_EVENTS = 1 << 16,
    USUAL_CHUNK_EVENTS = 1 << 14, // so many stay in the cache while their columns are worked on
    MAX_CHUNK_VALUES = 1 << 22
};

// Events on their way into a chunk. All zeros is empty.
struct event_encoder {
    u64_vector heads;
    VECTOR(u64_vector) values; // by schema id
    size_t value_count;
    uint64_t schemas;        // see schema_bit()
    struct repeats *repeats; // NULL if there can be none; not its own
};

enum {
    HEAD_SCHEMA,
    HEAD_TIME,
    HEAD_THREAD,
    HEAD_COLUMNS
};

static inline void event_encoder_add(struct event_encoder *encoder, size_t schema_id,
                                     const struct event *event)
{
    vector_reserve(&encoder->heads, HEAD_COLUMNS);
    uint64_t *head = encoder->heads.items + encoder->heads.count;
    encoder->heads.count += HEAD_COLUMNS;
    head[HEAD_SCHEMA] = schema_id;
    head[HEAD_TIME] = event->time_ns;
    head[HEAD_THREAD] = event->thread;
    encoder->schemas |= schema_bit(schema_id);
    if (encoder->repeats) {
        repeats_push(encoder->repeats, 0);
        encoder->repeats->next++;
        encoder->repeats->time_ns = event->time_ns;
    }

    if (UNLIKELY(schema_id >= encoder->values.count))
        vector_extend(&encoder->values, schema_id + 1);
    u64_vector *values = &encoder->values.items[schema_id];
    size_t count = event->schema->field_count;
    vector_reserve(values, count);
    uint64_t *to = values->items + values->count;
    values->count += count;
    encoder->value_count += count;
    for (size_t i = 0; i < count; i++)
        to[i] = event->values[i];
}

static inline size_t event_encoder_count(const struct event_encoder *encoder)
{
    return encoder->repeats ? encoder->repeats->count : encoder->heads.count / HEAD_COLUMNS;
}

static inline bool event_encoder_is_full(const struct event_encoder *encoder)
{
    // Half the reader's limit leaves it room for fields that this version does not know.
    return encoder->heads.count >= (size_t)USUAL_CHUNK_EVENTS * HEAD_COLUMNS ||
           encoder->value_count >= MAX_CHUNK_VALUES / 2 ||
           (encoder->repeats && encoder->repeats->count == MAX_ORDER_ROWS);
}

// Appends the chunk's contents and empties the encoder.
void event_encoder_take(struct event_encoder *encoder, const schema_vector *schemas,
                        struct buffer *out);
void event_encoder_cleanup(struct event_encoder *encoder);

// The events of one chunk, and the memory behind them. All zeros is empty.
struct decoded_events {
    VECTOR(struct event) events;
    u64_vector values; // repeats share theirs
};

// Replaces `decoded` with the chunk's events of the wanted kinds.
MUST_USE struct error *events_decode(struct cursor in, const struct chunk *chunk,
                                     const struct epoch_ids *ids, event_kinds wanted,
                                     struct decoded_events *decoded);
void decoded_events_cleanup(struct decoded_events *decoded);
