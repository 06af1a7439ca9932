#include "model/table.h"

#include <inttypes.h>
#include <stdio.h>

static void append_ratio(struct buffer *line, const char *name, double ratio)
{
    if (!isnan(ratio))
        buffer_format(line, ", %s %s", percent_text(ratio).text, name);
}

void quality_list_ratios(const struct quality *quality, struct named_ratio ratios[QUALITY_RATIOS])
{
    ratios[0] = (struct named_ratio){"whole_stack_ratio", quality->whole_stack_ratio};
    ratios[1] = (struct named_ratio){"joined_stack_ratio", quality->joined_stack_ratio};
    ratios[2] = (struct named_ratio){"late_stack_ratio", quality->late_stack_ratio};
    ratios[3] = (struct named_ratio){"unread_stack_ratio", quality->unread_stack_ratio};
    ratios[4] = (struct named_ratio){"named_frame_ratio", quality->named_frame_ratio};
    ratios[5] = (struct named_ratio){"cpu_coverage_ratio", quality->cpu_coverage_ratio};
}

char *quality_line(const struct quality *quality)
{
    struct buffer line = {0};
    // Views of traced events have no samples to speak of.
    if (!quality->samples && !quality->sample_noun && isnan(quality->whole_stack_ratio) &&
        isnan(quality->cpu_coverage_ratio))
        return string_format("%s events lost%s", count_text(quality->lost_events).text,
                             quality->cut_short ? ", cut short" : "");
    buffer_format(&line, "%s %s", count_text(quality->samples).text,
                  quality->sample_noun ?: "samples");
    append_ratio(&line, "whole stacks", quality->whole_stack_ratio);
    if (quality->joined_stack_ratio > 0)
        append_ratio(&line, "joined", quality->joined_stack_ratio);
    if (quality->late_stack_ratio > 0)
        append_ratio(&line, "read late", quality->late_stack_ratio);
    if (quality->unread_stack_ratio > 0)
        append_ratio(&line, "not read", quality->unread_stack_ratio);
    append_ratio(&line, "named frames", quality->named_frame_ratio);
    append_ratio(&line, "of CPU time covered", quality->cpu_coverage_ratio);
    buffer_format(&line, ", %s lost%s", count_text(quality->lost_events).text,
                  quality->cut_short ? ", cut short" : "");
    return buffer_text(&line);
}

const struct step_style step_styles[STEP_KIND_COUNT] = {
    [STEP_USER] = {"user", "User", "yellow", {235, 130, 60, 20, 90, 40}, "native"},
    [STEP_KERNEL] = {"kernel", "Kernel", "orange", {110, 170, 215, 50, 40, 35}, "kernel"},
    [STEP_JIT] = {"jit", "JIT", "green", {110, 195, 110, 50, 40, 40}},
    [STEP_MARKER] = {"marker", "Other", "grey", {205, 205, 205, 0, 0, 0}},
    [STEP_PYTHON] = {"python", "Python", "blue", {175, 160, 225, 40, 40, 30}, "python"},
    [STEP_JAVA] = {"java", "Java", "green", {110, 195, 110, 50, 40, 40}, "java"},
    [STEP_GO] = {"go", "Go", "lightblue", {90, 195, 185, 50, 35, 35}, "go"},
    [STEP_JAVASCRIPT] =
        {"javascript", "JavaScript", "purple", {215, 200, 80, 30, 30, 50}, "javascript"},
};

void quality_note(struct quality *quality, const char *format, ...)
{
    string_list_add_once(&quality->notes, FORMAT_ARGUMENTS(format));
}

void quality_warn(struct quality *quality, const char *format, ...)
{
    size_t known = quality->notes.count;
    string_list_add_once(&quality->notes, FORMAT_ARGUMENTS(format));
    if (quality->notes.count == known)
        return;
    char *warning = quality->notes.items[known];
    char **place = &quality->notes.items[quality->warning_count++];
    memmove(place + 1, place, (known + 1 - quality->warning_count) * sizeof *place);
    *place = warning;
}

void table_sink_open(struct table_sink *sink, const struct report_head *head)
{
    if (sink->open)
        sink->open(sink, head);
}

void table_sink_end(struct table_sink *sink)
{
    if (sink->end)
        sink->end(sink);
}

void table_sink_destroy(struct table_sink *sink)
{
    if (sink->cleanup)
        sink->cleanup(sink);
    free(sink);
}

size_t table_column_count(const struct table *table)
{
    size_t count = 0;
    while (table->columns[count].name)
        count++;
    return count;
}

int table_find_type(const struct table *table, enum column_type type)
{
    for (int i = 0; table->columns[i].name; i++) {
        if (table->columns[i].type == type)
            return i;
    }
    return -1;
}

