#include "store/slow_keeper.h"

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
     BIT(EVENT_PROCESS_FORK) | BIT(EVENT_PROCESS_EXEC) | BIT(EVENT_PROCESS_EXIT) |         \
     BIT(EVENT_DESCRIPTOR) | BIT(EVENT_DISK_NAME) HEAP_EVENTS(KIND_BIT))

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

struct slow_keeper {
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

struct slow_keeper *slow_keeper_create(struct output *output, uint64_t threshold_ns)
{
    struct slow_keeper *keeper = NEW(struct slow_keeper);
    keeper->output = output;
    keeper->threshold_ns = threshold_ns;
    keeper->margin_ns = min_u64(threshold_ns, MAX_MARGIN_NS);
    return keeper;
}

static void held_chunk_cleanup(struct held_chunk *held)
{
    buffer_cleanup(&held->raw);
    vector_free(&held->schemas);
}

void slow_keeper_destroy(struct slow_keeper *keeper)
{
    VECTOR_EACH(held, &keeper->held)
        held_chunk_cleanup(held);
    vector_free(&keeper->held);
    vector_free(&keeper->judges);
    vector_free(&keeper->windows);
    vector_free(&keeper->streams);
    event_encoder_cleanup(&keeper->encoder);
    free(keeper);
}

void slow_keeper_describe(const struct slow_keeper *keeper, struct info *facts)
{
    info_set_number(facts, "keep_slow_ns", keeper->threshold_ns);
    info_format(facts, INFO_NOTE,
                "Only the time around what took longer than %s was kept (--keep-slow), so counts, "
                "totals and percentiles are not those of the whole run.",
                duration_text(keeper->threshold_ns).text);
}

size_t slow_keeper_add_judge(struct slow_keeper *keeper)
{
    vector_push(&keeper->judges, 0);
    return keeper->judges.count - 1;
}

static void add_window(struct slow_keeper *keeper, struct window added)
{
    vector_reserve(&keeper->windows, 1);
    struct window *windows = keeper->windows.items;
    size_t after = vector_rank(&keeper->windows, added.end_ns);
    size_t first = after;
    for (; first && windows[first - 1].end_ns >= added.begin_ns; first--) {
        added.begin_ns = min_u64(added.begin_ns, windows[first - 1].begin_ns);
        added.end_ns = max_u64(added.end_ns, windows[first - 1].end_ns);
    }
    size_t later = keeper->windows.count - after;
    memmove(windows + first + 1, windows + after, later * sizeof *windows);
    windows[first] = added;
    keeper->windows.count = first + 1 + later;
}

void slow_keeper_span(struct slow_keeper *keeper, uint64_t begin_ns, uint64_t end_ns)
{
    keeper->span_count++;
    if (LIKELY(excess_u64(end_ns, begin_ns) <= keeper->threshold_ns))
        return;
    keeper->slow_count++;
    if (begin_ns <= keeper->decided_ns) {
        keeper->beheaded_count++;
        keeper->longest_beheaded_ns = max_u64(keeper->longest_beheaded_ns, end_ns - begin_ns);
    }
    uint64_t from_ns = max_u64(excess_u64(begin_ns, keeper->margin_ns), keeper->decided_ns);
    add_window(keeper, (struct window){from_ns, max_u64(from_ns, end_ns + keeper->margin_ns)});
}

// The last window that begins before `end_ns`, if it reaches `begin_ns`.
static const struct window *window_over(const struct slow_keeper *keeper, uint64_t begin_ns,
                                        uint64_t end_ns)
{
    size_t rank = end_ns ? vector_rank(&keeper->windows, end_ns - 1) : 0;
    const struct window *window = rank ? &keeper->windows.items[rank - 1] : NULL;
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

static void pass_on(struct slow_keeper *keeper, uint64_t schema_id, struct event event)
{
    event_encoder_add(&keeper->encoder, schema_id, &event);
    keeper->passed_events++;
}

static void write_kept(struct slow_keeper *keeper, struct held_chunk *held, uint64_t end_ns)
{
    struct kept_stream *stream = &keeper->streams.items[held->chunk.stream];
    struct chunk chunk = held->chunk;
    chunk.begin_ns = stream->written_ns;
    chunk.end_ns = stream->written_ns = end_ns;
    chunk.schemas = keeper->encoder.schemas;
    struct buffer raw = {0};
    event_encoder_take(&keeper->encoder, &held->schemas, &raw);
    output_append(keeper->output, chunk, &raw);
    held->chunk.flags = 0;
}

static void end_skipping(struct slow_keeper *keeper, const struct held_chunk *held,
                         uint64_t time_ns)
{
    struct kept_stream *stream = &keeper->streams.items[held->chunk.stream];
    struct loss_event loss = {excess_u64(time_ns, stream->kept_ns), 0, held->skipped};
    pass_on(keeper, held->loss_schema,
            (struct event){.time_ns = time_ns, .schema = &loss_schema, .loss = &loss});
    stream->skipping = false;
    stream->kept_ns = time_ns;
}

// Goes through the windows that begin from `from_ns` up to just before `time_ns`. A stream says
// that it skipped as the next window begins, so that this comes before any stream's events in it.
static void reach(struct slow_keeper *keeper, const struct held_chunk *held, uint64_t from_ns,
                  uint64_t time_ns)
{
    if (!keeper->streams.items[held->chunk.stream].skipping)
        return;
    size_t next = from_ns ? vector_rank(&keeper->windows, from_ns - 1) : 0;
    if (next < keeper->windows.count && keeper->windows.items[next].begin_ns < time_ns)
        end_skipping(keeper, held, keeper->windows.items[next].begin_ns);
}

static void sift(struct slow_keeper *keeper, struct held_chunk *held, const struct head *head,
                 struct rows *rows)
{
    struct kept_stream *stream = &keeper->streams.items[held->chunk.stream];
    const struct schema *schema = held->schemas.items[head->schema];
    const uint64_t *values = schema->field_count ? rows->values.items + rows->next : NULL;
    rows->next += schema->field_count;
    uint64_t span_ns = values && rows->span_field >= 0 ? values[rows->span_field] : 0;
    // CPU time is counted over stretches far longer than a window, and would look unsampled.
    if (schema->kind == EVENT_CPU_TIME)
        return;
    const struct window *window =
        window_over(keeper, excess_u64(head->time_ns, span_ns), head->time_ns);
    if (!window && !rows->whole) {
        stream->skipping = true;
        return;
    }
    // What the thread had open may have ended among what was left out.
    if (stream->skipping && (schema->kind == EVENT_THREAD_END || schema->kind == EVENT_EXEC))
        end_skipping(keeper, held, head->time_ns);
    if (window && !stream->skipping)
        stream->kept_ns = window->end_ns;
    pass_on(keeper, head->schema,
            (struct event){.time_ns = head->time_ns,
                           .schema = schema,
                           .thread = (thread_id)head->thread,
                           .values = values});
}

static void sift_chunk(struct slow_keeper *keeper, struct held_chunk *held)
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
        reach(keeper, held, reached_ns, head->time_ns);
        reached_ns = head->time_ns;
        sift(keeper, held, head, &rows[head->schema]);
        if (event_encoder_count(&keeper->encoder) >= MAX_CHUNK_EVENTS / 2)
            write_kept(keeper, held, reached_ns);
    }
    reach(keeper, held, reached_ns, held->chunk.end_ns);
    for (size_t id = 0; id < held->schemas.count; id++)
        vector_free(&rows[id].values);
}

