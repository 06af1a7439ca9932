#include <inttypes.h>

#include "analysis/explain/explanation.h"
#include "analysis/explain/words.h"
#include "base/text.h"

// What others did is listed from this share of the whole on.
#define LEAST_MEANWHILE_RATIO 0.02

static const char *name_of_call(const struct explanation *explanation,
                                const struct subject *subject)
{
    struct function_table *functions = explanation->context->functions;
    return function_table_get(functions, function_table_of_frame(functions, subject->frame).ids[0])
        ->name;
}

static uint64_t since_start(const struct explanation *explanation, uint64_t time_ns)
{
    return excess_u64(time_ns, explanation->context->begin_ns);
}

static void introduce(struct buffer *out, const struct explanation *explanation,
                      const struct subject *subject)
{
    const struct catalog *catalog = explanation->context->catalog;
    const struct leg *legs = subject->legs.items;
    struct short_text began = duration_text(since_start(explanation, subject->begin_ns));
    struct short_text took = duration_text(subject->duration_ns);
    if (explanation->subjects.kind == SUBJECT_TRANSACTION) {
        buffer_format(out, "Transaction %" PRIu64 ", from %s to %s, took %s.", subject->id,
                      catalog_string(catalog, legs->from),
                      catalog_string(catalog, legs[subject->legs.count - 1].to), took.text);
        return;
    }
    if (explanation->subjects.kind == SUBJECT_CALL)
        buffer_format(out, "The call of %s on ", name_of_call(explanation, subject));
    else
        buffer_append_text(out, "The time of ");
    thread_tell(out, catalog, evidence_thread(&explanation->evidence, legs->thread));
    buffer_format(out, " that began %s into the recording %s %s.", began.text,
                  explanation->subjects.kind == SUBJECT_CALL ? "took" : "lasts", took.text);
}

static void conclude(struct buffer *out, const struct explanation *explanation, const char *whole,
                     struct finding first, uint64_t whole_ns)
{
    SCOPED(telling) struct telling telling = cause_tell(&explanation->splitter, first.cause);
    buffer_format(out, " %s of %s (%s) was spent %s.", duration_text(first.duration_ns).text, whole,
                  percent_text((double)first.duration_ns / (double)max_u64(whole_ns, 1)).text,
                  buffer_text(&telling.phrase));
}

static bool write_verdict(const struct explanation *explanation, struct table_sink *sink,
                          const struct subject *subject, const struct breakdown *breakdown)
{
    SCOPED(buffer) struct buffer text = {0};
    introduce(&text, explanation, subject);
    if (breakdown->causes.count)
        conclude(&text, explanation, "that",
                 (struct finding){breakdown->causes.items, breakdown->causes.items->duration_ns},
                 subject->duration_ns);
    return SINK_ROW(sink, cell_number_if(subject->id, subject->id),
                    cell_number(since_start(explanation, subject->begin_ns)),
                    cell_number(subject->duration_ns), CELL_UNKNOWN, CELL_UNKNOWN,
                    cell_text(buffer_text(&text)));
}

static void write_tail_verdict(const struct explanation *explanation, struct table_sink *sink)
{
    const struct subjects *subjects = &explanation->subjects;
    uint64_t tail_ns = explanation->breakdown->total_ns / subjects->chosen.count;
    uint64_t median_ns = explanation->median->total_ns / subjects->median.count;
    SCOPED(buffer) struct buffer text = {0};
    buffer_format(&text, "The slowest %g%% of ",
                  100 - 100 * explanation->context->options->explain.tail_ratio);
    if (subjects->kind == SUBJECT_TRANSACTION)
        buffer_append_text(&text, "transactions");
    else
        buffer_format(&text, "calls of %s",
                      explanation->context->options->explain.call
                          ?: name_of_call(explanation, subjects->chosen.items));
    buffer_format(&text, " (%s of %s) took %s on average, and the median ones %s.",
                  count_text(subjects->tail_count).text, count_text(subjects->count).text,
                  duration_text(tail_ns).text, duration_text(median_ns).text);
    conclude(&text, explanation, "the difference", *explanation->findings.items,
             explanation->whole_ns);
    SINK_ROW(sink, CELL_UNKNOWN, CELL_UNKNOWN, cell_number(tail_ns), cell_number(median_ns),
             cell_number(subjects->tail_count), cell_text(buffer_text(&text)));
}

