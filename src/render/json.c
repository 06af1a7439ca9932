#include <inttypes.h>
#include <yajl/yajl_gen.h>

#include "base/file.h"
#include "base/text.h"
#include "render/render.h"

struct json_sink {
    struct table_sink sink;
    struct render_settings settings;
    yajl_gen generator;
    const struct quality *late_quality; // to be written after the tables, or NULL
    const struct table *table;
    uint64_t rows;
    struct buffer clean;
};

static void print(void *out, const char *text, size_t size)
{
    fwrite_unlocked(text, 1, size, out);
}

static void write_text(struct json_sink *json, const char *text)
{
    json->clean.count = 0;
    text_append_clean(&json->clean, text, TEXT_VALID_UTF8);
    yajl_gen_string(json->generator, (const uint8_t *)buffer_text(&json->clean), json->clean.count);
}

static void write_count(struct json_sink *json, uint64_t count)
{
    char text[24];
    yajl_gen_number(json->generator, text, (size_t)snprintf(text, sizeof text, "%" PRIu64, count));
}

static void write_ratio(struct json_sink *json, double ratio)
{
    char text[32];
    if (isfinite(ratio))
        yajl_gen_number(json->generator, text, (size_t)snprintf(text, sizeof text, "%.6g", ratio));
    else
        yajl_gen_null(json->generator);
}

static void write_quality(struct json_sink *json, const struct quality *quality)
{
    struct named_ratio ratios[QUALITY_RATIOS];
    quality_list_ratios(quality, ratios);
    write_text(json, "quality");
    yajl_gen_map_open(json->generator);
    write_text(json, "samples");
    write_count(json, quality->samples);
    for (size_t i = 0; i < COUNT_OF(ratios); i++) {
        write_text(json, ratios[i].name);
        write_ratio(json, ratios[i].value);
    }
    write_text(json, "lost_events");
    write_count(json, quality->lost_events);
    write_text(json, "cut_short");
    yajl_gen_bool(json->generator, quality->cut_short);
    write_text(json, "notes");
    yajl_gen_array_open(json->generator);
    VECTOR_EACH(note, &quality->notes)
        write_text(json, *note);
    yajl_gen_array_close(json->generator);
    yajl_gen_map_close(json->generator);
}

static void json_open(struct table_sink *sink, const struct report_head *head)
{
    struct json_sink *json = (struct json_sink *)sink;
    yajl_gen_map_open(json->generator);
    write_text(json, "view");
    write_text(json, head->view);
    json->late_quality = head->quality_is_late ? head->quality : NULL;
    if (!json->late_quality)
        write_quality(json, head->quality ?: &UNKNOWN_QUALITY);
    write_text(json, "tables");
    yajl_gen_map_open(json->generator);
}

static void json_begin(struct table_sink *sink, const struct table *table)
{
    struct json_sink *json = (struct json_sink *)sink;
    json->table = table;
    json->rows = 0;
    write_text(json, table->name);
    yajl_gen_array_open(json->generator);
}

static void write_cell(struct json_sink *json, const struct column *column, struct cell cell)
{
    enum column_type type = column->type;
    if (!cell.known) {
        yajl_gen_null(json->generator);
    } else if (type == COLUMN_TEXT) {
        write_text(json, cell.text);
    } else if (type == COLUMN_RATIO) {
        write_ratio(json, cell.ratio);
    } else if (type == COLUMN_STACK) {
        yajl_gen_array_open(json->generator);
        for (const struct stack_step *step = cell.stack; step; step = step->caller)
            write_text(json, step->function);
        yajl_gen_array_close(json->generator);
    } else if (type == COLUMN_LIST) {
        yajl_gen_array_open(json->generator);
        VECTOR_EACH(item, cell.list)
            write_count(json, *item);
        yajl_gen_array_close(json->generator);
    } else {
        struct short_text literal = cell_literal(column, cell);
        yajl_gen_number(json->generator, literal.text, strlen(literal.text));
    }
}

static bool json_row(struct table_sink *sink, const struct cell *cells)
{
    struct json_sink *json = (struct json_sink *)sink;
    if (json->settings.limit && json->rows++ >= json->settings.limit)
        return false;
    yajl_gen_map_open(json->generator);
    for (const struct column *column = json->table->columns; column->name; column++) {
        write_text(json, column->name);
        write_cell(json, column, *cells++);
    }
    yajl_gen_map_close(json->generator);
    return true;
}

static void json_end(struct table_sink *sink)
{
    yajl_gen_array_close(((struct json_sink *)sink)->generator);
}

static struct error *json_close(struct table_sink *sink)
{
    struct json_sink *json = (struct json_sink *)sink;
    yajl_gen_map_close(json->generator);
    if (json->late_quality)
        write_quality(json, json->late_quality);
    yajl_gen_map_close(json->generator);
    fputc('\n', json->settings.out);
    return stream_flush(json->settings.out);
}

static void json_cleanup(struct table_sink *sink)
{
    struct json_sink *json = (struct json_sink *)sink;
    yajl_gen_free(json->generator);
    buffer_cleanup(&json->clean);
}

struct table_sink *json_sink_create(struct render_settings settings)
{
    struct json_sink *json = NEW(struct json_sink);
    json->sink =
        (struct table_sink){json_open, json_begin, json_row, json_end, json_close, json_cleanup};
    json->settings = settings;
    json->generator = yajl_gen_alloc(NULL);
    yajl_gen_config(json->generator, yajl_gen_print_callback, print, settings.out);
    return &json->sink;
}
