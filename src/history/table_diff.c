#include "history/table_diff.h"

#include <stdio.h>

#include "base/text.h"
#include "history/verdict.h"

#define EXACT_THRESHOLD_RATIO 0.02
// A time that comes with no count of samples is taken to be this coarse.
#define UNCOUNTED_GRAIN_NS 1e6

enum {
    MAX_KEYS = MAX_TABLE_COLUMNS - 9
};

static bool has_key(const struct table *table, const char *names)
{
    for (const struct column *column = table->columns; column->name; column++) {
        if ((column->flags & COLUMN_KEY) && text_list_contains(names, column->name))
            return true;
    }
    return false;
}

// Ids differ from run to run, and the files and lines of a function from build to build.
static bool lasts_between_runs(const struct table *table, const struct column *key)
{
    if (text_list_contains("pid,tid,id,begin_ns", key->name))
        return false;
    return !has_key(table, "function,stack") ||
           !text_list_contains("module,file,line,comm", key->name);
}

static bool is_known(const struct captured_table *const *tables, size_t column)
{
    for (int side = 0; side < SIDES; side++) {
        bool any = !tables[side]->row_count;
        for (size_t row = 0; !any && row < tables[side]->row_count; row++)
            any = captured_row(tables[side], row)[column].known;
        if (!any)
            return false;
    }
    return true;
}

static bool is_comparable(const struct captured_table *const *tables, size_t column)
{
    return (tables[NEW]->table->columns[column].flags & COLUMN_MEASURE) && is_known(tables, column);
}

static const struct column *choose_measure(const struct captured_table *const *tables,
                                           const char *asked)
{
    static const char *const preferred[] = {
        "self_ns",         "mean_ns",     "mean",   "total_ns",     "cpu_ns",
        "allocated_bytes", "self_events", "events", "self_samples", "samples"};
    const struct column *columns = tables[NEW]->table->columns;
    for (size_t i = 0; i < (asked ? 1 : COUNT_OF(preferred)); i++) {
        int at = captured_column(tables[NEW], asked ?: preferred[i]);
        if (at >= 0 && is_comparable(tables, (size_t)at))
            return &columns[at];
    }
    const struct column *share = NULL;
    for (size_t i = 0; !asked && columns[i].name; i++) {
        if (is_comparable(tables, i) && columns[i].type != COLUMN_RATIO)
            return &columns[i];
        if (is_comparable(tables, i) && !share)
            share = &columns[i];
    }
    return share;
}

// For a statistic of durations or counts: its standard error over that of their mean. 0 for what
// adds up.
static double error_factor(const char *measure, double count)
{
    static const struct {
        const char *names;
        double factor;
    } factors[] = {{"mean_ns,mean", 1},
                   {"p50_ns,p50", 1.3},
                   {"p95_ns,p95", 4},
                   {"p99_ns,p99", 10},
                   {"p999_ns,p999", 32}};
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        if (text_list_contains(factors[i].names, measure))
            return factors[i].factor;
    }
    return text_list_contains("min_ns,min,max_ns,max,mean_age_ns", measure) ? sqrt(count) : 0;
}

static bool adds_up(const struct column *measure)
{
    return error_factor(measure->name, 1) == 0;
}

// How many samples are behind a figure: "self_samples" for "self_ns". NaN if it is not sampled.
static double samples_behind(const struct captured_table *table, size_t row, const char *measure)
{
    char name[64];
    const char *unit = strrchr(measure, '_') ?: measure + strlen(measure);
    snprintf(name, sizeof name, "%.*s_samples", (int)(unit - measure), measure);
    return captured_value(table, row, captured_column(table, name) >= 0 ? name : "samples");
}

