#include "store/slow_filter.h"

#include <assert.h>

#include "base/clock.h"
#include "base/units.h"
#include "store/block.h"
#include "store/events.h"

#define MAX_MARGIN_NS SECONDS(1)
// A stream with nothing to keep still says how far it has got, this often.
#define WATERMARK_INTERVAL_NS SECONDS(1)
// Windows outlast the events that have been decided, for streams that lag and spans that end later.
#define WINDOW_MEMORY_NS SECONDS(5)

#define KIND_BIT(kind, name) | BIT(kind)
#define WHOLE_KINDS                                                                        \
    (BIT(EVENT_LOSS) | BIT(EVENT_THREAD_START) | BIT(EVENT_THREAD_END) | BIT(EVENT_EXEC) | \
     BIT(EVENT_MAPPING) | BIT(EVENT_THREAD_STATUS) | BIT(EVENT_WAITS_FOR) |                \
     BIT(EVENT_TASK_STATUS) | BIT(EVENT_PROCESS_FORK) | BIT(EVENT_PROCESS_EXEC) |          \
     BIT(EVENT_PROCESS_EXIT) | BIT(EVENT_DESCRIPTOR) | BIT(EVENT_DISK_NAME) HEAP_EVENTS(KIND_BIT))

// Time to keep: after `begin_ns`, up to and with `end_ns`.
struct window {
    uint64_t begin_ns;
    uint64_t end_ns;
};

struct held_chunk {
    struct chunk chunk;
    struct buffer raw;
    schema_vector schemas;
    uint64_t loss_schema;
    string_id skipped;
};

struct kept_stream {
    bool started;
    bool skipping;
    uint64_t written_ns; // where its last chunk ended
    uint64_t kept_ns;    // where what it last kept ended
};

struct slow_filter {
    struct output *output;
    uint64_t threshold_ns;
    uint64_t margin_ns;
    u64_vector judges;             // how far each has got
    VECTOR(struct window) windows; // in order, and apart
    VECTOR(struct held_chunk) held;
    size_t held_bytes;
    VECTOR(struct kept_stream) streams;
    struct event_encoder encoder;
    uint64_t passed_events;
    uint64_t decided_ns; // some events up to here are gone

    uint64_t span_count;
    uint64_t slow_count;
    uint64_t beheaded_count;
    uint64_t longest_beheaded_ns;
};

struct slow_filter *slow_filter_create(struct output *output, uint64_t threshold_ns)
{
    struct slow_filter *filter = NEW(struct slow_filter);
    filter->output = output;
    filter->threshold_ns = threshold_ns;
    filter->margin_ns = min_u64(threshold_ns, MAX_MARGIN_NS);
    return filter;
}

static void held_chunk_cleanup(struct held_chunk *held)
{
    buffer_cleanup(&held->raw);
    vector_free(&held->schemas);
}

void slow_filter_destroy(struct slow_filter *filter)
{
    VECTOR_EACH(held, &filter->held)
        held_chunk_cleanup(held);
    vector_free(&filter->held);
    vector_free(&filter->judges);
    vector_free(&filter->windows);
    vector_free(&filter->streams);
    event_encoder_cleanup(&filter->encoder);
    free(filter);
}

void slow_filter_describe(const struct slow_filter *filter, struct info *facts)
{
    info_set_number(facts, "keep_slow_ns", filter->threshold_ns);
    info_format(facts, INFO_NOTE,
                "Only the time around what took longer than %s was kept (--keep-slow), so counts, "
                "totals and percentiles are not those of the whole run.",
                duration_text(filter->threshold_ns).text);
}

size_t slow_filter_add_judge(struct slow_filter *filter)
{
    vector_push(&filter->judges, 0);
    return filter->judges.count - 1;
}

