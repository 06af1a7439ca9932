#include "store/event_reader.h"

enum {
    BATCH_EVENTS = 1024,
    MIN_RUN_EVENTS = 64, // so many from one stream are not copied
};

struct stream_reader {
    uint64_t stream;
    VECTOR(const struct chunk *) chunks; // those to read
    size_t next_chunk;
    uint64_t begin_ns;
    struct decoded_events decoded;
    size_t next_event;
};

struct event_reader {
    struct recording *recording;
    struct event_query query;
    VECTOR(struct stream_reader) streams; // sorted
    struct event batch[BATCH_EVENTS];
};

static struct stream_reader *find_stream(struct event_reader *reader, uint64_t stream)
{
    size_t rank = vector_rank(&reader->streams, stream);
    if (rank && reader->streams.items[rank - 1].stream == stream)
        return &reader->streams.items[rank - 1];
    if (reader->streams.count == MAX_STREAMS)
        return NULL;
    vector_push(&reader->streams,
                (struct stream_reader){.stream = stream, .begin_ns = reader->query.begin_ns});
    vector_sort(&reader->streams, compare_leading_u64);
    return &reader->streams.items[rank];
}

static void plan_chunk(struct stream_reader *stream, const struct chunk *chunk,
                       const struct event_query *query)
{
    if (query->from_checkpoint && (chunk->flags & CHUNK_CHECKPOINT) &&
        chunk->begin_ns < query->begin_ns) {
        stream->chunks.count = 0;
        stream->begin_ns = chunk->begin_ns;
    }
    if (chunk->end_ns >= stream->begin_ns && chunk->begin_ns <= query->end_ns)
        vector_push(&stream->chunks, chunk);
}

struct error *event_reader_open(struct recording *recording, struct event_query query,
                                struct event_reader **result)
{
    SCOPED(event_reader) struct event_reader *reader = NEW(struct event_reader);
    reader->recording = recording;
    reader->query = query;
    VECTOR_EACH(chunk, recording_chunks(recording)) {
        if (chunk->type != CHUNK_EVENTS)
            continue;
        struct stream_reader *stream = find_stream(reader, chunk->stream);
        if (!stream)
            return error_new("the recording has more than %d streams", MAX_STREAMS);
        plan_chunk(stream, chunk, &query);
    }
    *result = MOVE(reader);
    return NULL;
}

void event_reader_destroy(struct event_reader *reader)
{
    VECTOR_EACH(stream, &reader->streams) {
        vector_free(&stream->chunks);
        decoded_events_cleanup(&stream->decoded);
    }
    vector_free(&reader->streams);
    free(reader);
}

static bool has_event(const struct stream_reader *stream)
{
    return stream->next_event < stream->decoded.events.count;
}

static uint64_t next_time_ns(const struct stream_reader *stream)
{
    return stream->decoded.events.items[stream->next_event].time_ns;
}

static void refill(struct event_reader *reader, struct stream_reader *stream)
{
    while (!has_event(stream) && stream->next_chunk < stream->chunks.count) {
        const struct chunk *chunk = stream->chunks.items[stream->next_chunk++];
        recording_decode(reader->recording, chunk, reader->query.kinds, &stream->decoded);
        stream->decoded.events.count = vector_rank(&stream->decoded.events, reader->query.end_ns);
        stream->next_event =
            stream->begin_ns ? vector_rank(&stream->decoded.events, stream->begin_ns - 1) : 0;
    }
}

static struct stream_reader *earliest_stream(const struct event_reader *reader)
{
    struct stream_reader *earliest = NULL;
    VECTOR_EACH(stream, &reader->streams) {
        if (has_event(stream) && (!earliest || next_time_ns(stream) < next_time_ns(earliest)))
            earliest = stream;
    }
    return earliest;
}

// The stream's events that come before those of every other.
static struct event_batch take_run(const struct event_reader *reader, struct stream_reader *stream)
{
    uint64_t last_ns = UINT64_MAX;
    VECTOR_EACH(other, &reader->streams) {
        if (other != stream && has_event(other))
            last_ns = min_u64(last_ns, next_time_ns(other) - (other < stream));
    }
    const struct event *first = &stream->decoded.events.items[stream->next_event];
    size_t most = min_u64(stream->decoded.events.count - stream->next_event, BATCH_EVENTS);
    return (struct event_batch){first, sorted_rank(first, most, sizeof *first, last_ns)};
}

struct event_batch event_reader_next(struct event_reader *reader)
{
    VECTOR_EACH(stream, &reader->streams)
        refill(reader, stream);
    struct stream_reader *first = earliest_stream(reader);
    struct event_batch run = first ? take_run(reader, first) : (struct event_batch){0};
    if (run.count >= MIN_RUN_EVENTS) {
        first->next_event += run.count;
        return run;
    }
    size_t count = 0;
    for (struct stream_reader *stream;
         count < BATCH_EVENTS && (stream = earliest_stream(reader));) {
        reader->batch[count++] = stream->decoded.events.items[stream->next_event++];
        // Its next chunk would replace the values that this batch points to.
        if (!has_event(stream))
            break;
    }
    return (struct event_batch){reader->batch, count};
}