static void fill_verdict(void *state, struct table_sink *sink)
{
    const struct explanation *explanation = state;
    if (explanation->is_tail)
        write_tail_verdict(explanation, sink);
    else
        write_verdict(explanation, sink, explanation->subjects.chosen.items,
                      explanation->breakdown);
}

static void fill_verdicts(void *state, struct table_sink *sink)
{
    struct explanation *explanation = state;
    VECTOR_EACH(subject, &explanation->subjects.chosen) {
        SCOPED(breakdown)
        struct breakdown *breakdown = explanation_breakdown_of(explanation, subject);
        if (!write_verdict(explanation, sink, subject, breakdown))
            return;
    }
}

// The leaf comes first. The caller frees it.
static struct stack_step *steps_of(const struct analysis_context *context, stack_id stack)
{
    VECTOR(struct stack_step) steps = {0};
    for (; stack; stack = catalog_stack(context->catalog, stack)->parent) {
        struct function_list list = function_table_of_frame(
            context->functions, catalog_stack(context->catalog, stack)->frame);
        for (size_t i = 0; i < list.count; i++) {
            const struct function *function = function_table_get(context->functions, list.ids[i]);
            vector_push(&steps, (struct stack_step){NULL, function->name, function->kind});
        }
    }
    for (size_t i = 1; i < steps.count; i++)
        steps.items[i - 1].caller = &steps.items[i];
    return steps.items;
}

// clang-format off
#define CAUSE_COLUMNS                                        \
    {"kind", COLUMN_TEXT, COLUMN_KEY},                       \
    {"function", COLUMN_TEXT, COLUMN_KEY},                   \
    {"detail", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},      \
    {"duration_ns", COLUMN_NS, COLUMN_MEASURE},              \
    {"duration_ratio", COLUMN_RATIO, COLUMN_MEASURE},        \
    {"tail_ns", COLUMN_NS, COLUMN_MEASURE},                  \
    {"median_ns", COLUMN_NS, COLUMN_MEASURE},                \
    {"tid", COLUMN_ID, COLUMN_DETAIL},                       \
    {"other_tid", COLUMN_ID, COLUMN_DETAIL},                 \
    {"other_comm", COLUMN_TEXT, COLUMN_DETAIL},              \
    {"other_function", COLUMN_TEXT, COLUMN_DETAIL},          \
    {"stack", COLUMN_STACK, COLUMN_DETAIL},                  \
    LANGUAGE_DETAIL_COLUMN
// clang-format on

struct cause_row {
    struct finding finding;
    uint64_t whole_ns;
    bool compares;
    struct cell leading[2];
    size_t leading_count;
};

static bool write_cause(const struct explanation *explanation, struct table_sink *sink,
                        struct cause_row row)
{
    const struct cause *cause = row.finding.cause;
    const struct catalog *catalog = explanation->context->catalog;
    SCOPED(telling) struct telling telling = cause_tell(&explanation->splitter, cause);
    SCOPED(memory) struct stack_step *steps = steps_of(explanation->context, telling.stack);
    struct namesakes own = namesakes_of(&explanation->splitter, &cause->threads);
    uint32_t tid = own.count == 1 ? own.first->tid : 0;
    const struct thread *other = telling.other ?: catalog_thread(catalog, 0);
    struct cell cells[] = {
        row.leading[0],
        row.leading[row.leading_count > 1],
        cell_text(cause_kind_name(cause->kind)),
        cell_text(telling.function),
        cell_text(buffer_text(&telling.detail)),
        cell_number(row.finding.duration_ns),
        cell_share(row.finding.duration_ns, row.whole_ns),
        cell_number_if(row.compares, row.finding.tail_ns),
        cell_number_if(row.compares, row.finding.median_ns),
        cell_number_if(tid, tid),
        cell_number_if(other->tid && telling.other_is_one, other->tid),
        cell_text(catalog_string(catalog, other->comm)),
        cell_text(telling.other_function),
        cell_stack(steps),
        cell_text(telling.language),
    };
    return sink->row(sink, cells + COUNT_OF(row.leading) - row.leading_count);
}