static void add_window(struct slow_filter *filter, struct window added)
{
    vector_reserve(&filter->windows, 1);
    struct window *windows = filter->windows.items;
    size_t after = vector_rank(&filter->windows, added.end_ns);
    size_t first = after;
    for (; first && windows[first - 1].end_ns >= added.begin_ns; first--) {
        added.begin_ns = min_u64(added.begin_ns, windows[first - 1].begin_ns);
        added.end_ns = max_u64(added.end_ns, windows[first - 1].end_ns);
    }
    size_t later = filter->windows.count - after;
    memmove(windows + first + 1, windows + after, later * sizeof *windows);
    windows[first] = added;
    filter->windows.count = first + 1 + later;
}

void slow_filter_span(struct slow_filter *filter, uint64_t begin_ns, uint64_t end_ns)
{
    filter->span_count++;
    if (LIKELY(excess_u64(end_ns, begin_ns) <= filter->threshold_ns))
        return;
    filter->slow_count++;
    if (begin_ns <= filter->decided_ns) {
        filter->beheaded_count++;
        filter->longest_beheaded_ns = max_u64(filter->longest_beheaded_ns, end_ns - begin_ns);
    }
    uint64_t from_ns = max_u64(excess_u64(begin_ns, filter->margin_ns), filter->decided_ns);
    add_window(filter, (struct window){from_ns, max_u64(from_ns, end_ns + filter->margin_ns)});
}

// The last window that begins before `end_ns`, if it reaches `begin_ns`.
static const struct window *window_over(const struct slow_filter *filter, uint64_t begin_ns,
                                        uint64_t end_ns)
{
    size_t rank = end_ns ? vector_rank(&filter->windows, end_ns - 1) : 0;
    const struct window *window = rank ? &filter->windows.items[rank - 1] : NULL;
    return window && window->end_ns >= begin_ns ? window : NULL;
}

// A kind with an `existing` field is state that checkpoints restate.
static bool is_kept_whole(const struct schema *schema)
{
    return (BIT(schema->kind) & WHOLE_KINDS) || schema_find_field(schema, "existing") >= 0;
}

// One schema's events in a chunk.
struct rows {
    u64_vector values;
    size_t next;
    int span_field;
    bool whole;
};

struct head {
    uint64_t schema;
    uint64_t time_ns;
    uint64_t thread;
};

static void read_rows(struct block *block, u64_vector *values, size_t columns)
{
    vector_reserve(values, block->rows * columns);
    bool read = block_read_rows(block, values->items, columns);
    assert(read);
    values->count = block->rows * columns;
}

static void pass_on(struct slow_filter *filter, uint64_t schema_id, struct event event)
{
    event_encoder_add(&filter->encoder, schema_id, &event);
    filter->passed_events++;
}

static void write_kept(struct slow_filter *filter, struct held_chunk *held, uint64_t end_ns)
{
    struct kept_stream *stream = &filter->streams.items[held->chunk.stream];
    struct chunk chunk = held->chunk;
    chunk.begin_ns = stream->written_ns;
    chunk.end_ns = stream->written_ns = end_ns;
    chunk.schemas = filter->encoder.schemas;
    struct buffer raw = {0};
    event_encoder_take(&filter->encoder, &held->schemas, &raw);
    output_append(filter->output, chunk, &raw);
    held->chunk.flags = 0;
}

static void end_skipping(struct slow_filter *filter, const struct held_chunk *held,
                         uint64_t time_ns)
{
    struct kept_stream *stream = &filter->streams.items[held->chunk.stream];
    struct loss_event loss = {excess_u64(time_ns, stream->kept_ns), 0, held->skipped};
    pass_on(filter, held->loss_schema,
            (struct event){.time_ns = time_ns, .schema = &loss_schema, .loss = &loss});
    stream->skipping = false;
    stream->kept_ns = time_ns;
}

// Goes through the windows that begin from `from_ns` up to just before `time_ns`. A stream says
// that it skipped as the next window begins, so that this comes before any stream's events in it.
static void reach(struct slow_filter *filter, const struct held_chunk *held, uint64_t from_ns,
                  uint64_t time_ns)
{
    if (!filter->streams.items[held->chunk.stream].skipping)
        return;
    size_t next = from_ns ? vector_rank(&filter->windows, from_ns - 1) : 0;
    if (next < filter->windows.count && filter->windows.items[next].begin_ns < time_ns)
        end_skipping(filter, held, filter->windows.items[next].begin_ns);
}

