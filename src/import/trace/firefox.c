// The samples of the Firefox Profiler's "processed" format, in the versions where each thread has
// its own tables and strings.
#include <math.h>

#include "base/text.h"
#include "import/json_stream.h"
#include "import/trace/trace.h"

// The columns come first.
enum part {
    SAMPLE_STACK = JSON_DOCUMENT + 1,
    SAMPLE_TIME,
    SAMPLE_STEP,
    SAMPLE_WEIGHT,
    STACK_FRAME,
    STACK_PREFIX,
    FRAME_FUNCTION,
    FRAME_LINE,
    FUNCTION_NAME,
    FUNCTION_FILE,
    FUNCTION_RESOURCE,
    RESOURCE_NAME,
    STRINGS,
    COLUMNS_END,
    PART_TOP,
    PART_THREADS,
    PART_THREAD,
    PART_SAMPLES,
    PART_STACKS,
    PART_FRAMES,
    PART_FUNCTIONS,
    PART_RESOURCES,
    PART_MARKERS,
};

static const struct json_route routes[] = {
    {PART_SAMPLES, "stack", SAMPLE_STACK, true},
    {PART_SAMPLES, "time", SAMPLE_TIME, true},
    {PART_SAMPLES, "timeDeltas", SAMPLE_STEP, true},
    {PART_SAMPLES, "weight", SAMPLE_WEIGHT, true},
    {PART_STACKS, "frame", STACK_FRAME, true},
    {PART_STACKS, "prefix", STACK_PREFIX, true},
    {PART_FRAMES, "func", FRAME_FUNCTION, true},
    {PART_FRAMES, "line", FRAME_LINE, true},
    {PART_FUNCTIONS, "name", FUNCTION_NAME, true},
    {PART_FUNCTIONS, "fileName", FUNCTION_FILE, true},
    {PART_FUNCTIONS, "resource", FUNCTION_RESOURCE, true},
    {PART_RESOURCES, "name", RESOURCE_NAME, true},
    {PART_THREAD, "stringArray", STRINGS, true},
    {PART_THREAD, "samples", PART_SAMPLES},
    {PART_THREAD, "stackTable", PART_STACKS},
    {PART_THREAD, "frameTable", PART_FRAMES},
    {PART_THREAD, "funcTable", PART_FUNCTIONS},
    {PART_THREAD, "resourceTable", PART_RESOURCES},
    {PART_THREAD, "markers", PART_MARKERS},
    {PART_THREADS, NULL, PART_THREAD},
    {PART_TOP, "threads", PART_THREADS, true},
    {JSON_DOCUMENT, NULL, PART_TOP},
    {0},
};

// Of the thread that is being read.
struct parser {
    struct trace *trace;
    VECTOR(double) columns[COLUMNS_END];
    struct trace_sample sample;
    bool in_milliseconds;
};

// -1 where there is no such row, as for null.
static double cell_at(const struct parser *parser, enum part column, double row)
{
    return row >= 0 && row < (double)parser->columns[column].count
               ? parser->columns[column].items[(size_t)row]
               : -1;
}

static uint32_t whole_at(const struct parser *parser, enum part column, double row)
{
    return (uint32_t)fmin(fmax(cell_at(parser, column, row), 0), UINT32_MAX);
}

static uint32_t string_at(const struct parser *parser, enum part column, double row)
{
    return whole_at(parser, STRINGS, cell_at(parser, column, row));
}

static struct error *on_begin(void *context, int part, const char *key)
{
    return NULL;
}

static struct error *on_value(void *context, int part, const char *key, const char *text)
{
    struct parser *parser = context;
    struct string_pool *strings = &parser->trace->strings;
    if (part < COLUMNS_END) {
        double value = part == STRINGS ? string_pool_intern(strings, text) : 0;
        if (part != STRINGS)
            TRY(trace_number(text, &value));
        vector_push(&parser->columns[part], value);
        return trace_check_count(parser->columns[part].count);
    }
    if (part == PART_THREAD && text_equals(key, "name")) {
        parser->sample.comm = string_pool_intern(strings, text);
    } else if (part == PART_THREAD && text_equals(key, "pid")) {
        parser->sample.thread.pid = (uint32_t)strtoul(text, NULL, 10);
    } else if (part == PART_THREAD && text_equals(key, "tid")) {
        parser->sample.thread.tid = (uint32_t)strtoul(text, NULL, 10);
    } else if (part == PART_MARKERS && text_equals(key, "length")) {
        parser->trace->other_events += (uint32_t)strtoul(text, NULL, 10);
    } else if (part == PART_SAMPLES && text_equals(key, "weightType")) {
        parser->in_milliseconds = text_equals(text, "tracing-ms");
        parser->sample.event = string_pool_intern(strings, parser->in_milliseconds ? "profile-clock"
                                                           : text_equals(text, "bytes") ? text
                                                                                        : "");
    }
    return NULL;
}