static double variance_of(const struct captured_table *table, size_t row,
                          const struct column *measure, double value)
{
    double samples = samples_behind(table, row, measure->name);
    if (samples > 0)
        return value * value / samples;
    bool is_real = measure->type == COLUMN_REAL;
    double count = captured_value(table, row, "count");
    if (count > 0 && (is_real || measure->type == COLUMN_NS)) {
        double factor = adds_up(measure) ? count : error_factor(measure->name, count);
        // One duration says nothing of the spread.
        if (count == 1)
            return pow(value / 8, 2);
        return pow(factor * fmax(captured_value(table, row, is_real ? "stddev" : "stddev_ns"), 0),
                   2) /
               count;
    }
    return measure->type == COLUMN_NS ? fabs(value) * UNCOUNTED_GRAIN_NS : 0;
}

static void add_value(struct diff_row *into, int side, const struct captured_table *table,
                      size_t row, const struct column *measure)
{
    double value = captured_value(table, row, measure->name);
    double count = fmax(captured_value(table, row, "count"), 1);
    double variance = variance_of(table, row, measure, value);
    double before = into->counts[side];
    into->counts[side] += count;
    if (adds_up(measure)) {
        into->values[side] += isnan(value) ? 0 : value;
        into->variances[side] += isnan(value) ? 0 : variance;
        return;
    }
    // Means can be put together, but percentiles cannot.
    double share = count / into->counts[side];
    into->values[side] = before == 0 ? value
                         : text_starts_with(measure->name, "mean")
                             ? (1 - share) * into->values[side] + share * value
                             : NAN;
    into->variances[side] = pow(1 - share, 2) * into->variances[side] + share * share * variance;
}

static struct diff_row empty_row(const struct cell *cells, const struct column *measure)
{
    double absent = adds_up(measure) ? 0 : NAN;
    return (struct diff_row){cells, measure->name, {absent, absent}};
}

static void judge(struct diff_row *row, const struct column *measure,
                  const struct diff_settings *settings, double critical)
{
    bool is_exact = settings->is_exact[OLD] && settings->is_exact[NEW];
    bool is_time = measure->type == COLUMN_NS || measure->type == COLUMN_REAL ||
                   (strstr(measure->name, "samples") && !is_exact);
    double variance = 0;
    for (int side = 0; side < SIDES; side++)
        variance += settings->is_exact[side] ? 0 : row->variances[side];
    double threshold = settings->threshold_ratio >= 0 ? settings->threshold_ratio
                       : is_time                      ? DRIFT_RATIO
                                                      : EXACT_THRESHOLD_RATIO;
    double old = row->counts[OLD] > 0 ? row->values[OLD] : 0;
    double new = row->counts[NEW] > 0 ? row->values[NEW] : 0;
    // Sampling may miss altogether what has a small exact share.
    if (measure->type == COLUMN_RATIO && settings->is_exact[OLD] != settings->is_exact[NEW])
        variance = fmax(variance, (settings->is_exact[OLD] ? old : new) /
                                      (double)max_u64(settings->samples, 1));
    row->noise = fmax(critical * sqrt(variance), threshold * fmin(fabs(old), fabs(new)));
    bool comparable = !isnan(new - old) && (settings->times_comparable || !is_time);
    row->changed = comparable && fabs(new - old) > row->noise;
    row->verdict = !comparable     ? "incomparable"
                   : !row->changed ? "same"
                   : new > old     ? "grew"
                                   : "shrank";
}

static void append_key(struct buffer *key, const struct column *column, struct cell cell)
{
    if (cell.known && column->type == COLUMN_TEXT)
        buffer_append_text(key, cell.text);
    else if (cell.known && column->type == COLUMN_STACK)
        cell_join(key, column->type, cell, "\x1e");
    else if (cell.known)
        buffer_append_text(key, cell_literal(column, cell).text);
    vector_push(key, '\x1f');
}

static double size_of(const struct diff_row *row)
{
    return fabs(fmax(row->values[NEW], 0) - fmax(row->values[OLD], 0));
}

static int compare_rows(const void *left, const void *right)
{
    const struct diff_row *a = left;
    const struct diff_row *b = right;
    return COMPARE(b->changed, a->changed) ?: COMPARE(size_of(b), size_of(a)) ?: COMPARE(b->values[NEW], a->values[NEW]);
}