// Whether it can be dropped without being looked into.
static bool holds_nothing(const struct slow_keeper *keeper, const struct held_chunk *held)
{
    for (size_t id = 0; id < held->schemas.count; id++) {
        const struct schema *schema = held->schemas.items[id];
        if ((held->chunk.schemas & schema_bit(id)) &&
            (is_kept_whole(schema) || schema_find_field(schema, "span_ns") >= 0))
            return false;
    }
    return !window_over(keeper, held->chunk.begin_ns, held->chunk.end_ns);
}

static void decide(struct slow_keeper *keeper, struct held_chunk *held, bool is_last)
{
    const struct chunk *chunk = &held->chunk;
    struct kept_stream *stream = &keeper->streams.items[chunk->stream];
    if (holds_nothing(keeper, held))
        stream->skipping |= held->raw.count != 0;
    else
        sift_chunk(keeper, held);
    if (is_last && stream->skipping)
        end_skipping(keeper, held, chunk->end_ns);
    if (is_last || chunk->flags || event_encoder_count(&keeper->encoder) ||
        chunk->end_ns - stream->written_ns >= WATERMARK_INTERVAL_NS)
        write_kept(keeper, held, chunk->end_ns);
    keeper->decided_ns = max_u64(keeper->decided_ns, chunk->end_ns);
    keeper->held_bytes -= held->raw.capacity;
    held_chunk_cleanup(held);
}

