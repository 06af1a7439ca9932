#include "model/table.h"

#include "base/units.h"

static void append_ratio(struct buffer *line, const char *name, double ratio)
{
    if (!isnan(ratio))
        buffer_format(line, ", %s %s", percent_text(ratio).text, name);
}

char *quality_line(const struct quality *quality)
{
    struct buffer line = {0};
    buffer_format(&line, "%s samples", count_text(quality->samples).text);
    append_ratio(&line, "whole stacks", quality->whole_stack_ratio);
    if (quality->joined_stack_ratio > 0)
        append_ratio(&line, "joined", quality->joined_stack_ratio);
    append_ratio(&line, "named frames", quality->named_frame_ratio);
    append_ratio(&line, "of CPU time covered", quality->cpu_coverage_ratio);
    buffer_format(&line, ", %s lost%s", count_text(quality->lost_events).text,
                  quality->cut_short ? ", cut short" : "");
    return buffer_text(&line);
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
