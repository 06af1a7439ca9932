#include "store/events.h"

enum {
    HEAD_SCHEMA,
    HEAD_TIME,
    HEAD_THREAD,
    HEAD_COLUMNS
};

void event_encoder_add(struct event_encoder *encoder, size_t schema_id, const struct event *event)
{
    vector_push(&encoder->heads, schema_id);
    vector_push(&encoder->heads, event->time_ns);
    vector_push(&encoder->heads, event->thread);
    encoder->schemas |= schema_bit(schema_id);

    vector_extend(&encoder->values, schema_id + 1);
    u64_vector *values = &encoder->values.items[schema_id];
    size_t count = event->schema->field_count;
    vector_reserve(values, count);
    for (size_t i = 0; i < count; i++)
        values->items[values->count++] = event->values[i];
    encoder->value_count += count;
}

size_t event_encoder_count(const struct event_encoder *encoder)
{
    return encoder->heads.count / HEAD_COLUMNS;
}

bool event_encoder_is_full(const struct event_encoder *encoder)
{
    // Half the reader's limit leaves it room for fields that this version does not know.
    return event_encoder_count(encoder) >= MAX_CHUNK_EVENTS ||
           encoder->value_count >= MAX_CHUNK_VALUES / 2;
}

void event_encoder_take(struct event_encoder *encoder, const schema_vector *schemas,
                        struct buffer *out)
{
    block_append_rows(out, BLOCK_EVENTS, 0, encoder->heads.items, event_encoder_count(encoder),
                      HEAD_COLUMNS);
    for (size_t id = 0; id < encoder->values.count; id++) {
        u64_vector *values = &encoder->values.items[id];
        if (!values->count)
            continue;
        size_t columns = schemas->items[id]->field_count;
        block_append_rows(out, BLOCK_FIELDS, id, values->items, values->count / columns, columns);
        values->count = 0;
    }
    encoder->heads.count = 0;
    encoder->value_count = 0;
    encoder->schemas = 0;
}

void event_encoder_cleanup(struct event_encoder *encoder)
{
    VECTOR_EACH(values, &encoder->values)
        vector_free(values);
    vector_free(&encoder->values);
    vector_free(&encoder->heads);
}

// Where one schema's events have their values.
struct group {
    size_t rows;
    size_t first_value;
    bool wanted;
    bool filled;
};

static const u32_vector *ids_of_type(const struct epoch_ids *ids, enum field_type type)
{
    switch (type) {
    case FIELD_STRING:
        return &ids->strings;
    case FIELD_MODULE:
        return &ids->modules;
    case FIELD_THREAD:
        return &ids->threads;
    case FIELD_STACK:
        return &ids->stacks;
    default:
        return NULL;
    }
}

static bool decode_fields(struct block *block, const struct epoch_ids *ids, uint64_t *values)
{
    const struct stored_schema *stored = &ids->schemas.items[block->key];
    size_t stride = stored->schema->field_count;
    for (size_t column = 0; column < stored->column_count; column++) {
        int slot = stored->slots[column];
        if (slot < 0) {
            block_skip_column(block);
            continue;
        }
        if (!block_read_numbers(block, values + slot, stride))
            return false;
        const u32_vector *translation = ids_of_type(ids, stored->schema->fields[slot].type);
        for (size_t row = 0; translation && row < block->rows; row++) {
            if (!id_translate(translation, &values[row * stride + (size_t)slot]))
                return false;
        }
    }
    return true;
}

static struct error *decode_heads(struct block *block, const struct chunk *chunk,
                                  const struct epoch_ids *ids, struct group *groups,
                                  u64_vector *heads)
{
    if (block->type != BLOCK_EVENTS || block->rows > MAX_CHUNK_EVENTS)
        return error_new("it does not start with a list of at most %d events", MAX_CHUNK_EVENTS);
    vector_reserve(heads, block->rows * HEAD_COLUMNS);
    if (!block_read_rows(block, heads->items, HEAD_COLUMNS))
        return error_new("its list of events is malformed");
    heads->count = block->rows * HEAD_COLUMNS;
    uint64_t time_ns = chunk->begin_ns;
    for (uint64_t *head = heads->items; head < heads->items + heads->count; head += HEAD_COLUMNS) {
        if (head[HEAD_SCHEMA] >= ids->schemas.count ||
            !id_translate(&ids->threads, &head[HEAD_THREAD]))
            return error_new("it needs definitions that were lost");
        if (head[HEAD_TIME] < time_ns || head[HEAD_TIME] > chunk->end_ns)
            return error_new("its events are out of order");
        time_ns = head[HEAD_TIME];
        groups[head[HEAD_SCHEMA]].rows++;
    }
    return NULL;
}

static struct error *decode_groups(struct cursor *in, const struct epoch_ids *ids,
                                   event_kinds wanted, struct group *groups, u64_vector *values)
{
    size_t total = 0;
    for (size_t id = 0; id < ids->schemas.count; id++) {
        const struct stored_schema *stored = &ids->schemas.items[id];
        groups[id].wanted = wanted & BIT(stored->schema->kind);
        groups[id].filled = !stored->column_count || !groups[id].rows || !groups[id].wanted;
        groups[id].first_value = total;
        if (groups[id].wanted)
            total += groups[id].rows * stored->schema->field_count;
    }
    if (total > MAX_CHUNK_VALUES)
        return error_new("it has more than %d values", MAX_CHUNK_VALUES);
    vector_extend(values, total);

    for (struct block block; block_next(in, &block);) {
        if (block.type != BLOCK_FIELDS || block.key >= ids->schemas.count ||
            groups[block.key].filled)
            continue;
        struct group *group = &groups[block.key];
        group->filled = block.rows == group->rows &&
                        decode_fields(&block, ids, values->items + group->first_value);
    }
    for (size_t id = 0; id < ids->schemas.count; id++) {
        if (!groups[id].filled)
            return error_new("its fields are malformed or need definitions that were lost");
    }
    return NULL;
}

struct error *events_decode(struct cursor in, const struct chunk *chunk,
                            const struct epoch_ids *ids, event_kinds wanted,
                            struct decoded_events *decoded)
{
    decoded->events.count = decoded->heads.count = decoded->values.count = 0;
    struct block block;
    if (!block_next(&in, &block))
        return cursor_check(&in, "the list of events");
    SCOPED(memory) struct group *groups = NEW_ARRAY(struct group, ids->schemas.count);
    TRY(decode_heads(&block, chunk, ids, groups, &decoded->heads));
    TRY(decode_groups(&in, ids, wanted, groups, &decoded->values));

    vector_reserve(&decoded->events, block.rows);
    for (size_t row = 0; row < block.rows; row++) {
        const uint64_t *head = decoded->heads.items + row * HEAD_COLUMNS;
        struct group *group = &groups[head[HEAD_SCHEMA]];
        if (!group->wanted)
            continue;
        const struct schema *schema = ids->schemas.items[head[HEAD_SCHEMA]].schema;
        decoded->events.items[decoded->events.count++] = (struct event){
            .time_ns = head[HEAD_TIME],
            .schema = schema,
            .kind = schema->kind,
            .thread = (thread_id)head[HEAD_THREAD],
            .values = decoded->values.items + group->first_value,
        };
        group->first_value += schema->field_count;
    }
    return NULL;
}

void decoded_events_cleanup(struct decoded_events *decoded)
{
    vector_free(&decoded->events);
    vector_free(&decoded->heads);
    vector_free(&decoded->values);
}
