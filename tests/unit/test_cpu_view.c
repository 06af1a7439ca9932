// The cpu view on recordings whose answers were worked by hand.
#include "base/clock.h"
#include "export/export.h"
#include "unit.h"

struct path_count {
    const char *comm;
    const char *path;
    int samples;
};

static struct recording *finish(struct draft_recording *draft)
{
    SCOPED(buffer) struct buffer bytes = draft_recording_end(draft);
    struct recording *recording = NULL;
    require(recording_from_bytes(bytes.items, bytes.count, &recording));
    return recording;
}

// One sample a millisecond, in the order given.
static struct recording *record_paths(const struct path_count *paths)
{
    struct draft_recording draft;
    draft_recording_begin(&draft, (struct file_settings){0});
    uint32_t stream = writer_add_stream(draft.writer);
    for (uint64_t n = 0; paths->path; paths++) {
        for (int i = 0; i < paths->samples; i++)
            emit_sample(draft.writer, stream, MILLISECONDS(n++), paths->comm,
                        intern_path(writer_catalog(draft.writer), paths->path));
    }
    return finish(&draft);
}

static char *table_of(struct recording *recording, const char *table, struct report_request request,
                      struct table_sink *(*create)(FILE *out))
{
    request.analysis = &analysis_cpu;
    request.tables = (text_vector){&table, 1};
    return report_to_text(recording, &request, create);
}

static void expect_csv(struct recording *recording, const char *table,
                       struct report_request request, const char *rows)
{
    SCOPED(memory) char *csv = table_of(recording, table, request, plain_csv_sink);
    assert_string_equal(strchr(csv, '\n') + 1, rows);
}

static void expect_folded(struct recording *recording, struct filter_settings filter,
                          const char *lines)
{
    SCOPED(memory)
    char *text = table_of(recording, "stacks", (struct report_request){.filter = filter},
                          exporter_folded.create);
    assert_string_equal(text, lines);
}

static const struct path_count recursive[] = {
    {"one", "main;walk;walk;walk;leaf", 5}, {"one", "main;walk", 3}, {"two", "main;leaf", 2}, {0}};

static void recursion_counts_once_in_totals(void **state)
{
    SCOPED(recording) struct recording *recording = record_paths(recursive);
    expect_csv(recording, "functions", (struct report_request){0},
               "leaf,,0.7,0.7,7000000,7000000,7,7,,,\n"
               "walk,,0.3,0.8,3000000,8000000,3,8,,,\n"
               "main,,0,1,0,10000000,0,10,,,\n");
    expect_csv(recording, "functions",
               (struct report_request){.options = {.min_ns = 7500000, .max_ns = 9000000}},
               "walk,,0.3,0.8,3000000,8000000,3,8,,,\n");
}

static void trees_run_both_ways(void **state)
{
    SCOPED(recording) struct recording *recording = record_paths(recursive);
    expect_csv(recording, "tree", (struct report_request){.options.min_tree_ratio = 0.6},
               "0,main,,1,0,10000000,0,10,0,\n"
               "1,walk,,0.8,0.3,8000000,3000000,8,3,\n");
    expect_csv(recording, "callers", (struct report_request){0},
               "0,leaf,,0.7,0.7,7000000,7000000,7,7,\n"
               "1,walk,,0.5,0,5000000,0,5,0,\n"
               "2,walk,,0.5,0,5000000,0,5,0,\n"
               "3,walk,,0.5,0,5000000,0,5,0,\n"
               "4,main,,0.5,0,5000000,0,5,0,\n"
               "1,main,,0.2,0,2000000,0,2,0,\n"
               "0,walk,,0.3,0.3,3000000,3000000,3,3,\n"
               "1,main,,0.3,0,3000000,0,3,0,\n");
}

static void filters_choose_samples(void **state)
{
    SCOPED(recording) struct recording *recording = record_paths(recursive);
    text_vector leaf = {(const char *[]){"l*f"}, 1};
    expect_folded(recording, (struct filter_settings){.focus = leaf},
                  "one;main;walk;walk;walk;leaf 5\ntwo;main;leaf 2\n");
    expect_folded(recording, (struct filter_settings){.excluded_functions = leaf},
                  "one;main;walk 3\n");
    expect_folded(recording, (struct filter_settings){.comms = {(const char *[]){"t*"}, 1}},
                  "two;main;leaf 2\n");
    expect_folded(recording,
                  (struct filter_settings){.begin_ns = MILLISECONDS(6), .end_ns = MILLISECONDS(9)},
                  "one;main;walk 2\ntwo;main;leaf 1\n");
    expect_folded(recording, (struct filter_settings){.cpus = {(uint64_t[]){1}, 1}}, "");
    expect_csv(recording, "intervals",
               (struct report_request){.options.interval_ns = MILLISECONDS(5)},
               "0,5000000,5,5000000,1,leaf\n5000000,10000000,5,5000000,0.6,walk\n");
}

