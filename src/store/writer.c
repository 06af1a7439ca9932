#include "store/writer.h"

#include <assert.h>

#include "base/map.h"
#include "store/events.h"

// Upper estimates of stored sizes, from recordings of compilers with and without debug files.
enum {
    BYTES_PER_EVENT = 6,
    BYTES_PER_STACK = 3,
    BYTES_PER_FRAME = 20,
    BYTES_PER_STRING = 24
};

struct stream {
    struct event_encoder encoder;
    uint64_t written_ns;   // where its last chunk ended
    uint64_t watermark_ns; // no event before this will come
    bool at_checkpoint;
};

struct writer {
    struct output *output;
    VECTOR(struct stream) streams;

    // These start again with each epoch.
    uint32_t epoch;
    uint64_t epoch_begin_ns;
    uint64_t event_count;
    struct catalog *catalog;
    schema_vector schemas;
    struct map schema_ids; // by address; id + 1
    struct definition_counts written;
};

struct writer *writer_create(struct output *output, uint64_t begin_ns)
{
    struct writer *writer = NEW(struct writer);
    writer->output = output;
    writer->epoch = 1;
    writer->epoch_begin_ns = begin_ns;
    writer->catalog = catalog_create();
    return writer;
}

void writer_destroy(struct writer *writer)
{
    VECTOR_EACH(stream, &writer->streams)
        event_encoder_cleanup(&stream->encoder);
    vector_free(&writer->streams);
    catalog_destroy(writer->catalog);
    vector_free(&writer->schemas);
    map_cleanup(&writer->schema_ids);
    free(writer);
}

struct catalog *writer_catalog(const struct writer *writer)
{
    return writer->catalog;
}

uint32_t writer_epoch(const struct writer *writer)
{
    return writer->epoch;
}

uint64_t writer_epoch_bytes(const struct writer *writer)
{
    const struct catalog *catalog = writer->catalog;
    return writer->event_count * BYTES_PER_EVENT +
           (uint64_t)catalog->stacks.count * BYTES_PER_STACK +
           (uint64_t)catalog->frames.count * BYTES_PER_FRAME +
           (uint64_t)string_pool_count(&catalog->strings) * BYTES_PER_STRING;
}

uint32_t writer_add_stream(struct writer *writer)
{
    vector_push(&writer->streams, (struct stream){.written_ns = writer->epoch_begin_ns,
                                                  .watermark_ns = writer->epoch_begin_ns,
                                                  .at_checkpoint = true});
    return (uint32_t)writer->streams.count - 1;
}

static void write_definitions(struct writer *writer)
{
    for (;;) {
        struct buffer raw = {0};
        definitions_encode(&raw, &writer->written, writer->catalog, &writer->schemas);
        if (!raw.count)
            return;
        struct chunk chunk = {.type = CHUNK_DEFINITIONS, .epoch = writer->epoch};
        chunk.begin_ns = chunk.end_ns = writer->epoch_begin_ns;
        output_append(writer->output, chunk, &raw);
    }
}

static void write_events(struct writer *writer, uint32_t id)
{
    struct stream *stream = &writer->streams.items[id];
    if (!event_encoder_count(&stream->encoder) && stream->watermark_ns == stream->written_ns)
        return;
    struct chunk chunk = {
        .type = CHUNK_EVENTS,
        .flags = stream->at_checkpoint ? CHUNK_CHECKPOINT : 0,
        .epoch = writer->epoch,
        .stream = id,
        .begin_ns = stream->written_ns,
        .end_ns = stream->watermark_ns,
        .schemas = stream->encoder.schemas,
    };
    struct buffer raw = {0};
    event_encoder_take(&stream->encoder, &writer->schemas, &raw);
    output_append(writer->output, chunk, &raw);
    stream->written_ns = stream->watermark_ns;
    stream->at_checkpoint = false;
}

static size_t schema_id(struct writer *writer, const struct schema *schema)
{
    union map_value *known = map_put(&writer->schema_ids, (uintptr_t)schema);
    if (!known->number) {
        assert(writer->schemas.count < MAX_SCHEMAS && schema->field_count <= MAX_EVENT_FIELDS);
        vector_push(&writer->schemas, schema);
        known->number = writer->schemas.count;
    }
    return known->number - 1;
}

void writer_emit(struct writer *writer, uint32_t stream, const struct schema *schema,
                 uint64_t time_ns, thread_id thread, const void *values)
{
    writer_advance(writer, stream, time_ns);
    struct stream *state = &writer->streams.items[stream];
    struct event event = {
        .time_ns = state->watermark_ns,
        .schema = schema,
        .thread = thread,
        .values = values,
    };
    event_encoder_add(&state->encoder, schema_id(writer, schema), &event);
    writer->event_count++;
    if (event_encoder_is_full(&state->encoder)) {
        write_definitions(writer);
        write_events(writer, stream);
    }
}

void writer_advance(struct writer *writer, uint32_t stream, uint64_t time_ns)
{
    struct stream *state = &writer->streams.items[stream];
    state->watermark_ns = max_u64(state->watermark_ns, time_ns);
}

void writer_flush(struct writer *writer)
{
    write_definitions(writer);
    for (uint32_t id = 0; id < writer->streams.count; id++)
        write_events(writer, id);
}

void writer_start_epoch(struct writer *writer)
{
    writer_flush(writer);
    uint64_t earliest_ns = writer->streams.count ? UINT64_MAX : writer->epoch_begin_ns;
    VECTOR_EACH(stream, &writer->streams) {
        earliest_ns = min_u64(earliest_ns, stream->watermark_ns);
        stream->at_checkpoint = true;
    }
    writer->epoch++;
    writer->epoch_begin_ns = earliest_ns;
    writer->event_count = 0;
    catalog_destroy(writer->catalog);
    writer->catalog = catalog_create();
    writer->schemas.count = 0;
    map_cleanup(&writer->schema_ids);
    writer->written = (struct definition_counts){0};
}
