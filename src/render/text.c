// Tables for people: measures first, long labels last, with the quality above and its notes below.
#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "render/render.h"

enum {
    MAX_INNER_WIDTH = 44,
    MAX_INDENT_LEVELS = 48,
    TAB_WIDTH = 4,
    NOTE_WIDTH = 100
};

#define BOLD "\033[1m"
#define DIM "\033[2m"
#define YELLOW "\033[33m"

struct text_sink {
    struct table_sink sink;
    struct render_settings settings;
    const struct quality *quality;
    size_t notes_written;
    bool wrote_anything;
    char *closing_line;

    const struct table *table;
    size_t column_count;
    string_list cells; // of the rows to show; NULL where a cell is unknown
    uint64_t row_count;
};

static void write_styled(const struct text_sink *text, const char *style, const char *words)
{
    SCOPED(buffer) struct buffer clean = {0};
    text_append_clean(&clean, words, TEXT_PRINTABLE);
    bool colour = text->settings.colour && *style;
    fprintf(text->settings.out, "%s%s%s", colour ? style : "", buffer_text(&clean),
            colour ? "\033[0m" : "");
}

static void write_paragraph(const struct text_sink *text, const char *lead, const char *words)
{
    size_t room = text->settings.width
                      ? min_u64(max_u64(text->settings.width, 40), NOTE_WIDTH) - strlen(lead)
                      : SIZE_MAX;
    SCOPED(memory) char *indent = string_format("%*s", (int)strlen(lead), "");
    for (; *words; lead = indent) {
        size_t size = text_prefix_bytes(words, room);
        const char *space = words[size] ? memrchr(words, ' ', size) : NULL;
        SCOPED(memory) char *part = string_copy_part(words, space ? (size_t)(space - words) : size);
        write_styled(text, YELLOW, lead);
        write_styled(text, "", part);
        fputc('\n', text->settings.out);
        words += strlen(part) + (space != NULL);
    }
}

static void text_open(struct table_sink *sink, const struct report_head *head)
{
    struct text_sink *text = (struct text_sink *)sink;
    const struct quality *quality = text->quality = head->quality;
    text->notes_written = 0;
    if (head->tables_lead) {
        text->closing_line = string_format(
            "%s: %s threads, %s whole stacks", head->subject, count_text(quality->samples).text,
            percent_text(quality->samples ? quality->whole_stack_ratio : 0).text);
        return;
    }
    if (head->subject) {
        write_styled(text, BOLD, head->subject);
        fputc('\n', text->settings.out);
    }
    text->wrote_anything = head->subject || quality;
    if (!quality)
        return;
    SCOPED(memory) char *line = quality_line(quality);
    if (!head->notes_only)
        fprintf(text->settings.out, "%s\n", line);
    for (; text->notes_written < quality->warning_count; text->notes_written++)
        write_paragraph(text, "warning: ", quality->notes.items[text->notes_written]);
}

static void text_begin(struct table_sink *sink, const struct table *table)
{
    struct text_sink *text = (struct text_sink *)sink;
    text->table = table;
    text->column_count = table_column_count(table);
    text->row_count = 0;
}

static void append_printable(struct buffer *out, const char *raw)
{
    SCOPED(buffer) struct buffer spaced = {0};
    for (; *raw; raw++) {
        do
            vector_push(&spaced, (uint8_t)(*raw == '\t' ? ' ' : *raw));
        while (*raw == '\t' && spaced.count % TAB_WIDTH);
    }
    text_append_clean(out, buffer_text(&spaced), TEXT_PRINTABLE);
}