// The key of a stack of this thread, whose first has the key after `base`; 0 for none.
static uint64_t key_at(const struct parser *parser, enum part column, size_t row, size_t base)
{
    double stack = cell_at(parser, column, (double)row);
    if (!(stack >= 0))
        return 0;
    return stack < (double)parser->columns[STACK_FRAME].count ? base + 1 + (uint64_t)stack
                                                              : UINT32_MAX;
}

static struct error *add_samples(struct parser *parser, size_t base)
{
    struct trace_sample sample = parser->sample;
    sample.cpu = UNKNOWN_CPU;
    double time_ms = 0;
    for (size_t i = 0; i < parser->columns[SAMPLE_STACK].count; i++) {
        time_ms = parser->columns[SAMPLE_STEP].count
                      ? time_ms + cell_at(parser, SAMPLE_STEP, (double)i)
                      : cell_at(parser, SAMPLE_TIME, (double)i);
        double weight =
            parser->columns[SAMPLE_WEIGHT].count ? cell_at(parser, SAMPLE_WEIGHT, (double)i) : 1;
        uint64_t time_ns = 0;
        TRY(trace_amount(fmax(time_ms, 0) * 1e6, &time_ns));
        TRY(trace_amount(weight * (parser->in_milliseconds ? 1e6 : 1), &sample.weight));
        sample.time_ns = (int64_t)time_ns;
        sample.count = parser->in_milliseconds ? 1 : sample.weight;
        sample.frame = key_at(parser, SAMPLE_STACK, i, base);
        if (sample.weight)
            vector_push(&parser->trace->samples, sample);
    }
    return trace_check_count(parser->trace->samples.count + parser->trace->frames.count);
}

static struct error *on_end(void *context, int part)
{
    struct parser *parser = context;
    if (part != PART_THREAD)
        return NULL;
    if (parser->columns[SAMPLE_STACK].count && !parser->columns[STRINGS].count)
        return error_new("its threads share their tables, as in newer versions of the format, "
                         "which sonde does not read");
    size_t base = parser->trace->frames.count;
    for (size_t i = 0; i < parser->columns[STACK_FRAME].count; i++) {
        double frame = cell_at(parser, STACK_FRAME, (double)i);
        double function = cell_at(parser, FRAME_FUNCTION, frame);
        vector_push(&parser->trace->frames,
                    (struct trace_frame){
                        .key = base + 1 + i,
                        .parent = key_at(parser, STACK_PREFIX, i, base),
                        .function = string_at(parser, FUNCTION_NAME, function),
                        .module = string_at(parser, RESOURCE_NAME,
                                            cell_at(parser, FUNCTION_RESOURCE, function)),
                        .file = string_at(parser, FUNCTION_FILE, function),
                        .line = whole_at(parser, FRAME_LINE, frame),
                    });
    }
    TRY(add_samples(parser, base));
    for (size_t column = 0; column < COLUMNS_END; column++)
        parser->columns[column].count = 0;
    parser->sample = (struct trace_sample){0};
    parser->in_milliseconds = false;
    return NULL;
}

static void parser_cleanup(struct parser *parser)
{
    for (size_t column = 0; column < COLUMNS_END; column++)
        vector_free(&parser->columns[column]);
}

static struct error *parse(struct trace *trace)
{
    SCOPED(parser) struct parser parser = {.trace = trace};
    return json_stream_read(
        trace->import->input,
        &(struct json_reader){routes, &parser, on_begin, on_value, on_end, "-1"}, NULL);
}

static struct error *firefox_run(struct import *import)
{
    return trace_import(import, parse);
}

static bool firefox_recognise(const struct input_head *head)
{
    return head->text[strspn(head->text, " \t")] == '{' &&
           strstr(head->text, "\"preprocessedProfileVersion\"");
}

const struct importer importer_firefox = {"firefox", "the Firefox Profiler's processed JSON",
                                          firefox_recognise, firefox_run};