static void a_leaf_reached_by_50000_paths_ranks_first(void **state)
{
    struct draft_recording draft;
    draft_recording_begin(&draft, (struct file_settings){0});
    uint32_t stream = writer_add_stream(draft.writer);
    for (int n = 0; n < 200000; n++) {
        SCOPED(memory)
        char *path = n < 60000 ? string_format("main;outer%d;inner%d;leaf", n % 250, n / 250 % 200)
                               : string_format("main;rival%d", n % 4);
        emit_sample(draft.writer, stream, MILLISECONDS((uint64_t)n), "test",
                    intern_path(writer_catalog(draft.writer), path));
    }
    SCOPED(recording) struct recording *recording = finish(&draft);
    SCOPED(memory)
    char *functions = table_of(recording, "functions", (struct report_request){0}, plain_csv_sink);
    assert_memory_equal(strchr(functions, '\n'), "\nleaf,,0.3,0.3,", 15);
    SCOPED(memory)
    char *callers =
        table_of(recording, "callers", (struct report_request){.options.min_tree_ratio = 0.01},
                 plain_csv_sink);
    assert_memory_equal(strchr(callers, '\n'), "\n0,leaf,,0.3,", 13);
}

static void time_without_samples_is_shown_but_lost_samples_are_not_called_kernel_time(void **state)
{
    struct draft_recording draft;
    draft_recording_begin(&draft, (struct file_settings){0});
    SCOPED(info) struct info info = {0};
    info_set(&info, "cpu.frequency_hz", "1000");
    info_set(&info, "cpu.kernel_sampled", "0");
    info_set(&info, "cpu.time_metered", "1");
    output_append_info(draft.output, &info);
    uint32_t stream = writer_add_stream(draft.writer);
    struct catalog *catalog = writer_catalog(draft.writer);
    for (uint64_t n = 0; n < 200; n++)
        emit_sample(draft.writer, stream, MILLISECONDS(n), "test", intern_path(catalog, "main"));
    writer_emit(
        draft.writer, stream, schema_of(EVENT_LOSS), MILLISECONDS(300), 0,
        &(struct loss_event){MILLISECONDS(100), 100, catalog_intern_string(catalog, LOSS_SAMPLES)});
    writer_emit(draft.writer, stream, schema_of(EVENT_CPU_TIME), SECONDS(1), 1,
                &(struct cpu_time_event){SECONDS(1), SECONDS(1) + MICROSECONDS(500)});
    SCOPED(recording) struct recording *recording = finish(&draft);
    expect_folded(recording, (struct filter_settings){0},
                  "test;[kernel, not sampled] 700\ntest;main 200\n");
    SCOPED(memory)
    char *json = table_of(recording, "events", (struct report_request){0}, plain_json_sink);
    assert_contains(json, "\"cpu_coverage_ratio\":0.1999,\"lost_events\":100");
}

static void names_stay_text_in_every_format(void **state)
{
    SCOPED(recording)
    struct recording *recording = record_paths((struct path_count[]){
        {"a;b\n", "=cmd(\"x\",1);</script><img onerror=&>\033[2J\xff", 1}, {0}});
    const struct report_request plain = {0};
    SCOPED(memory) char *csv = table_of(recording, "functions", plain, plain_csv_sink);
    assert_contains(csv, "\n\"'=cmd(\"\"x\"\",1)\",");
    SCOPED(memory) char *json = table_of(recording, "functions", plain, plain_json_sink);
    assert_contains(json, "&>\\u001B[2J�\"");
    SCOPED(memory) char *text = table_of(recording, "functions", plain, plain_text_sink);
    assert_contains(text, "&>�[2J�\n");
    SCOPED(memory) char *svg = table_of(recording, "stacks", plain, exporter_svg.create);
    assert_contains(svg, "&lt;/script&gt;&lt;img onerror=&amp;&gt;�[2J�");
    assert_null(strstr(svg, "<img"));
    expect_folded(recording, plain.filter, "a:b�;=cmd(\"x\",1);</script><img onerror=&>�[2J� 1\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recursion_counts_once_in_totals),
        cmocka_unit_test(trees_run_both_ways),
        cmocka_unit_test(filters_choose_samples),
        cmocka_unit_test(a_leaf_reached_by_50000_paths_ranks_first),
        cmocka_unit_test(time_without_samples_is_shown_but_lost_samples_are_not_called_kernel_time),
        cmocka_unit_test(names_stay_text_in_every_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
