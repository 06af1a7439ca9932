// Event chunks, in both directions. A chunk holds one stream's events in time order: one block of
// schema ids, times and threads, then a block of fields for each schema that occurs.
#pragma once

#include "store/chunk.h"
#include "store/definitions.h"

enum {
    MAX_CHUNK_EVENTS = 1 << 16,
    MAX_CHUNK_VALUES = 1 << 22
};

// Events on their way into a chunk. All zeros is empty.
struct event_encoder {
    u64_vector heads;
    VECTOR(u64_vector) values; // by schema id
    size_t value_count;
    uint64_t schemas; // see schema_bit()
};

void event_encoder_add(struct event_encoder *encoder, size_t schema_id, const struct event *event);
size_t event_encoder_count(const struct event_encoder *encoder);
bool event_encoder_is_full(const struct event_encoder *encoder);
// Appends the chunk's contents and empties the encoder.
void event_encoder_take(struct event_encoder *encoder, const schema_vector *schemas,
                        struct buffer *out);
void event_encoder_cleanup(struct event_encoder *encoder);

// The events of one chunk, and the memory behind them. All zeros is empty.
struct decoded_events {
    VECTOR(struct event) events;
    u64_vector heads;
    u64_vector values;
};

// Replaces `decoded` with the chunk's events of the wanted kinds.
MUST_USE struct error *events_decode(struct cursor in, const struct chunk *chunk,
                                     const struct epoch_ids *ids, event_kinds wanted,
                                     struct decoded_events *decoded);
void decoded_events_cleanup(struct decoded_events *decoded);