static char *format_cell(const struct column *column, struct cell cell, uint64_t depth)
{
    if (!cell.known || ((column->flags & COLUMN_SPARSE) && cell_value(column, cell) == 0))
        return NULL;
    SCOPED(buffer) struct buffer joined = {0};
    struct buffer out = {0};
    switch (column->type) {
    case COLUMN_TEXT:
        if ((column->flags & COLUMN_LABEL) && depth)
            buffer_format(&out, "%*s", (int)min_u64(depth, MAX_INDENT_LEVELS), "");
        if ((column->flags & COLUMN_LABEL) && depth > MAX_INDENT_LEVELS)
            buffer_format(&out, "[%" PRIu64 "] ", depth);
        append_printable(&out, cell.text);
        return buffer_text(&out);
    case COLUMN_STACK:
    case COLUMN_LIST:
        cell_join(&joined, column->type, cell, column->type == COLUMN_STACK ? " > " : ", ");
        append_printable(&out, buffer_text(&joined));
        return buffer_text(&out);
    default:
        return string_copy(cell_readable(column, cell).text);
    }
}

static uint64_t row_limit(const struct text_sink *text)
{
    if (text->settings.limit)
        return text->settings.limit;
    bool all = !text->settings.default_limit || (text->table->flags & TABLE_LISTING);
    return all ? UINT64_MAX : text->settings.default_limit;
}

static bool text_row(struct table_sink *sink, const struct cell *cells)
{
    struct text_sink *text = (struct text_sink *)sink;
    if (text->row_count++ >= row_limit(text))
        return true;
    int depth = table_find_type(text->table, COLUMN_DEPTH);
    for (size_t i = 0; i < text->column_count; i++)
        vector_push(&text->cells, format_cell(&text->table->columns[i], cells[i],
                                              depth < 0 ? 0 : cells[depth].number));
    return true;
}

struct shown_column {
    size_t index;
    size_t width;
    bool right_aligned;
    struct short_text heading;
};

static int place_of(const struct column *column)
{
    if (column->flags & COLUMN_LABEL)
        return 2;
    return column->type == COLUMN_NS || (column->flags & COLUMN_MEASURE) ? 0 : 1;
}

// The kernel does not count, since its module says as much.
static bool has_several_languages(const struct text_sink *text, size_t column)
{
    const char *first = NULL;
    for (size_t at = column; at < text->cells.count; at += text->column_count) {
        const char *language = text->cells.items[at];
        if (!language || text_equals(language, step_styles[STEP_KERNEL].language))
            continue;
        first = first ?: language;
        if (!text_equals(first, language))
            return true;
    }
    return false;
}

static bool is_in_rows(const struct text_sink *text, size_t index)
{
    const struct column *column = &text->table->columns[index];
    if (column->flags & COLUMN_IF_MIXED)
        return has_several_languages(text, index);
    return !(column->flags & (COLUMN_DETAIL | COLUMN_HEADING)) && column->type != COLUMN_DEPTH;
}

// Leaves out columns that say nothing.
static size_t choose_columns(const struct text_sink *text, struct shown_column *shown)
{
    size_t count = 0;
    for (int place = 0; place <= 2; place++) {
        for (size_t i = 0; i < text->column_count; i++) {
            const struct column *column = &text->table->columns[i];
            if (place_of(column) != place || !is_in_rows(text, i))
                continue;
            size_t width = 0;
            for (size_t at = i; at < text->cells.count; at += text->column_count)
                width =
                    max_u64(width, text->cells.items[at] ? text_width(text->cells.items[at]) : 0);
            if (!width)
                continue;
            struct shown_column *next = &shown[count++];
            next->heading = column_heading(column);
            next->index = i;
            next->width = max_u64(min_u64(width, MAX_INNER_WIDTH), strlen(next->heading.text));
            next->right_aligned = column->type != COLUMN_TEXT && place != 2;
        }
    }
    return count;
}

static void append_padded(struct buffer *line, const char *cell, const struct shown_column *column,
                          bool is_last)
{
    size_t width = text_width(cell);
    // The end of a path says more than its start.
    if (width > column->width && !is_last) {
        buffer_format(line, "  ...%s", cell + text_prefix_bytes(cell, width - column->width + 3));
        return;
    }
    int padding = (int)excess_u64(column->width, width);
    buffer_format(line, "  %*s%s%*s", column->right_aligned ? padding : 0, "", cell,
                  column->right_aligned ? 0 : padding, "");
}

