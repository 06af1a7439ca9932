#include "capture/probes/bare_hits.h"

// As in struct probe_data_event.
enum {
    HIT_NAMES,
    HIT_ROLES,
    HIT_FIELD_COUNT
};

struct hit_batch {
    struct event_columns events;
    struct number_column fields[HIT_FIELD_COUNT];
};

static inline bool is_bare_and_due(uint64_t head, uint64_t stamp, const struct agent_run *run)
{
    return wire_tag(head) == PROBE_TAG_HIT && !wire_payload_words(head) && stamp < run->until_stamp;
}

void bare_hits_take(struct hit_reader *reader, const hit_names *names, struct agent_thread *thread,
                    struct agent_run *run)
{
    // Where the last of them would be is a good guess at whether there are enough.
    const size_t least_words = (size_t)MIN_DENSE_EVENTS * WIRE_RECORD_WORDS;
    size_t words =
        min_u64((size_t)(run->end - run->at), (size_t)MAX_COLUMN_ROWS * WIRE_RECORD_WORDS);
    if (words < least_words || reader->assembler ||
        !is_bare_and_due(run->at[least_words - 2], run->at[least_words - 1], run))
        return;
    struct hit_batch *batch = reader->batch = reader->batch ?: NEW(struct hit_batch);
    uint8_t *steps = batch->events.time_steps.bytes;
    uint8_t *ids = batch->fields[HIT_NAMES].bytes;
    uint8_t *roles = batch->fields[HIT_ROLES].bytes;
    const struct stamp_clock clock = *run->clock;
    uint64_t time_ns = run->time_ns;
    uint64_t last_ns = 0;
    size_t count = 0;
    for (const volatile uint64_t *at = run->at; count < words / WIRE_RECORD_WORDS;
         at += WIRE_RECORD_WORDS) {
        uint64_t head = at[0];
        uint64_t stamp = at[1];
        size_t place = wire_value(head) / PROBE_NAME_ALIGNMENT;
        if (!is_bare_and_due(head, stamp, run) || place >= names->count)
            break;
        const struct hit_name *name = &names->items[place];
        if (name->epoch != reader->epoch || name->role >= PROBE_SCOPE)
            break;
        time_ns = max_u64(time_ns, stamp_clock_ns(&clock, stamp));
        steps = number_write(steps, time_step(last_ns, time_ns));
        ids = number_write(ids, name->id);
        roles[count++] = name->role;
        last_ns = time_ns;
    }
    if (!count)
        return;
    batch->events.count = batch->fields[HIT_ROLES].size = count;
    batch->events.last_ns = run->time_ns = time_ns;
    batch->events.time_steps.size = (size_t)(steps - batch->events.time_steps.bytes);
    batch->fields[HIT_NAMES].size = (size_t)(ids - batch->fields[HIT_NAMES].bytes);
    number_column_add(&batch->events.threads, hub_thread_id(reader->hub, thread), count);
    writer_emit_columns(reader->writer, reader->stream, &probe_schema, &batch->events,
                        batch->fields);
    reader->source->event_count += count;
    run->at += count * WIRE_RECORD_WORDS;
}
