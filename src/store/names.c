#include "store/names.h"

// A frame's locations are consecutive rows.
enum {
    ROW_FRAME,
    ROW_SYMBOL,
    ROW_UNIT,
    ROW_FILE,
    ROW_LINE,
    ROW_FLAGS,
    ROW_COLUMNS
};
enum {
    ROWS_PER_CHUNK = 1 << 17
};

void name_writer_flush(struct name_writer *writer, struct output *output)
{
    for (bool done = !writer->rows.count; !done;) {
        struct buffer raw = {0};
        done = strings_encode(&raw, &writer->strings, &writer->strings_written);
        if (done)
            block_append_rows(&raw, BLOCK_LOCATIONS, 0, writer->rows.items,
                              writer->rows.count / ROW_COLUMNS, ROW_COLUMNS);
        output_append(output, (struct chunk){.type = CHUNK_NAMES, .epoch = writer->epoch}, &raw);
    }
    writer->rows.count = 0;
}

static uint64_t intern(struct name_writer *writer, const char *text)
{
    return text ? string_pool_intern(&writer->strings, text) : 0;
}

void name_writer_add(struct name_writer *writer, struct output *output, uint32_t epoch,
                     frame_id frame, const struct location_text *names, size_t count)
{
    u64_vector *rows = &writer->rows;
    bool repeats = rows->count && rows->items[rows->count - ROW_COLUMNS + ROW_FRAME] == frame;
    if (epoch != writer->epoch || repeats || rows->count / ROW_COLUMNS >= ROWS_PER_CHUNK)
        name_writer_flush(writer, output);
    if (epoch != writer->epoch) {
        name_writer_cleanup(writer);
        writer->epoch = epoch;
    }
    for (size_t i = 0; i < count; i++) {
        vector_push(rows, frame);
        vector_push(rows, intern(writer, names[i].symbol));
        vector_push(rows, intern(writer, names[i].unit));
        vector_push(rows, intern(writer, names[i].file));
        vector_push(rows, names[i].line);
        vector_push(rows, names[i].flags);
    }
}

void name_writer_cleanup(struct name_writer *writer)
{
    string_pool_cleanup(&writer->strings);
    vector_free(&writer->rows);
    *writer = (struct name_writer){0};
}

static bool decode_location(uint64_t *row, const struct epoch_ids *ids,
                            const struct catalog *catalog, struct location_text *name)
{
    for (int column = ROW_SYMBOL; column <= ROW_FILE; column++) {
        if (!id_translate(&ids->name_strings, &row[column]))
            return false;
    }
    *name = (struct location_text){
        .symbol = catalog_string(catalog, (string_id)row[ROW_SYMBOL]),
        .unit = catalog_string(catalog, (string_id)row[ROW_UNIT]),
        .file = catalog_string(catalog, (string_id)row[ROW_FILE]),
        .line = (uint32_t)row[ROW_LINE],
        .flags = (uint32_t)row[ROW_FLAGS],
    };
    return true;
}

static bool decode_locations(struct block *block, const struct epoch_ids *ids,
                             struct catalog *catalog)
{
    SCOPED(memory) uint64_t *rows = memory_resize(NULL, block->rows * ROW_COLUMNS, sizeof *rows);
    if (!block_read_rows(block, rows, ROW_COLUMNS))
        return false;
    struct location_text names[MAX_FRAME_LOCATIONS];
    size_t count = 0;
    for (size_t i = 0; i < block->rows; i++) {
        uint64_t *row = rows + i * ROW_COLUMNS;
        if (count == COUNT_OF(names) || !decode_location(row, ids, catalog, &names[count++]))
            return false;
        uint64_t frame = row[ROW_FRAME];
        if (i + 1 < block->rows && row[ROW_COLUMNS + ROW_FRAME] == frame)
            continue;
        // The frame's definition may be in a chunk that was lost.
        if (frame && id_translate(&ids->frames, &frame))
            catalog_name_frame(catalog, (frame_id)frame, names, count);
        count = 0;
    }
    return true;
}

struct error *names_decode(struct cursor in, struct epoch_ids *ids, struct catalog *catalog)
{
    for (struct block block; block_next(&in, &block);) {
        if ((block.type == BLOCK_STRINGS && !strings_decode(&block, &ids->name_strings, catalog)) ||
            (block.type == BLOCK_LOCATIONS && !decode_locations(&block, ids, catalog)))
            return error_new("a block of names is malformed or follows a lost one");
    }
    return cursor_check(&in, "a block of names");
}