static void write_line(const struct text_sink *text, const char *style, struct buffer *line)
{
    while (line->count && line->items[line->count - 1] == ' ')
        line->count--;
    size_t width = text->settings.width;
    if (width > 3 && text_width(buffer_text(line)) > width &&
        !(text->table->flags & (TABLE_FACTS | TABLE_UNCUT))) {
        line->count = text_prefix_bytes(buffer_text(line), width - 3);
        buffer_append_text(line, "...");
    }
    write_styled(text, style, buffer_text(line));
    fputc('\n', text->settings.out);
    line->count = 0;
}

// Writes the heading columns of a row where they differ from those of the row before.
static void write_group_heading(const struct text_sink *text, char *const *row, char *const *before)
{
    SCOPED(buffer) struct buffer line = {0};
    bool differs = !before;
    for (size_t i = 0; i < text->column_count; i++) {
        if (!(text->table->columns[i].flags & COLUMN_HEADING) || !row[i])
            continue;
        differs |= before && (!before[i] || !text_equals(row[i], before[i]));
        buffer_format(&line, "  %s", row[i]);
    }
    if (differs && line.count && before)
        fputc('\n', text->settings.out);
    if (differs && line.count)
        write_line(text, BOLD, &line);
}

static void write_table(struct text_sink *text)
{
    struct shown_column shown[MAX_TABLE_COLUMNS];
    size_t count = choose_columns(text, shown);
    SCOPED(buffer) struct buffer line = {0};
    fputs(text->wrote_anything ? "\n" : "", text->settings.out);
    text->wrote_anything = true;
    bool is_prose = text->table->flags & TABLE_PROSE;
    if (!(text->table->flags & TABLE_FACTS) && !is_prose) {
        buffer_append_text(&line, text->table->title);
        write_line(text, BOLD, &line);
        for (size_t i = 0; i < count; i++)
            append_padded(&line, shown[i].heading.text, &shown[i], i + 1 == count);
        write_line(text, DIM, &line);
    }
    for (size_t at = 0; at < text->cells.count; at += text->column_count) {
        char *const *row = text->cells.items + at;
        if (is_prose) {
            write_paragraph(text, at ? "also: " : "",
                            row[table_find_flag(text->table, COLUMN_LABEL)] ?: "");
            continue;
        }
        write_group_heading(text, row, at ? row - text->column_count : NULL);
        for (size_t i = 0; i < count; i++)
            append_padded(&line, row[shown[i].index] ?: "", &shown[i], i + 1 == count);
        write_line(text, "", &line);
    }
    if (text->row_count > row_limit(text)) {
        buffer_format(&line, "  and %s more (--limit)",
                      count_text(text->row_count - row_limit(text)).text);
        write_line(text, DIM, &line);
    }
}

static void text_end(struct table_sink *sink)
{
    struct text_sink *text = (struct text_sink *)sink;
    if (text->row_count)
        write_table(text);
    string_list_cleanup(&text->cells);
}

static struct error *text_close(struct table_sink *sink)
{
    const struct text_sink *text = (struct text_sink *)sink;
    if (text->closing_line) {
        fputc('\n', text->settings.out);
        write_styled(text, DIM, text->closing_line);
        fputc('\n', text->settings.out);
    }
    if (text->quality && text->notes_written < text->quality->notes.count) {
        fputc('\n', text->settings.out);
        for (size_t i = text->notes_written; i < text->quality->notes.count; i++)
            write_paragraph(text, "note: ", text->quality->notes.items[i]);
    }
    return stream_flush(text->settings.out);
}

static void text_cleanup(struct table_sink *sink)
{
    struct text_sink *text = (struct text_sink *)sink;
    string_list_cleanup(&text->cells);
    free(text->closing_line);
}

struct table_sink *text_sink_create(struct render_settings settings)
{
    struct text_sink *text = NEW(struct text_sink);
    text->sink =
        (struct table_sink){text_open, text_begin, text_row, text_end, text_close, text_cleanup};
    text->settings = settings;
    return &text->sink;
}