static void sift(struct slow_filter *filter, struct held_chunk *held, const struct head *head,
                 struct rows *rows)
{
    struct kept_stream *stream = &filter->streams.items[held->chunk.stream];
    const struct schema *schema = held->schemas.items[head->schema];
    const uint64_t *values = schema->field_count ? rows->values.items + rows->next : NULL;
    rows->next += schema->field_count;
    uint64_t span_ns = values && rows->span_field >= 0 ? values[rows->span_field] : 0;
    // CPU time is counted over stretches far longer than a window, and would look unsampled.
    if (schema->kind == EVENT_CPU_TIME)
        return;
    const struct window *window =
        window_over(filter, excess_u64(head->time_ns, span_ns), head->time_ns);
    if (!window && !rows->whole) {
        stream->skipping = true;
        return;
    }
    // What the thread had open may have ended among what was left out.
    if (stream->skipping && (schema->kind == EVENT_THREAD_END || schema->kind == EVENT_EXEC))
        end_skipping(filter, held, head->time_ns);
    if (window && !stream->skipping)
        stream->kept_ns = window->end_ns;
    pass_on(filter, head->schema,
            (struct event){.time_ns = head->time_ns,
                           .schema = schema,
                           .thread = (thread_id)head->thread,
                           .values = values});
}

static void sift_chunk(struct slow_filter *filter, struct held_chunk *held)
{
    SCOPED(vector) u64_vector heads = {0};
    SCOPED(memory) struct rows *rows = NEW_ARRAY(struct rows, held->schemas.count);
    for (size_t id = 0; id < held->schemas.count; id++) {
        rows[id].whole = is_kept_whole(held->schemas.items[id]);
        rows[id].span_field = schema_find_field(held->schemas.items[id], "span_ns");
    }
    struct cursor in = cursor_over(held->raw.items, held->raw.count);
    for (struct block block; block_next(&in, &block);) {
        if (block.type == BLOCK_EVENTS)
            read_rows(&block, &heads, 3);
        else
            read_rows(&block, &rows[block.key].values, held->schemas.items[block.key]->field_count);
    }
    uint64_t reached_ns = held->chunk.begin_ns;
    for (size_t i = 0; i < heads.count; i += 3) {
        const struct head *head = (const struct head *)&heads.items[i];
        reach(filter, held, reached_ns, head->time_ns);
        reached_ns = head->time_ns;
        sift(filter, held, head, &rows[head->schema]);
        if (event_encoder_count(&filter->encoder) >= MAX_CHUNK_EVENTS / 2)
            write_kept(filter, held, reached_ns);
    }
    reach(filter, held, reached_ns, held->chunk.end_ns);
    for (size_t id = 0; id < held->schemas.count; id++)
        vector_free(&rows[id].values);
}

// Whether it can be dropped without being looked into.
static bool holds_nothing(const struct slow_filter *filter, const struct held_chunk *held)
{
    for (size_t id = 0; id < held->schemas.count; id++) {
        const struct schema *schema = held->schemas.items[id];
        if ((held->chunk.schemas & schema_bit(id)) &&
            (is_kept_whole(schema) || schema_find_field(schema, "span_ns") >= 0))
            return false;
    }
    return !window_over(filter, held->chunk.begin_ns, held->chunk.end_ns);
}

static void decide(struct slow_filter *filter, struct held_chunk *held, bool is_last)
{
    const struct chunk *chunk = &held->chunk;
    struct kept_stream *stream = &filter->streams.items[chunk->stream];
    if (holds_nothing(filter, held))
        stream->skipping |= held->raw.count != 0;
    else
        sift_chunk(filter, held);
    if (is_last && stream->skipping)
        end_skipping(filter, held, chunk->end_ns);
    if (is_last || chunk->flags || event_encoder_count(&filter->encoder) ||
        chunk->end_ns - stream->written_ns >= WATERMARK_INTERVAL_NS)
        write_kept(filter, held, chunk->end_ns);
    filter->decided_ns = max_u64(filter->decided_ns, chunk->end_ns);
    filter->held_bytes -= held->raw.capacity;
    held_chunk_cleanup(held);
}

