#include "import/import.h"

#include <assert.h>

#include "base/file.h"

#define EPOCH_BYTES MIB(32)

void import_begin(struct import *import, const char *clock, uint64_t begin_ns)
{
    assert(!import->writer);
    info_set(&import->facts, "clock", clock);
    info_set_number(&import->facts, "start_ns", begin_ns);
    import->writer = writer_create(import->output, begin_ns);
    import->catalog = writer_catalog(import->writer);
    import->stream = writer_add_stream(import->writer);
}

void import_emit(struct import *import, enum event_kind kind, uint64_t time_ns, thread_id thread,
                 const void *values)
{
    writer_emit(import->writer, import->stream, schema_of(kind), time_ns, thread, values);
}

bool import_next_epoch(struct import *import)
{
    if (writer_epoch_bytes(import->writer) < EPOCH_BYTES)
        return false;
    writer_start_epoch(import->writer);
    name_writer_flush(&import->names, import->output);
    import->catalog = writer_catalog(import->writer);
    return true;
}

thread_id import_thread(struct import *import, uint32_t pid, uint32_t tid, const char *comm)
{
    string_id name = catalog_intern_string(import->catalog, comm);
    return catalog_intern_thread(import->catalog, (struct thread){pid, tid, 0, name});
}

frame_id import_named_frame(struct import *import, const char *function, const char *module)
{
    struct frame frame = {.kind = FRAME_NAMED};
    frame.module = module && *module ? catalog_intern_module(import->catalog, module, NULL) : 0;
    frame.name = catalog_intern_string(import->catalog, function);
    return catalog_intern_frame(import->catalog, frame);
}

void import_name_frame(struct import *import, frame_id frame, const struct location_text *names,
                       size_t count)
{
    name_writer_add(&import->names, import->output, writer_epoch(import->writer), frame, names,
                    min_u64(count, MAX_FRAME_LOCATIONS));
}

void import_note(struct import *import, const char *format, ...)
{
    SCOPED(memory) char *note = FORMAT_ARGUMENTS(format);
    info_set(&import->facts, INFO_NOTE, note);
}

void import_cut_short(struct import *import, const char *why)
{
    info_set(&import->facts, "import.cut_short", "1");
    import_note(import, "The file was cut short: %s. Whatever came later is missing.", why);
}

static void import_cleanup(struct import *import)
{
    name_writer_cleanup(&import->names);
    writer_cleanup(&import->writer);
    output_cleanup(&import->output);
    info_cleanup(&import->facts);
    string_pool_cleanup(&import->sampled_events);
}

static void list_sampled_events(struct import *import)
{
    SCOPED(buffer) struct buffer list = {0};
    VECTOR_EACH(name, &import->sampled_events.strings)
        buffer_format(&list, "%s%s", list.count ? "," : "", *name);
    if (list.count)
        info_set(&import->facts, "import.events", buffer_text(&list));
}

struct error *import_run(const struct importer *importer, struct input *input,
                         const struct import_options *options, const struct file_settings *file)
{
    static const struct import_options no_options;
    SCOPED(import) struct import import = {.input = input, .options = options ?: &no_options};
    TRY(output_open(file, &import.output));
    info_set(&import.facts, "sonde.version", SONDE_VERSION);
    info_set(&import.facts, "import.format", importer->format);
    struct error *error = importer->run(&import);
    TRY(error_first(input_check(input), error));
    if (!import.writer)
        return error_new("it holds no events");
    if (!info_get(&import.facts, "command"))
        info_format(&import.facts, "command", "(imported from %s)", importer->format);
    list_sampled_events(&import);
    writer_flush(import.writer);
    name_writer_flush(&import.names, import.output);
    output_append_info(import.output, &import.facts);
    output_publish(import.output);
    uint64_t file_bytes;
    return output_finish(import.output, &file_bytes);
}