static void forget_windows(struct slow_keeper *keeper)
{
    uint64_t oldest_ns = keeper->decided_ns;
    VECTOR_EACH(held, &keeper->held)
        oldest_ns = min_u64(oldest_ns, held->chunk.begin_ns);
    size_t old =
        excess_u64(vector_rank(&keeper->windows, excess_u64(oldest_ns, WINDOW_MEMORY_NS)), 1);
    if (!old)
        return;
    keeper->windows.count -= old;
    memmove(keeper->windows.items, keeper->windows.items + old,
            keeper->windows.count * sizeof(struct window));
}

// Decides on the chunks that no span to come can reach, and on the oldest where a bound is passed.
static void release(struct slow_keeper *keeper, uint64_t newest_ns)
{
    uint64_t told_ns = UINT64_MAX;
    VECTOR_EACH(judge, &keeper->judges)
        told_ns = min_u64(told_ns, *judge);
    uint64_t limit_ns =
        max_u64(excess_u64(told_ns, keeper->margin_ns), excess_u64(newest_ns, SLOW_HOLD_NS));
    size_t count = 0;
    VECTOR_EACH(held, &keeper->held) {
        if (held->chunk.end_ns <= limit_ns || keeper->held_bytes > SLOW_HOLD_BYTES)
            decide(keeper, held, false);
        else
            keeper->held.items[count++] = *held;
    }
    keeper->held.count = count;
    forget_windows(keeper);
}

void slow_keeper_progress(struct slow_keeper *keeper, size_t judge, uint64_t time_ns)
{
    keeper->judges.items[judge] = time_ns;
}

void slow_keeper_add(struct slow_keeper *keeper, struct chunk chunk, struct buffer *raw,
                     struct chunk_terms terms)
{
    // First, so that there is always a last chunk to end with.
    release(keeper, chunk.end_ns);
    vector_extend(&keeper->streams, chunk.stream + 1);
    struct kept_stream *stream = &keeper->streams.items[chunk.stream];
    if (!stream->started)
        *stream = (struct kept_stream){true, false, chunk.begin_ns, chunk.begin_ns};
    struct held_chunk held = {chunk, *raw, .loss_schema = terms.loss_schema,
                              .skipped = terms.skipped};
    *raw = (struct buffer){0};
    held.raw.items = memory_resize(held.raw.items, held.raw.count + 1, 1);
    held.raw.capacity = held.raw.count + 1;
    VECTOR_EACH(schema, terms.schemas)
        vector_push(&held.schemas, *schema);
    keeper->held_bytes += held.raw.capacity;
    vector_push(&keeper->held, held);
}

uint64_t slow_keeper_take_count(struct slow_keeper *keeper)
{
    uint64_t count = keeper->passed_events;
    keeper->passed_events = 0;
    return count;
}

void slow_keeper_finish(struct slow_keeper *keeper, struct info *facts)
{
    SCOPED(memory) size_t *lasts = NEW_ARRAY(size_t, keeper->streams.count + 1);
    for (size_t i = 0; i < keeper->held.count; i++)
        lasts[keeper->held.items[i].chunk.stream] = i;
    for (size_t i = 0; i < keeper->held.count; i++)
        decide(keeper, &keeper->held.items[i], lasts[keeper->held.items[i].chunk.stream] == i);
    keeper->held.count = 0;

    info_set_number(facts, "keep_slow.spans", keeper->span_count);
    info_set_number(facts, "keep_slow.slow_spans", keeper->slow_count);
    info_format(facts, INFO_NOTE, "%s of %s transactions, scopes and calls were that slow.",
                count_text(keeper->slow_count).text, count_text(keeper->span_count).text);
    if (keeper->beheaded_count)
        info_format(
            facts, INFO_NOTE,
            "%s of them, the longest taking %s, began before what could be held (%s or %s), "
            "so only their ends are here.",
            count_text(keeper->beheaded_count).text,
            duration_text(keeper->longest_beheaded_ns).text, size_text(SLOW_HOLD_BYTES).text,
            duration_text(SLOW_HOLD_NS).text);
}
