#include "read/reading.h"

#include "store/event_reader.h"

struct error *reading_open(struct recording *recording, struct reading_settings settings,
                           struct reading **result)
{
    static const struct filter_settings no_filter;
    static const text_vector no_directories;
    const text_vector *directories = settings.symbol_directories ?: &no_directories;
    struct catalog *catalog = recording_catalog(recording);
    const struct info *info = recording_info(recording);
    SCOPED(reading) struct reading *reading = NEW(struct reading);
    *reading = (struct reading){
        .recording = recording,
        .catalog = catalog,
        .info = info,
        .contents = contents_of(info),
        .begin_ns = recording_begin_ns(recording),
        .end_ns = recording_end_ns(recording),
        .functions = function_table_create(catalog),
        .threads = thread_table_create(recording),
        .names = {.catalog = catalog,
                  .replace = settings.rename || directories->count,
                  .search = {.directories = directories}},
    };
    reading->hidden_frames =
        (struct hidden_frames){catalog, .hides_interpreters = !settings.all_frames,
                               .hides_probes = reading->contents & CONTENT_PROBES};
    filter_init(&reading->filter, settings.filter ?: &no_filter, catalog, reading->functions,
                reading->begin_ns);
    TRY(late_names_add_kernel(&reading->names, settings.kallsyms, info));
    // If one reader opens then all do, so scans cannot fail.
    SCOPED(event_reader) struct event_reader *reader = NULL;
    TRY(event_reader_open(recording, (struct event_query){0}, &reader));
    *result = MOVE(reading);
    return NULL;
}

void reading_destroy(struct reading *reading)
{
    hidden_frames_cleanup(&reading->hidden_frames);
    late_names_cleanup(&reading->names);
    filter_cleanup(&reading->filter);
    thread_table_destroy(reading->threads);
    function_table_destroy(reading->functions);
    free(reading);
}

void reading_label_all_functions(struct reading *reading)
{
    if (reading->has_all_labels)
        return;
    reading->has_all_labels = true;
    recording_load_catalog(reading->recording);
    late_names_update(&reading->names);
    for (frame_id frame = 1; frame < reading->catalog->frames.count; frame++)
        function_table_of_frame(reading->functions, frame);
    function_table_label(reading->functions);
}

void reading_prepare_events(struct reading *reading, struct event_batch events)
{
    late_names_update(&reading->names);
    hidden_frames_apply(&reading->hidden_frames, events);
}
