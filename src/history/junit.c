#include "history/junit.h"

#include "base/file.h"
#include "base/text.h"

struct junit_sink {
    struct table_sink sink;
    FILE *out;
    bool strict;
    const struct table *table;
    struct buffer cases;
    struct buffer details; // the other tables and the notes
    unsigned tests;
    unsigned failures;
    unsigned skipped;
};

static void append_escaped(struct buffer *out, const char *raw)
{
    SCOPED(buffer) struct buffer clean = {0};
    text_append_clean(&clean, raw, TEXT_PRINTABLE);
    for (const char *at = buffer_text(&clean); *at; at++) {
        if (strchr("<>&\"", *at))
            buffer_format(out, "&#%d;", *at);
        else
            vector_push(out, (uint8_t)*at);
    }
}

// As "name value, name value".
static void append_cells(struct buffer *out, const struct column *columns, const struct cell *cells,
                         size_t first)
{
    const char *separator = "";
    for (size_t i = first; columns[i].name; i++) {
        if (!cells[i].known || (columns[i].flags & (COLUMN_DETAIL | COLUMN_SPARSE)))
            continue;
        buffer_format(out, "%s%s ", separator, columns[i].name);
        struct short_text number = cell_readable(&columns[i], cells[i]);
        append_escaped(out, columns[i].type == COLUMN_TEXT ? cells[i].text : number.text);
        separator = ", ";
    }
}

static void junit_open(struct table_sink *sink, const struct report_head *head)
{
    struct junit_sink *junit = (struct junit_sink *)sink;
    VECTOR_EACH(note, &head->quality->notes) {
        append_escaped(&junit->details, *note);
        vector_push(&junit->details, '\n');
    }
}

static void junit_begin(struct table_sink *sink, const struct table *table)
{
    ((struct junit_sink *)sink)->table = table;
}

static bool junit_row(struct table_sink *sink, const struct cell *cells)
{
    enum {
        BENCHMARK,
        METRIC,
        VERDICT
    };
    struct junit_sink *junit = (struct junit_sink *)sink;
    const struct column *columns = junit->table->columns;
    if (!text_equals(junit->table->name, "verdicts")) {
        buffer_format(&junit->details, "%s: ", junit->table->name);
        append_cells(&junit->details, columns, cells, 0);
        vector_push(&junit->details, '\n');
        return true;
    }
    const char *verdict = cells[VERDICT].text;
    bool advisory = cells[table_find_type(junit->table, COLUMN_BOOL)].number;
    bool passes = text_list_contains("same,faster", verdict);
    bool fails = !passes && !advisory && (junit->strict || text_equals(verdict, "slower"));
    junit->tests++;
    junit->failures += fails;
    junit->skipped += !passes && !fails;
    buffer_append_text(&junit->cases, "    <testcase classname=\"");
    append_escaped(&junit->cases, cells[BENCHMARK].text);
    buffer_append_text(&junit->cases, "\" name=\"");
    append_escaped(&junit->cases, cells[METRIC].text);
    buffer_format(&junit->cases, "\">%s",
                  passes  ? "<system-out>"
                  : fails ? "<failure message=\""
                          : "<skipped message=\"");
    append_cells(&junit->cases, columns, cells, VERDICT);
    buffer_format(&junit->cases, "%s</testcase>\n", passes ? "</system-out>" : "\"/>");
    return true;
}

static struct error *junit_close(struct table_sink *sink)
{
    struct junit_sink *junit = (struct junit_sink *)sink;
    fprintf(
        junit->out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
        "  <testsuite name=\"sonde\" tests=\"%u\" failures=\"%u\" errors=\"0\" skipped=\"%u\">\n"
        "%s    <system-out>%s</system-out>\n  </testsuite>\n</testsuites>\n",
        junit->tests, junit->failures, junit->skipped, buffer_text(&junit->cases),
        buffer_text(&junit->details));
    return stream_flush(junit->out);
}

static void junit_cleanup(struct table_sink *sink)
{
    buffer_cleanup(&((struct junit_sink *)sink)->cases);
    buffer_cleanup(&((struct junit_sink *)sink)->details);
}

struct table_sink *junit_sink_create(FILE *out, bool strict)
{
    struct junit_sink *junit = NEW(struct junit_sink);
    junit->sink =
        (struct table_sink){junit_open, junit_begin, junit_row, NULL, junit_close, junit_cleanup};
    junit->out = out;
    junit->strict = strict;
    return &junit->sink;
}
