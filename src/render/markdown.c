// Tables for a pull request. Text from a target goes in code spans, where nothing is markup, a link
// or a mention.
#include "base/file.h"
#include "base/text.h"
#include "render/render.h"

struct markdown_sink {
    struct table_sink sink;
    FILE *out;
    const struct quality *quality;
    const struct table *table;
    size_t width;
    string_list cells; // NULL where one is blank
};

static char *code_span(const char *raw, bool in_table)
{
    SCOPED(buffer) struct buffer clean = {0};
    text_append_clean(&clean, raw, TEXT_PRINTABLE);
    const char *text = buffer_text(&clean);
    if (!text[strspn(text, "abcdefghijklmnopqrstuvwxyz ")])
        return string_copy(text);
    SCOPED(buffer) struct buffer fence = {0};
    do
        vector_push(&fence, '`');
    while (strstr(text, buffer_text(&fence)));
    const char *padding = strchr(text, '`') ? " " : "";
    struct buffer span = {0};
    buffer_format(&span, "%s%s", buffer_text(&fence), padding);
    for (; *text; text++)
        buffer_format(&span, "%s%c", in_table && *text == '|' ? "\\" : "", *text);
    buffer_format(&span, "%s%s", padding, buffer_text(&fence));
    return buffer_text(&span);
}

static void markdown_open(struct table_sink *sink, const struct report_head *head)
{
    struct markdown_sink *markdown = (struct markdown_sink *)sink;
    SCOPED(memory) char *subject = code_span(head->subject ?: "", false);
    markdown->quality = head->quality;
    fprintf(markdown->out, "## sonde %s\n\n%s\n", head->view, subject);
}

static void markdown_begin(struct table_sink *sink, const struct table *table)
{
    struct markdown_sink *markdown = (struct markdown_sink *)sink;
    markdown->table = table;
    markdown->width = table_column_count(table);
}

static bool markdown_row(struct table_sink *sink, const struct cell *cells)
{
    struct markdown_sink *markdown = (struct markdown_sink *)sink;
    for (const struct column *column = markdown->table->columns; column->name; column++, cells++) {
        SCOPED(buffer) struct buffer joined = {0};
        char *text = NULL;
        if (!cells->known || (column->flags & COLUMN_DETAIL) ||
            ((column->flags & COLUMN_SPARSE) && cell_value(column, *cells) == 0)) {
            // It stays blank.
        } else if (column->type == COLUMN_TEXT) {
            text = code_span(cells->text, true);
        } else if (column->type == COLUMN_STACK || column->type == COLUMN_LIST) {
            cell_join(&joined, column->type, *cells, column->type == COLUMN_STACK ? " > " : ", ");
            text = code_span(buffer_text(&joined), true);
        } else {
            text = string_copy(cell_readable(column, *cells).text);
        }
        vector_push(&markdown->cells, text);
    }
    return true;
}

static void markdown_end(struct table_sink *sink)
{
    struct markdown_sink *markdown = (struct markdown_sink *)sink;
    size_t width = markdown->width;
    size_t rows = markdown->cells.count / width;
    bool shown[MAX_TABLE_COLUMNS] = {0};
    for (size_t i = 0; i < markdown->cells.count; i++)
        shown[i % width] |= markdown->cells.items[i] != NULL;
    if (rows)
        fprintf(markdown->out, "\n### %s\n\n", markdown->table->title);
    for (size_t line = 0; rows && line < rows + 2; line++) {
        for (size_t i = 0; i < width; i++) {
            const struct column *column = &markdown->table->columns[i];
            struct short_text heading = column_heading(column);
            const char *rule = column->type == COLUMN_TEXT ? "---" : "--:";
            if (shown[i])
                fprintf(markdown->out, "| %s ",
                        line == 0   ? heading.text
                        : line == 1 ? rule
                                    : markdown->cells.items[(line - 2) * width + i] ?: "");
        }
        fputs("|\n", markdown->out);
    }
    string_list_cleanup(&markdown->cells);
}

static struct error *markdown_close(struct table_sink *sink)
{
    struct markdown_sink *markdown = (struct markdown_sink *)sink;
    for (size_t i = 0; markdown->quality && i < markdown->quality->notes.count; i++) {
        SCOPED(memory) char *note = code_span(markdown->quality->notes.items[i], false);
        fprintf(markdown->out, "\nNote: %s\n", note);
    }
    return stream_flush(markdown->out);
}

struct table_sink *markdown_sink_create(struct render_settings settings)
{
    struct markdown_sink *markdown = NEW(struct markdown_sink);
    markdown->sink = (struct table_sink){markdown_open, markdown_begin, markdown_row, markdown_end,
                                         markdown_close};
    markdown->out = settings.out;
    return &markdown->sink;
}
