#include "fleet/answer.h"

#include "base/units.h"
#include "clickhouse/rows.h"
#include "import/import.h"
#include "model/sample.h"

struct sum {
    const char *comm;
    const char *event;
    uint64_t stack;
    uint64_t ending;
    uint64_t samples;
    uint64_t weight;
    uint64_t rows;
};

static uint64_t read_hash(struct cursor *in)
{
    return cursor_u64(in) & INT64_MAX;
}

static bool read_sum(struct cursor *in, struct string_pool *strings, struct sum *sum)
{
    if (!cursor_left(in))
        return false;
    sum->comm = row_read_text(in, strings);
    sum->event = row_read_text(in, strings);
    sum->stack = read_hash(in);
    sum->ending = cursor_u8(in);
    sum->samples = cursor_u64(in);
    sum->weight = cursor_u64(in);
    sum->rows = cursor_u64(in);
    return !in->overrun;
}

// Gives the hashes of its frames, leaf first.
static bool read_stack(struct cursor *in, uint64_t *hash, struct cursor *frames)
{
    if (!cursor_left(in))
        return false;
    *hash = read_hash(in);
    *frames = cursor_slice(in, min_u64(cursor_varint(in), UINT32_MAX) * sizeof(uint64_t));
    return !in->overrun;
}

uint64_t answer_list_stacks(const struct answer *answer, struct map *stacks)
{
    SCOPED(string_pool) struct string_pool strings = {0};
    uint64_t rows = 0;
    struct cursor in = cursor_over(answer->sums.items, answer->sums.count);
    for (struct sum sum; read_sum(&in, &strings, &sum); rows += sum.rows)
        map_put(stacks, sum.stack)->number = 1;
    return rows;
}

void answer_list_frames(const struct answer *answer, struct map *frames)
{
    uint64_t hash;
    for (struct cursor in = cursor_over(answer->stacks.items, answer->stacks.count), path;
         read_stack(&in, &hash, &path);) {
        while (cursor_left(&path))
            map_put(frames, read_hash(&path))->number = 1;
    }
}

static size_t read_locations(struct cursor *in, struct string_pool *strings,
                             struct location_text *locations)
{
    uint64_t count = 0;
    for (int column = 0; column < 5; column++) {
        uint64_t length = cursor_varint(in);
        if (length > MAX_FRAME_LOCATIONS || (column && length != count))
            cursor_fail(in);
        count = in->overrun ? 0 : length;
        for (struct location_text *at = locations; at < locations + count; at++) {
            if (column < 3)
                *(column == 0   ? &at->symbol
                  : column == 1 ? &at->unit
                                : &at->file) = row_read_text(in, strings);
            else
                *(column == 3 ? &at->line : &at->flags) = (uint32_t)cursor_u64(in);
        }
    }
    return count;
}

// The store has no columns for what such a frame holds, but its one location has the same.
static void take_source(struct catalog *catalog, const struct location_text *location,
                        struct frame *frame)
{
    frame->offset = location->line;
    frame->file = catalog_intern_string(catalog, location->file);
    size_t length = strlen(location->file);
    if (text_starts_with(location->unit, location->file) && location->unit[length] == ':')
        frame->generation = (uint32_t)strtoul(location->unit + length + 1, NULL, 10);
}

static struct error *add_frames(const struct answer *answer, struct import *import, struct map *ids)
{
    SCOPED(string_pool) struct string_pool strings = {0};
    struct cursor in = cursor_over(answer->frames.items, answer->frames.count);
    while (cursor_left(&in)) {
        uint64_t hash = read_hash(&in);
        uint32_t kind = (uint32_t)min_u64(cursor_u64(&in), UINT32_MAX);
        bool is_source = frame_kind_is_source(kind);
        struct frame frame = {.kind = is_source ? kind : (uint32_t)min_u64(kind, FRAME_SYNTHETIC)};
        const char *module = row_read_text(&in, &strings);
        frame.module = *module ? catalog_intern_module(import->catalog, module, NULL) : 0;
        frame.name = catalog_intern_string(import->catalog, row_read_text(&in, &strings));
        frame.offset = cursor_u64(&in);
        struct location_text locations[MAX_FRAME_LOCATIONS];
        size_t count = read_locations(&in, &strings, locations);
        frame.offset = count ? hash : frame.offset;
        if (count && is_source)
            take_source(import->catalog, locations, &frame);
        frame_id id = catalog_intern_frame(import->catalog, frame);
        map_put(ids, hash)->number = id;
        if (count && !is_source)
            import_name_frame(import, id, locations, count);
    }
    return cursor_check(&in, "the store's frames");
}

