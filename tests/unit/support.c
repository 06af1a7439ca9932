#include "support.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "render/render.h"

void require(struct error *error)
{
    if (error) {
        fprintf(stderr, "unexpected error: %s\n", error->message);
        abort();
    }
}

uint64_t next_random(uint64_t *state)
{
    return hash_u64(++*state);
}

void draft_recording_begin(struct draft_recording *draft, struct file_settings settings)
{
    draft->folder = string_copy("/tmp/sonde-unit-XXXXXX");
    if (!mkdtemp(draft->folder))
        require(error_from_errno("mkdtemp"));
    settings.path = draft->path = string_format("%s/test.sonde", draft->folder);
    require(output_open(&settings, &draft->output));
    output_publish(draft->output);
    draft->writer = writer_create(draft->output, 0);
}

struct buffer draft_recording_end(struct draft_recording *draft)
{
    uint64_t size;
    struct buffer bytes = {0};
    writer_flush(draft->writer);
    require(output_finish(draft->output, &size));
    require(file_read(draft->path, size, &bytes));
    writer_destroy(draft->writer);
    output_destroy(draft->output);
    unlink(draft->path);
    if (rmdir(draft->folder) < 0)
        require(error_from_errno("a file was left in %s", draft->folder));
    free(draft->path);
    free(draft->folder);
    return bytes;
}

stack_id intern_path(struct catalog *catalog, const char *path)
{
    SCOPED(memory) char *copy = string_copy(path);
    stack_id stack = 0;
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, ";"));) {
        struct frame frame = {.kind = FRAME_NAMED, .name = catalog_intern_string(catalog, name)};
        stack = catalog_intern_stack(catalog, stack, catalog_intern_frame(catalog, frame));
    }
    return stack;
}

void emit_sample(struct writer *writer, uint32_t stream, uint64_t time_ns, const char *comm,
                 stack_id stack)
{
    struct catalog *catalog = writer_catalog(writer);
    thread_id thread = catalog_intern_thread(
        catalog, (struct thread){7, 7, 1, catalog_intern_string(catalog, comm)});
    struct sample_event sample = {
        .stack = stack,
        .event = catalog_intern_string(catalog, "cpu-clock"),
        .weight = MILLISECONDS(1),
    };
    writer_emit(writer, stream, schema_of(EVENT_SAMPLE), time_ns, thread, &sample);
}

struct error *recording_from_bytes(const void *bytes, size_t size, struct recording **result)
{
    int fd = memfd_create("recording", MFD_CLOEXEC);
    require(fd_write_all(fd, bytes, size));
    return recording_open(fd, result);
}

char *report_to_text(struct recording *recording, const struct report_request *request,
                     struct table_sink *(*create)(FILE *out))
{
    SCOPED(report) struct report *report = NULL;
    SCOPED(error) struct error *error = report_create(recording, request, &report);
    if (error)
        return string_format("error: %s", error->message);
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    SCOPED(table_sink) struct table_sink *sink = create(out);
    require(report_write(report, sink));
    fclose(out);
    return text;
}

struct table_sink *plain_text_sink(FILE *out)
{
    return text_sink_create((struct render_settings){.out = out});
}

struct table_sink *plain_json_sink(FILE *out)
{
    return json_sink_create((struct render_settings){.out = out});
}

struct table_sink *plain_csv_sink(FILE *out)
{
    return csv_sink_create((struct render_settings){.out = out});
}
