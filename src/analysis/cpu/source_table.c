// One function's source lines, with their cost.
#include "analysis/cpu/listing.h"
#include "analysis/source_file.h"
#include "read/source_paths.h"

enum {
    CONTEXT_LINES = 3
};

static bool has_line(const struct catalog *catalog, frame_id frame, size_t location)
{
    struct locations locations = catalog_locations(catalog, frame);
    return location < locations.count && locations.items[location].file &&
           locations.items[location].line;
}

// A file and a line, or 0.
static uint64_t line_key(const struct catalog *catalog, frame_id frame, uint32_t found)
{
    if (!found || !has_line(catalog, frame, found - 1))
        return 0;
    const struct location *location = &catalog_locations(catalog, frame).items[found - 1];
    return key_pair(location->file, location->line);
}

static const char *open_source(struct cpu_profile *profile, string_id recorded,
                               struct source_file *file)
{
    const struct analysis_context *context = profile->context;
    SCOPED(memory)
    char *path = source_path_find(&context->options->source_maps,
                                  catalog_string(context->catalog, recorded));
    source_file_cleanup(file);
    SCOPED(error) struct error *error = source_file_read(file, path);
    if (error && source_path_is_stand_in(path))
        quality_note(context->quality, "%s is no file, so its lines have no text.", path);
    else if (error)
        quality_note(context->quality, "Cannot show %s. %s", error->message,
                     source_path_advice(path));
    else if (file->modified_unix_ns > info_number(context->info, "start_unix_ns", UINT64_MAX))
        quality_note(context->quality,
                     "%s is newer than the recording, so its lines may not be those that ran.",
                     path);
    return string_pool_keep(&profile->source.strings, path);
}

// Adds a row for each of the sorted `keys` and the lines around it, and notes each key's row.
static void add_rows(struct cpu_profile *profile, const u64_vector *keys, struct map *rows)
{
    struct listing *listing = &profile->source;
    SCOPED(source_file) struct source_file file = {0};
    const char *path = NULL;
    uint64_t next_key = 0;
    VECTOR_EACH(key, keys) {
        string_id file_id = (string_id)(*key >> 32);
        uint32_t line = (uint32_t)*key;
        if (next_key >> 32 != file_id) {
            path = open_source(profile, file_id, &file);
            next_key = key_pair(file_id, 1);
        }
        uint64_t around = source_file_line(&file, line) ? CONTEXT_LINES : 0;
        if (!around && file.modified_unix_ns)
            quality_note(profile->context->quality,
                         "%s lacks lines that ran, so it is not the file that was recorded.", path);
        uint64_t last = around ? min_u64(line + around, file.lines.count) : line;
        for (uint64_t at = max_u64((uint32_t)next_key, excess_u64(line, around)); at <= last;
             at++) {
            const char *text = source_file_line(&file, at);
            vector_push(&listing->rows,
                        (struct listing_row){
                            .place = path,
                            .line = (uint32_t)at,
                            .text = text ? string_pool_keep(&listing->strings, text) : NULL,
                        });
            map_put(rows, key_pair(file_id, (uint32_t)at))->number = listing->rows.count;
            next_key = key_pair(file_id, (uint32_t)min_u64(at + 1, UINT32_MAX));
        }
    }
}

static struct error *prepare_source(void *state)
{
    struct cpu_profile *profile = state;
    const struct catalog *catalog = profile->context->catalog;
    struct listing_choice choice;
    TRY(listing_choose(profile, has_line, &choice));
    function_id function = profile->source.function = choice.listable;
    enum step_kind kind = function_table_get(profile->context->functions, choice.costliest)->kind;
    if (!function)
        return listing_lacks(profile, step_kind_is_source(kind)
                                          ? "source lines, since its runtime keeps none"
                                          : "source lines; build with -g or install debug symbols");
    SCOPED(memory) uint32_t *found = listing_find_frames(profile, function);
    SCOPED(vector) u64_vector keys = {0};
    for (frame_id frame = 1; frame < catalog->frames.count; frame++) {
        if (line_key(catalog, frame, found[frame]))
            vector_push(&keys, line_key(catalog, frame, found[frame]));
    }
    vector_sort(&keys, compare_leading_u64);
    SCOPED(map) struct map rows = {0};
    add_rows(profile, &keys, &rows);

    SCOPED(memory)
    struct frame_place *places = NEW_ARRAY(struct frame_place, catalog->frames.count);
    for (frame_id frame = 1; frame < catalog->frames.count; frame++) {
        const union map_value *row = map_find(&rows, line_key(catalog, frame, found[frame]));
        if (row)
            places[frame] = (struct frame_place){(uint32_t)row->number, found[frame] == 1};
    }
    listing_add_costs(profile, places, &profile->source);
    return NULL;
}

static void fill_source(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    listing_emit(profile, &profile->source, sink);
}

const struct table_maker cpu_source_table = {
    {"source", "Source",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
                             {"file", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
                             {"line", COLUMN_ID, COLUMN_KEY},
                             {"text", COLUMN_TEXT, COLUMN_LABEL},
                             LISTING_COST_COLUMNS},
     TABLE_ON_REQUEST | TABLE_LISTING},
    fill_source,
    prepare_source,
    .refuses = FILTER_DURATIONS,
};