static struct error *add_stacks(const struct answer *answer, struct import *import, struct map *ids)
{
    SCOPED(map) struct map frames = {0};
    TRY(add_frames(answer, import, &frames));
    struct cursor in = cursor_over(answer->stacks.items, answer->stacks.count);
    uint64_t hash;
    for (struct cursor path; read_stack(&in, &hash, &path);) {
        stack_id stack = 0;
        for (size_t left = cursor_left(&path); left; left -= sizeof(uint64_t)) {
            struct cursor at = cursor_over(path.at + left - sizeof(uint64_t), sizeof(uint64_t));
            const union map_value *frame = map_find(&frames, read_hash(&at));
            if (!frame)
                return error_new(
                    "the store lacks a frame that a stack refers to; a shard has lost data");
            stack = catalog_intern_stack(import->catalog, stack, (frame_id)frame->number);
        }
        map_put(ids, hash)->number = stack;
    }
    return cursor_check(&in, "the store's stacks");
}

static void describe(const struct answer *answer, struct import *import)
{
    struct info *facts = &import->facts;
    info_set(facts, "sources", "cpu");
    info_set(facts, "title", answer->title);
    info_format(facts, "command", "%s: %s uploads from %s hosts, %s recorded", answer->title,
                count_text(answer->totals.uploads).text, count_text(answer->totals.hosts).text,
                duration_text(answer->totals.recorded_ns).text);
    info_set(facts, "import.no_thread_ids", "1");
    info_set_number(facts, "start_unix_ns", answer->totals.begin_unix_ns);
    info_set_number(facts, "fleet.uploads", answer->totals.uploads);
    info_set_number(facts, "fleet.hosts", answer->totals.hosts);
    if (answer->totals.cut_short)
        import_note(import, "%s of the recordings were cut short or damaged.",
                    count_text(answer->totals.cut_short).text);
    if (answer->may_be_late)
        import_note(import, "A replica that lacks the latest uploads may have answered, since the "
                            "store's user has readonly=1. With readonly=2, sonde rules that out.");
    if (answer->totals.lost)
        import_emit(import, EVENT_LOSS, 0, 0,
                    &(struct loss_event){0, answer->totals.lost,
                                         catalog_intern_string(import->catalog, LOSS_SAMPLES)});
}

// Reports show the first, so that is the clock if there is one.
static void list_events(const struct string_pool *events, struct info *facts)
{
    SCOPED(buffer) struct buffer list = {0};
    for (int clocks = 1; clocks >= 0; clocks--) {
        VECTOR_EACH(event, &events->strings) {
            if (sampled_event_is_clock(*event) == clocks)
                buffer_format(&list, "%s%s", list.count ? "," : "", *event);
        }
    }
    info_set(facts, "import.events", buffer_text(&list));
}

// Carries the answer through import_run().
struct conversion {
    struct import_options options;
    const struct answer *answer;
};

static struct error *convert(struct import *import)
{
    const struct answer *answer = ((const struct conversion *)import->options)->answer;
    import_begin(import, CLOCK_NONE, 0);
    describe(answer, import);
    SCOPED(map) struct map stacks = {0};
    TRY(add_stacks(answer, import, &stacks));
    SCOPED(string_pool) struct string_pool strings = {0};
    SCOPED(string_pool) struct string_pool events = {0};
    struct cursor in = cursor_over(answer->sums.items, answer->sums.count);
    for (struct sum sum; read_sum(&in, &strings, &sum);) {
        const union map_value *stack = map_find(&stacks, sum.stack);
        if (!stack)
            return error_new(
                "the store lacks a stack that a sample refers to; a shard has lost data");
        string_pool_intern(&events, sum.event);
        import_emit(import, EVENT_SAMPLE, 0, import_thread(import, 0, 0, sum.comm),
                    &(struct sample_event){stack->number, sum.ending, UNKNOWN_CPU,
                                           catalog_intern_string(import->catalog, sum.event),
                                           sum.weight, sum.samples ?: SAMPLE_OF_NONE});
    }
    list_events(&events, &import->facts);
    writer_advance(import->writer, import->stream,
                   excess_u64(answer->totals.end_unix_ns, answer->totals.begin_unix_ns));
    return cursor_check(&in, "the store's samples");
}

struct error *answer_write(const struct answer *answer, int fd)
{
    static const struct importer importer = {.format = "fleet", .run = convert};
    SCOPED(input) struct input *nothing = NULL;
    TRY(input_create("/", &nothing));
    struct conversion conversion = {.answer = answer};
    return import_run(&importer, nothing, &conversion.options,
                      &(struct file_settings){"the fleet's recording", .fd = fd});
}

void answer_cleanup(struct answer *answer)
{
    buffer_cleanup(&answer->sums);
    buffer_cleanup(&answer->stacks);
    buffer_cleanup(&answer->frames);
}
