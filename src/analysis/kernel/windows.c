// Writes the tables of the kernel's views: whole, or once for each window of --interval.
#include "analysis/kernel/cells.h"

static const struct column window_columns[] = {
    {"window_begin_ns", COLUMN_NS, COLUMN_KEY | COLUMN_DETAIL},
    {"window_end_ns", COLUMN_NS, COLUMN_DETAIL},
    {"window", COLUMN_TEXT, COLUMN_HEADING},
};

// Puts the window in front of each row.
struct window_sink {
    struct table_sink sink;
    struct table_sink *inner;
    struct pass *pass;
    size_t column_count;
    uint64_t row_count; // of the window that begins at `begin_ns`
    uint64_t begin_ns;
};

static bool window_row(struct table_sink *sink, const struct cell *cells)
{
    struct window_sink *window = (struct window_sink *)sink;
    struct pass *pass = window->pass;
    if (window->begin_ns != pass->window_begin_ns)
        window->row_count = 0;
    window->begin_ns = pass->window_begin_ns;
    const struct kernel_options *options = &pass->context->options->kernel;
    bool is_listing = pass->windowed->table.flags & TABLE_LISTING;
    uint64_t limit = options->limit ?: is_listing ? 0 : options->default_limit;
    if (limit && window->row_count++ >= limit)
        return false;
    char title[80];
    snprintf(title, sizeof title, "%s s to %s s", time_text(pass, pass->window_begin_ns).text,
             time_text(pass, pass->window_end_ns).text);
    struct cell row[MAX_TABLE_COLUMNS] = {cell_time(pass, pass->window_begin_ns),
                                          cell_time(pass, pass->window_end_ns), cell_text(title)};
    memcpy(row + COUNT_OF(window_columns), cells, window->column_count * sizeof *cells);
    pass->sink_is_full = !window->inner->row(window->inner, row);
    return !pass->sink_is_full;
}

static struct table table_by_window(const struct table *table, struct column *columns)
{
    memcpy(columns, window_columns, sizeof window_columns);
    memcpy(columns + COUNT_OF(window_columns), table->columns,
           (table_column_count(table) + 1) * sizeof *columns);
    return (struct table){table->name, table->title, columns, table->flags | TABLE_LISTING};
}

void pass_write(void *state, const struct table_maker *maker, struct table_sink *sink)
{
    struct pass *first = state;
    const struct analysis_context *context = first->context;
    struct table table = maker->table;
    char name[64];
    // Other views have tables of the same names.
    if (context->is_summary) {
        snprintf(name, sizeof name, "%s_%s", first->view->part ?: "event", table.name);
        table.name = name;
    }
    if (!context->options->interval_ns || context->is_summary || maker->fill == pass_fill_log) {
        sink->begin(sink, &table);
        maker->fill(first, sink);
        table_sink_end(sink);
        return;
    }
    struct column columns[MAX_TABLE_COLUMNS + 1];
    table = table_by_window(&maker->table, columns);
    struct pass *pass = pass_create(context, first->view);
    struct window_sink window = {
        {.row = window_row}, sink, pass, table_column_count(&maker->table)};
    pass->windowed = maker;
    pass->window_sink = &window.sink;
    sink->begin(sink, &table);
    pass_replay(pass);
    table_sink_end(sink);
    pass_destroy(pass);
}