static void match_rows(struct table_diff *diff, const struct captured_table *const *tables,
                       const struct diff_settings *settings)
{
    SCOPED(string_pool) struct string_pool keys = {0};
    SCOPED(buffer) struct buffer key = {0};
    for (int side = 0; side < SIDES; side++) {
        for (size_t row = 0; row < tables[side]->row_count; row++) {
            const struct cell *cells = captured_row(tables[side], row);
            key.count = 0;
            for (size_t i = 0; i < diff->key_count; i++)
                append_key(&key, &diff->input->columns[diff->keys[i]], cells[diff->keys[i]]);
            uint32_t id = string_pool_intern(&keys, buffer_text(&key));
            if (id > diff->rows.count)
                vector_push(&diff->rows, empty_row(cells, diff->measure));
            // Another tool's file may not say.
            if (diff->language >= 0 && cells[diff->language].known)
                diff->rows.items[id - 1].language = cells[diff->language];
            add_value(&diff->rows.items[id - 1], side, tables[side], row, diff->measure);
        }
    }
    double critical = normal_critical(FAMILY_ALPHA / (double)max_u64(diff->rows.count, 1));
    VECTOR_EACH(row, &diff->rows)
        judge(row, diff->measure, settings, critical);
    vector_sort(&diff->rows, compare_rows);
}

// For a table of totals, which has one row and no keys.
static void match_measures(struct table_diff *diff, const struct captured_table *const *tables,
                           const struct diff_settings *settings)
{
    for (size_t i = 0; i < tables[NEW]->width; i++) {
        const struct column *measure = &diff->input->columns[i];
        if (!is_comparable(tables, i) ||
            (settings->measure && !text_equals(settings->measure, measure->name)))
            continue;
        struct diff_row row = empty_row(NULL, measure);
        for (int side = 0; side < SIDES; side++) {
            if (tables[side]->row_count)
                add_value(&row, side, tables[side], 0, measure);
        }
        judge(&row, measure, settings, normal_critical(FAMILY_ALPHA / (double)tables[NEW]->width));
        vector_push(&diff->rows, row);
    }
}

static void describe(struct table_diff *diff)
{
    static const char *const prefixes[] = {"old", "new", "change", "noise"};
    enum column_type type = diff->measure ? diff->measure->type : COLUMN_REAL;
    struct column *next = diff->columns;
    for (size_t i = 0; i < diff->key_count; i++) {
        *next = diff->input->columns[diff->keys[i]];
        // The label may have been one of the keys that were dropped.
        if (diff->key_count == 1)
            next->flags =
                COLUMN_KEY |
                (next->type == COLUMN_TEXT || next->type == COLUMN_STACK ? COLUMN_LABEL : 0);
        next++;
    }
    *next++ = (struct column){"measure", COLUMN_TEXT,
                              diff->measure ? COLUMN_DETAIL : COLUMN_KEY | COLUMN_LABEL};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        // "change_ratio" is taken, so a change of a share is a plain number.
        snprintf(diff->names[i], sizeof diff->names[i], "%s%s", prefixes[i],
                 type == COLUMN_NS      ? "_ns"
                 : type == COLUMN_BYTES ? "_bytes"
                 : type == COLUMN_COUNT ? "_count"
                                        : "_value");
        *next++ = (struct column){diff->names[i], type == COLUMN_RATIO ? COLUMN_REAL : type,
                                  COLUMN_MEASURE | (i == 2 ? COLUMN_SIGNED : 0) |
                                      (type == COLUMN_NS ? COLUMN_FRACTIONAL : 0)};
    }
    *next++ = (struct column){"change_ratio", COLUMN_RATIO, COLUMN_SIGNED};
    *next++ = (struct column){"verdict", COLUMN_TEXT};
    if (diff->language >= 0)
        *next = diff->input->columns[diff->language];
    diff->table =
        (struct table){diff->input->name,
                       string_format("%s%s%s", diff->input->title, diff->measure ? ", by " : "",
                                     diff->measure ? diff->measure->name : ""),
                       diff->columns};
}

