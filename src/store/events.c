#include "store/events.h"

_Static_assert(USUAL_CHUNK_EVENTS <= 1 << 14, "the number of a repeated event takes two bytes");

static void take_order(struct repeats *repeats, size_t listed, struct buffer *out)
{
    if (repeats->count > listed) {
        block_append_head(out, BLOCK_ORDER, 0, repeats->count, 1);
        block_append_varints(out, repeats->order, repeats->count * sizeof *repeats->order, false);
    }
    repeats->first = repeats->next;
    repeats->count = 0;
}

void event_encoder_take(struct event_encoder *encoder, const schema_vector *schemas,
                        struct buffer *out)
{
    size_t listed = encoder->heads.count / HEAD_COLUMNS;
    block_append_rows(out, BLOCK_EVENTS, 0, encoder->heads.items, listed, HEAD_COLUMNS);
    for (size_t id = 0; id < encoder->values.count; id++) {
        u64_vector *values = &encoder->values.items[id];
        if (!values->count)
            continue;
        size_t columns = schemas->items[id]->field_count;
        block_append_rows(out, BLOCK_FIELDS, id, values->items, values->count / columns, columns);
        values->count = 0;
    }
    if (encoder->repeats)
        take_order(encoder->repeats, listed, out);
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
    const struct schema *schema;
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

// An event's place first holds its row of the list, which spares the cache another array.
union decoded_head {
    struct event event;
    struct {
        uint64_t time_ns;
        uint64_t schema;
        uint64_t thread;
    };
};

static struct error *decode_heads(struct block *block, const struct chunk *chunk,
                                  const struct epoch_ids *ids, struct group *groups,
                                  struct decoded_events *decoded)
{
    if (block->type != BLOCK_EVENTS || block->rows > MAX_CHUNK_EVENTS)
        return error_new("it does not start with a list of at most %d events", MAX_CHUNK_EVENTS);
    vector_reserve(&decoded->events, block->rows);
    union decoded_head *heads = (union decoded_head *)decoded->events.items;
    size_t stride = sizeof *heads / sizeof(uint64_t);
    if (!block_read_numbers(block, &heads->schema, stride) ||
        !block_read_numbers(block, &heads->time_ns, stride) ||
        !block_read_numbers(block, &heads->thread, stride))
        return error_new("its list of events is malformed");
    uint64_t time_ns = chunk->begin_ns;
    for (union decoded_head *head = heads; head < heads + block->rows; head++) {
        if (head->schema >= ids->schemas.count || !id_translate(&ids->threads, &head->thread))
            return error_new("it needs definitions that were lost");
        if (head->time_ns < time_ns)
            return error_new("its events are out of order");
        time_ns = head->time_ns;
        groups[head->schema].rows++;
    }
    return block->rows && time_ns > chunk->end_ns ? error_new("its events are out of order") : NULL;
}

static struct error *decode_groups(struct cursor *in, const struct epoch_ids *ids,
                                   event_kinds wanted, struct group *groups, u64_vector *values,
                                   struct block *order)
{
    size_t total = 0;
    bool has_holes = false; // fields that no column fills, which must read as 0
    for (size_t id = 0; id < ids->schemas.count; id++) {
        const struct stored_schema *stored = &ids->schemas.items[id];
        groups[id].schema = stored->schema;
        groups[id].wanted = wanted & BIT(stored->schema->kind);
        groups[id].filled = !stored->column_count || !groups[id].rows || !groups[id].wanted;
        groups[id].first_value = total;
        has_holes |= groups[id].rows && stored->column_count != stored->schema->field_count;
        for (size_t column = 0; groups[id].rows && column < stored->column_count; column++)
            has_holes |= stored->slots[column] != (int)column;
        if (groups[id].wanted)
            total += groups[id].rows * stored->schema->field_count;
    }
    if (total > MAX_CHUNK_VALUES)
        return error_new("it has more than %d values", MAX_CHUNK_VALUES);
    vector_reserve(values, total);
    values->count = has_holes ? 0 : total;
    vector_extend(values, total);

    for (struct block block; block_next(in, &block);) {
        if (block.type == BLOCK_ORDER)
            *order = block;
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

// Replaces the listed events with those that the order makes of them.
static struct error *decode_order(struct block *order, event_kinds wanted,
                                  struct decoded_events *decoded)
{
    struct cursor in;
    if (order->rows > MAX_CHUNK_EVENTS || !block_read_varints(order, &in))
        return error_new("its order is malformed");
    size_t listed_count = decoded->events.count;
    vector_reserve(&decoded->events, order->rows);
    decoded->events.count = 0;
    struct event *next = decoded->events.items;
    const struct event *listed = memmove(next + order->rows, next, listed_count * sizeof *next);
    size_t taken = 0;
    uint64_t time_ns = 0;
    for (size_t rows = order->rows; rows; rows--) {
        uint64_t number;
        if (LIKELY(in.end - in.at >= 2 && in.at[0] >= 0x80 && in.at[1] < 0x80)) {
            number = (in.at[0] & 0x7fU) | (unsigned)in.at[1] << 7;
            in.at += 2;
        } else {
            number = cursor_varint(&in);
        }
        if (UNLIKELY(number - 1 >= taken)) {
            if (number || taken == listed_count)
                return error_new("its order names an event that it lacks");
            time_ns = listed[taken].time_ns;
            number = ++taken;
        }
        *next = listed[number - 1];
        next->time_ns = time_ns;
        next += wanted >> listed[number - 1].kind & 1;
    }
    if (in.overrun || cursor_left(&in) || taken < listed_count)
        return error_new("its order is malformed");
    decoded->events.count = (size_t)(next - decoded->events.items);
    return NULL;
}

struct error *events_decode(struct cursor in, const struct chunk *chunk,
                            const struct epoch_ids *ids, event_kinds wanted,
                            struct decoded_events *decoded)
{
    decoded->events.count = decoded->values.count = 0;
    struct block block;
    if (!block_next(&in, &block))
        return cursor_check(&in, "the list of events");
    SCOPED(memory) struct group *groups = NEW_ARRAY(struct group, ids->schemas.count);
    TRY(decode_heads(&block, chunk, ids, groups, decoded));
    struct block order = {0};
    TRY(decode_groups(&in, ids, wanted, groups, &decoded->values, &order));

    union decoded_head *heads = (union decoded_head *)decoded->events.items;
    size_t count = 0;
    for (size_t row = 0; row < block.rows; row++) {
        struct group *group = &groups[heads[row].schema];
        const struct schema *schema = group->schema;
        heads[count].event = (struct event){
            .time_ns = heads[row].time_ns,
            .schema = schema,
            .kind = schema->kind,
            .thread = (thread_id)heads[row].thread,
            .values = decoded->values.items + group->first_value,
        };
        count += group->wanted || order.rows;
        group->first_value += group->wanted ? schema->field_count : 0;
    }
    decoded->events.count = count;
    return order.rows ? decode_order(&order, wanted, decoded) : NULL;
}

void decoded_events_cleanup(struct decoded_events *decoded)
{
    vector_free(&decoded->events);
    vector_free(&decoded->values);
}