static void fill_causes(void *state, struct table_sink *sink)
{
    const struct explanation *explanation = state;
    double least_ns = explanation->context->options->min_tree_ratio * (double)explanation->whole_ns;
    uint64_t left_ns = explanation->whole_ns;
    VECTOR_EACH(finding, &explanation->findings) {
        size_t left = explanation->findings.count - (size_t)(finding - explanation->findings.items);
        if ((double)finding->duration_ns < least_ns && left > 1) {
            SCOPED(memory) char *text = string_format("%zu smaller causes (--min-percent)", left);
            struct cell cells[MAX_TABLE_COLUMNS] = {CELL_UNKNOWN, CELL_UNKNOWN, cell_text(text),
                                                    cell_number(left_ns),
                                                    cell_share(left_ns, explanation->whole_ns)};
            sink->row(sink, cells);
            return;
        }
        if (!write_cause(explanation, sink,
                         (struct cause_row){*finding, explanation->whole_ns, explanation->is_tail}))
            return;
        left_ns -= finding->duration_ns;
    }
}

static void fill_each(void *state, struct table_sink *sink)
{
    struct explanation *explanation = state;
    VECTOR_EACH(subject, &explanation->subjects.chosen) {
        SCOPED(breakdown)
        struct breakdown *breakdown = explanation_breakdown_of(explanation, subject);
        VECTOR_EACH(cause, &breakdown->causes) {
            struct cause_row row = {{cause, cause->duration_ns},
                                    subject->duration_ns,
                                    false,
                                    {cell_number_if(subject->id, subject->id)},
                                    1};
            if (!write_cause(explanation, sink, row))
                return;
        }
    }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as MAX_WAKER_DEPTH
static bool write_meanwhile(const struct explanation *explanation, struct table_sink *sink,
                            const struct breakdown *breakdown)
{
    const struct catalog *catalog = explanation->context->catalog;
    uint64_t count = explanation->is_tail ? explanation->subjects.chosen.count : 1;
    uint64_t whole_ns = explanation->breakdown->total_ns;
    VECTOR_EACH(cause, &breakdown->causes) {
        if ((double)cause->duration_ns < LEAST_MEANWHILE_RATIO * (double)whole_ns)
            break;
        if (!breakdown->depth && !cause->meanwhile)
            continue;
        struct namesakes threads = namesakes_of(&explanation->splitter, &cause->threads);
        SCOPED(buffer) struct buffer name = {0};
        buffer_format(&name, "%*s", (int)(2 * breakdown->depth), "");
        namesakes_tell(&name, catalog, &threads);
        struct cause_row row = {{cause, cause->duration_ns / count},
                                whole_ns / count,
                                false,
                                {cell_number(breakdown->depth), cell_text(buffer_text(&name))},
                                2};
        if (!write_cause(explanation, sink, row) ||
            (cause->meanwhile && !write_meanwhile(explanation, sink, cause->meanwhile)))
            return false;
    }
    return true;
}

static void fill_meanwhile(void *state, struct table_sink *sink)
{
    write_meanwhile(state, sink, ((const struct explanation *)state)->breakdown);
}

static struct cell cell_rounded(double value)
{
    return cell_number_if(!isnan(value), isnan(value) ? 0 : (uint64_t)fmin(round(value), 0x1p63));
}

static void fill_inside(void *state, struct table_sink *sink)
{
    const struct explanation *explanation = state;
    VECTOR_EACH(each, &explanation->inside) {
        const struct happening *usual =
            happenings_find(&explanation->inside_median, each->what, each->name);
        if (!SINK_ROW(sink, cell_text(each->what), cell_text(each->name), cell_real(each->count),
                      cell_real(!explanation->is_tail ? NAN
                                : usual               ? usual->count
                                                      : 0),
                      cell_rounded(each->total_ns), cell_rounded(each->bytes)))
            return;
    }
}

static void fill_stack(void *state, struct table_sink *sink)
{
    const struct explanation *explanation = state;
    const struct analysis_context *context = explanation->context;
    stack_id stack = 0;
    VECTOR_EACH(finding, &explanation->findings) {
        if (stack || finding->duration_ns < explanation->whole_ns / 10)
            break;
        SCOPED(telling) struct telling telling = cause_tell(&explanation->splitter, finding->cause);
        stack = telling.stack;
    }
    for (stack_id id = stack; id; id = catalog_stack(context->catalog, id)->parent) {
        frame_id frame = catalog_stack(context->catalog, id)->frame;
        struct function_list list = function_table_of_frame(context->functions, frame);
        struct locations locations = catalog_locations(context->catalog, frame);
        for (size_t i = 0; i < list.count; i++) {
            const struct function *function = function_table_get(context->functions, list.ids[i]);
            struct location place = i < locations.count ? locations.items[i] : (struct location){0};
            if (function->kind != STEP_KERNEL &&
                !SINK_ROW(sink, cell_text(function->name), cell_text(function->module),
                          cell_number_if(place.line, place.line),
                          cell_text(catalog_string(context->catalog, place.file)),
                          cell_text(function->language)))
                return;
        }
    }
}

static void fill_timeline(void *state, struct table_sink *sink)
{
    struct explanation *explanation = state;
    const struct catalog *catalog = explanation->context->catalog;
    breakdown_destroy(explanation_breakdown_of(explanation, explanation->subjects.chosen.items));
    VECTOR_EACH(stretch, &explanation->splitter.timeline) {
        const struct thread *thread = evidence_thread(&explanation->evidence, stretch->leg->thread);
        if (!SINK_ROW(sink, cell_number(since_start(explanation, stretch->begin_ns)),
                      cell_number(stretch->begin_ns - explanation->subjects.chosen.items->begin_ns),
                      cell_number(stretch->duration_ns), cell_text(cause_kind_name(stretch->kind)),
                      cell_number_if(thread->tid, thread->tid),
                      cell_text(catalog_string(catalog, thread->comm)),
                      cell_text(catalog_string(catalog, stretch->leg->from)),
                      cell_text(catalog_string(catalog, stretch->leg->to))))
            return;
    }
}

static const struct column verdict_columns[] = {
    {"id", COLUMN_ID, COLUMN_KEY},
    {"begin_ns", COLUMN_NS, COLUMN_DETAIL},
    {"duration_ns", COLUMN_NS, COLUMN_MEASURE},
    {"median_ns", COLUMN_NS, COLUMN_MEASURE},
    {"count", COLUMN_COUNT},
    {"text", COLUMN_TEXT, COLUMN_LABEL},
    {0},
};

static const struct column cause_columns[] = {CAUSE_COLUMNS, {0}};
static const struct column each_columns[] = {{"id", COLUMN_ID, COLUMN_KEY}, CAUSE_COLUMNS, {0}};
static const struct column meanwhile_columns[] = {
    {"depth", COLUMN_ID, COLUMN_DETAIL}, {"thread", COLUMN_TEXT, COLUMN_KEY}, CAUSE_COLUMNS, {0}};

static const struct column inside_columns[] = {
    {"what", COLUMN_TEXT, COLUMN_KEY},
    {"name", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
    {"count", COLUMN_REAL, COLUMN_MEASURE},
    {"median_count", COLUMN_REAL, COLUMN_MEASURE},
    {"total_ns", COLUMN_NS, COLUMN_MEASURE},
    {"total_bytes", COLUMN_BYTES, COLUMN_MEASURE},
    {0},
};

static const struct column stack_columns[] = {
    {"function", COLUMN_TEXT, COLUMN_KEY}, {"module", COLUMN_TEXT}, {"line", COLUMN_ID},
    {"file", COLUMN_TEXT, COLUMN_LABEL},   LANGUAGE_DETAIL_COLUMN,  {0},
};

static const struct column timeline_columns[] = {
    {"begin_ns", COLUMN_NS, COLUMN_KEY | COLUMN_DETAIL},
    {"after_ns", COLUMN_NS},
    {"duration_ns", COLUMN_NS, COLUMN_MEASURE},
    {"kind", COLUMN_TEXT},
    {"tid", COLUMN_ID},
    {"comm", COLUMN_TEXT},
    {"from", COLUMN_TEXT},
    {"to", COLUMN_TEXT},
    {0},
};

#define TABLE(name, title, columns, flags)          \
    &(const struct table_maker)                     \
    {                                               \
        {#name, title, columns, flags}, fill_##name \
    }

const struct table_maker *const explain_tables[] = {
    TABLE(verdict, "Verdict", verdict_columns, TABLE_PROSE),
    TABLE(causes, "Where the time went", cause_columns, TABLE_UNCUT),
    TABLE(meanwhile, "What the threads in the way did meanwhile", meanwhile_columns, TABLE_UNCUT),
    TABLE(inside, "Inside it", inside_columns, 0),
    TABLE(stack, "The stack of the largest cause that has one", stack_columns, 0),
    TABLE(timeline, "In order of time", timeline_columns, TABLE_ON_REQUEST),
    TABLE(verdicts, "Each of the slowest", verdict_columns, TABLE_ON_REQUEST | TABLE_UNCUT),
    TABLE(each, "The causes of each of the slowest", each_columns, TABLE_ON_REQUEST | TABLE_UNCUT),
    NULL,
};