struct table_diff *table_diff_create(const struct captured_table *old,
                                     const struct captured_table *new,
                                     const struct diff_settings *settings)
{
    const struct captured_table *tables[] = {old, new};
    for (size_t i = 0; i < max_u64(old->width, new->width); i++) {
        if (old->width != new->width ||
            !text_equals(old->table->columns[i].name, new->table->columns[i].name))
            return NULL;
    }
    struct table_diff diff = {.input = new->table,
                              .measure = choose_measure(tables, settings->measure),
                              .language = captured_column(new, "language")};
    for (size_t i = 0; i < new->width &&diff.key_count < MAX_KEYS; i++) {
        const struct column *column = &new->table->columns[i];
        if ((column->flags & COLUMN_KEY) && lasts_between_runs(new->table, column))
            diff.keys[diff.key_count++] = i;
    }
    bool is_totals =
        table_find_flag(new->table, COLUMN_KEY) < 0 && old->row_count <= 1 && new->row_count <= 1;
    if (!diff.measure || (!diff.key_count && !is_totals))
        return NULL;
    struct table_diff *made = memory_copy(&diff, sizeof diff);
    if (is_totals) {
        made->measure = NULL;
        made->language = -1;
        match_measures(made, tables, settings);
    } else {
        match_rows(made, tables, settings);
    }
    describe(made);
    return made;
}

void table_diff_destroy(struct table_diff *diff)
{
    free((char *)diff->table.title);
    vector_free(&diff->rows);
    free(diff);
}

static int64_t whole(double value)
{
    return (int64_t)fmin(fmax(round(value), -0x1p62), 0x1p62);
}

void table_diff_write(const struct table_diff *diff, bool only_changes, struct table_sink *sink)
{
    sink->begin(sink, &diff->table);
    VECTOR_EACH(row, &diff->rows) {
        struct cell cells[MAX_TABLE_COLUMNS];
        size_t next = 0;
        for (; next < diff->key_count; next++)
            cells[next] = row->cells[diff->keys[next]];
        cells[next++] = cell_text(row->measure);
        double values[] = {row->values[OLD], row->values[NEW], row->values[NEW] - row->values[OLD],
                           round(row->noise * 1e6) / 1e6};
        for (size_t i = 0; i < COUNT_OF(values); i++, next++) {
            enum column_type type = diff->columns[next].type;
            bool is_whole = (type == COLUMN_COUNT || type == COLUMN_BYTES) && isfinite(values[i]);
            cells[next] = is_whole ? cell_signed(whole(values[i])) : cell_real(values[i]);
        }
        cells[next++] = cell_real(values[2] / fabs(values[OLD]));
        cells[next++] = cell_text(row->verdict);
        cells[next] = row->language;
        if ((row->changed || !only_changes) && !sink->row(sink, cells))
            break;
    }
    table_sink_end(sink);
}

void table_diff_write_flames(const struct table_diff *diff, struct table_sink *sink)
{
    enum column_type type = diff->measure->type;
    const struct column columns[] = {
        {"comm", COLUMN_TEXT},
        {"stack", COLUMN_STACK},
        {diff->measure->name, type, COLUMN_WEIGHT},
        {"change", type, COLUMN_SIGNED},
        {0},
    };
    int stack = table_find_type(diff->input, COLUMN_STACK);
    struct table table = {"stacks", diff->table.title, columns};
    sink->begin(sink, &table);
    VECTOR_EACH(row, &diff->rows) {
        int64_t old = whole(fmax(row->values[OLD], 0));
        int64_t new = whole(fmax(row->values[NEW], 0));
        SINK_ROW(sink, CELL_UNKNOWN, row->cells[stack], cell_number((uint64_t)old + (uint64_t) new),
                 cell_signed(new - old));
    }
    table_sink_end(sink);
}