static void forget_windows(struct slow_filter *filter)
{
    uint64_t oldest_ns = filter->decided_ns;
    VECTOR_EACH(held, &filter->held)
        oldest_ns = min_u64(oldest_ns, held->chunk.begin_ns);
    size_t old =
        excess_u64(vector_rank(&filter->windows, excess_u64(oldest_ns, WINDOW_MEMORY_NS)), 1);
    if (!old)
        return;
    filter->windows.count -= old;
    memmove(filter->windows.items, filter->windows.items + old,
            filter->windows.count * sizeof(struct window));
}

// Decides on the chunks that no span to come can reach, and on the oldest where a bound is passed.
static void release(struct slow_filter *filter, uint64_t newest_ns)
{
    uint64_t told_ns = UINT64_MAX;
    VECTOR_EACH(judge, &filter->judges)
        told_ns = min_u64(told_ns, *judge);
    uint64_t limit_ns =
        max_u64(excess_u64(told_ns, filter->margin_ns), excess_u64(newest_ns, SLOW_HOLD_NS));
    size_t count = 0;
    VECTOR_EACH(held, &filter->held) {
        if (held->chunk.end_ns <= limit_ns || filter->held_bytes > SLOW_HOLD_BYTES)
            decide(filter, held, false);
        else
            filter->held.items[count++] = *held;
    }
    filter->held.count = count;
    forget_windows(filter);
}

void slow_filter_progress(struct slow_filter *filter, size_t judge, uint64_t time_ns)
{
    filter->judges.items[judge] = time_ns;
}

void slow_filter_add(struct slow_filter *filter, struct chunk chunk, struct buffer *raw,
                     struct chunk_terms terms)
{
    // First, so that there is always a last chunk to end with.
    release(filter, chunk.end_ns);
    vector_extend(&filter->streams, chunk.stream + 1);
    struct kept_stream *stream = &filter->streams.items[chunk.stream];
    if (!stream->started)
        *stream = (struct kept_stream){true, false, chunk.begin_ns, chunk.begin_ns};
    struct held_chunk held = {chunk, *raw, .loss_schema = terms.loss_schema,
                              .skipped = terms.skipped};
    *raw = (struct buffer){0};
    held.raw.items = memory_resize(held.raw.items, held.raw.count + 1, 1);
    held.raw.capacity = held.raw.count + 1;
    VECTOR_EACH(schema, terms.schemas)
        vector_push(&held.schemas, *schema);
    filter->held_bytes += held.raw.capacity;
    vector_push(&filter->held, held);
}

uint64_t slow_filter_take_count(struct slow_filter *filter)
{
    uint64_t count = filter->passed_events;
    filter->passed_events = 0;
    return count;
}

void slow_filter_finish(struct slow_filter *filter, struct info *facts)
{
    SCOPED(memory) size_t *lasts = NEW_ARRAY(size_t, filter->streams.count + 1);
    for (size_t i = 0; i < filter->held.count; i++)
        lasts[filter->held.items[i].chunk.stream] = i;
    for (size_t i = 0; i < filter->held.count; i++)
        decide(filter, &filter->held.items[i], lasts[filter->held.items[i].chunk.stream] == i);
    filter->held.count = 0;

    info_set_number(facts, "keep_slow.spans", filter->span_count);
    info_set_number(facts, "keep_slow.slow_spans", filter->slow_count);
    info_format(facts, INFO_NOTE, "%s of %s transactions, scopes and calls were that slow.",
                count_text(filter->slow_count).text, count_text(filter->span_count).text);
    if (filter->beheaded_count)
        info_format(
            facts, INFO_NOTE,
            "%s of them, the longest taking %s, began before what could be held (%s or %s), "
            "so only their ends are here.",
            count_text(filter->beheaded_count).text,
            duration_text(filter->longest_beheaded_ns).text, size_text(SLOW_HOLD_BYTES).text,
            duration_text(SLOW_HOLD_NS).text);
}
