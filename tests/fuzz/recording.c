// The recording reader, with the views behind it. Checksums would turn nearly all changes away
// at the door, so input that does not start like a recording is read as edits to the contents of a
// real one's chunks, which are then sealed again.
#include "base/file.h"
#include "export/export.h"
#include "fuzz.h"
#include "page/page.h"

struct open_chunk {
    struct chunk chunk;
    struct buffer raw;
};

typedef VECTOR(struct open_chunk) open_chunks;

static void load_fixture(open_chunks *opened, size_t choice)
{
    static const char *const paths[] = {
        TESTS_DIRECTORY "/fixtures/version-1.sonde", TESTS_DIRECTORY "/fixtures/hang-1.sonde",
        TESTS_DIRECTORY "/fixtures/sources-1.sonde", TESTS_DIRECTORY "/fixtures/repeats-1.sonde"};
    SCOPED(fd) int fd = file_open_regular(paths[choice % COUNT_OF(paths)]);
    SCOPED(vector) chunk_vector chunks = {0};
    chunks_scan(fd, (uint64_t)lseek(fd, 0, SEEK_END), &chunks);
    ZSTD_DCtx *zstd = ZSTD_createDCtx();
    VECTOR_EACH(chunk, &chunks) {
        struct open_chunk next = {*chunk};
        require(chunk_read(fd, zstd, chunk, &next.raw));
        vector_push(opened, next);
    }
    ZSTD_freeDCtx(zstd);
    assert(opened->count);
}

static void edit(struct open_chunk *target, struct cursor *in)
{
    uint8_t how = cursor_u8(in);
    uint16_t place = cursor_u16(in);
    uint8_t value = cursor_u8(in);
    uint64_t *header[] = {&target->chunk.type, &target->chunk.epoch, &target->chunk.stream,
                          &target->chunk.begin_ns};
    if (how >= 240)
        *header[place % COUNT_OF(header)] = value;
    else if (how >= 230)
        target->raw.count = min_u64(target->raw.count, place);
    else if (target->raw.count)
        target->raw.items[place % target->raw.count] = value;
}

static void apply_edits(struct cursor in, struct buffer *file)
{
    static ZSTD_CCtx *zstd;
    zstd = zstd ?: ZSTD_createCCtx();
    SCOPED(vector) open_chunks opened = {0};
    load_fixture(&opened, cursor_u8(&in));
    for (int edits = 0; cursor_left(&in) && edits < 8; edits++)
        edit(&opened.items[cursor_u8(&in) % opened.count], &in);
    file_header_append(file);
    VECTOR_EACH(each, &opened) {
        chunk_append(file, zstd, &each->chunk, &each->raw);
        buffer_cleanup(&each->raw);
    }
}

// One more view, with its usual tables. It may refuse.
static void try_view(struct recording *recording, size_t choice, FILE *out)
{
    size_t count = 1;
    while (all_analyses[count])
        count++;
    struct report_request request = {.analysis = all_analyses[choice % count]};
    SCOPED(report) struct report *report = NULL;
    SCOPED(table_sink) struct table_sink *sink = plain_json_sink(out);
    if (!error_discard(report_create(recording, &request, &report)))
        error_destroy(report_write(report, sink));
    if (choice % 8 == 0 && !error_discard(page_check()))
        error_destroy(page_write(recording, &request, out));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(buffer) struct buffer file = {0};
    if (size && data[0] == 0x89)
        buffer_append(&file, data, size);
    else
        apply_edits(cursor_over(data, size), &file);
    SCOPED(recording) struct recording *recording = NULL;
    if (error_discard(recording_from_bytes(file.items, file.count, &recording)))
        return 0;

    static FILE *nowhere;
    nowhere = nowhere ?: fopen("/dev/null", "we");
    try_view(recording, size, nowhere);
    free(report_to_text(recording, &(struct report_request){.analysis = &analysis_hang},
                        plain_text_sink));
    free(report_to_text(recording, &(struct report_request){.analysis = &analysis_wall},
                        plain_json_sink));
    struct report_request request = {.analysis = &analysis_summary};
    request.tables = (text_vector){(const char *[]){"stacks", "recording", "functions", "threads",
                                                    "lines", "intervals", "callers", "source"},
                                   7 + size % 2};
    free(report_to_text(recording, &request, size % 3 ? plain_json_sink : plain_text_sink));
    request.tables.count = 1;
    request.filter.focus = (text_vector){(const char *[]){"m*"}, 1};
    free(report_to_text(recording, &request, exporter_svg.create));
    return 0;
}