int table_find_flag(const struct table *table, enum column_flag flag)
{
    for (int i = 0; table->columns[i].name; i++) {
        if (table->columns[i].flags & flag)
            return i;
    }
    return -1;
}

struct short_text column_heading(const struct column *column)
{
    struct short_text heading;
    bool has_unit =
        column->type == COLUMN_NS || column->type == COLUMN_BYTES || column->type == COLUMN_RATIO;
    const char *unit = has_unit ? strrchr(column->name, '_') : NULL;
    snprintf(heading.text, sizeof heading.text, "%.*s%s",
             (int)(unit ? unit - column->name : (ptrdiff_t)strlen(column->name)), column->name,
             column->type == COLUMN_RATIO ? " %" : "");
    for (char *at = heading.text; (at = strchr(at, '_'));)
        *at = ' ';
    return heading;
}

static bool holds_reals(const struct column *column)
{
    return column->type == COLUMN_RATIO || column->type == COLUMN_REAL ||
           (column->flags & COLUMN_FRACTIONAL);
}

double cell_value(const struct column *column, struct cell cell)
{
    if (!cell.known || column->type == COLUMN_TEXT || column->type == COLUMN_STACK ||
        column->type == COLUMN_LIST)
        return NAN;
    if (holds_reals(column))
        return cell.ratio;
    return column->flags & COLUMN_SIGNED ? (double)cell.signed_number : (double)cell.number;
}

struct short_text cell_literal(const struct column *column, struct cell cell)
{
    struct short_text out;
    if (column->type == COLUMN_RATIO)
        snprintf(out.text, sizeof out.text, "%.6g", cell.ratio);
    else if (column->type == COLUMN_REAL)
        snprintf(out.text, sizeof out.text, "%.15g", cell.ratio);
    else if (column->flags & COLUMN_FRACTIONAL)
        snprintf(out.text, sizeof out.text, "%.*g", fabs(cell.ratio) < 1e12 ? 15 : 20,
                 round(cell.ratio * 1000) / 1000);
    else if (column->type == COLUMN_BOOL)
        snprintf(out.text, sizeof out.text, "%s", cell.number ? "true" : "false");
    else if (column->flags & COLUMN_SIGNED)
        snprintf(out.text, sizeof out.text, "%" PRId64, cell.signed_number);
    else
        snprintf(out.text, sizeof out.text, "%" PRIu64, cell.number);
    return out;
}

static struct short_text magnitude_text(const struct column *column, struct cell cell)
{
    switch (column->type) {
    case COLUMN_COUNT:
        return count_text(cell.number);
    case COLUMN_NS:
        if (column->flags & COLUMN_FRACTIONAL)
            cell.number = (uint64_t)fmin(fmax(round(cell.ratio), 0), 0x1p63);
        return cell.number ? duration_text(cell.number) : (struct short_text){"0"};
    case COLUMN_BYTES:
        return size_text(cell.number);
    case COLUMN_RATIO:
        return percent_text(cell.ratio);
    case COLUMN_REAL:
        return real_text(cell.ratio);
    case COLUMN_BOOL:
        return cell.number ? (struct short_text){"yes"} : (struct short_text){"no"};
    default:
        return cell_literal(column, cell);
    }
}

struct short_text cell_readable(const struct column *column, struct cell cell)
{
    double value = cell_value(column, cell);
    if (!(column->flags & COLUMN_SIGNED) || value == 0)
        return magnitude_text(column, cell);
    if (column->type == COLUMN_RATIO && fabs(value) < 0.0005)
        return (struct short_text){"0.0%"};
    if (holds_reals(column))
        cell.ratio = fabs(value);
    else if (value < 0)
        cell.number = -cell.number;
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%c%.30s", value < 0 ? '-' : '+',
             magnitude_text(column, cell).text);
    return out;
}

void stack_unroll(const struct stack_step *leaf, step_vector *steps)
{
    size_t depth = 0;
    for (const struct stack_step *step = leaf; step; step = step->caller)
        depth++;
    steps->count = 0;
    vector_extend(steps, depth);
    for (const struct stack_step *step = leaf; step; step = step->caller)
        steps->items[--depth] = step;
}

void cell_join(struct buffer *out, enum column_type type, struct cell cell, const char *separator)
{
    if (type == COLUMN_LIST) {
        VECTOR_EACH(item, cell.list)
            buffer_format(out, "%s%llu", item == cell.list->items ? "" : separator,
                          (unsigned long long)*item);
        return;
    }
    SCOPED(vector) step_vector steps = {0};
    stack_unroll(cell.stack, &steps);
    VECTOR_EACH(step, &steps)
        buffer_format(out, "%s%s", step == steps.items ? "" : separator, (*step)->function);
}
