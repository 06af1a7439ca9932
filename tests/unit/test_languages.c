// The cpu view on recordings with frames of other languages, whose answers were worked by hand.
#include "base/clock.h"
#include "unit.h"

#define APP "/srv/app.py"
#define NUMPY "/venv/lib/python3.11/site-packages/numpy/core.py"

// A frame of Python has a file. Otherwise it is native, or a marker if its name is in brackets.
struct written_frame {
    const char *name;
    const char *file;
    uint32_t line;
    uint32_t flags;
};

struct written_stack {
    int samples;
    enum stack_ending ending;
    struct written_frame frames[6]; // outermost first
};

static frame_id intern_written(struct catalog *catalog, const struct written_frame *written)
{
    if (*written->name == '[')
        return catalog_intern_marker(catalog, written->name);
    struct frame frame = {.offset = written->line,
                          .kind = written->file ? FRAME_PYTHON : FRAME_NAMED,
                          .flags = written->flags};
    frame.module = catalog_intern_module(catalog, written->file ? "app" : "libfast.so", NULL);
    frame.name = catalog_intern_string(catalog, written->name);
    frame.file = catalog_intern_string(catalog, written->file ?: "");
    return catalog_intern_frame(catalog, frame);
}

// One sample a millisecond.
static struct recording *record_stacks(const struct written_stack *stacks)
{
    struct draft_recording draft;
    draft_recording_begin(&draft, (struct file_settings){0});
    uint32_t stream = writer_add_stream(draft.writer);
    struct catalog *catalog = writer_catalog(draft.writer);
    thread_id thread = catalog_intern_thread(catalog, (struct thread){7, 7, 1});
    for (uint64_t n = 0; stacks->samples; stacks++) {
        struct sample_event sample = {.ending = stacks->ending,
                                      .event = catalog_intern_string(catalog, "cpu-clock"),
                                      .weight = MILLISECONDS(1)};
        for (const struct written_frame *frame = stacks->frames; frame->name; frame++)
            sample.stack = catalog_intern_stack(catalog, (stack_id)sample.stack,
                                                intern_written(catalog, frame));
        for (int i = 0; i < stacks->samples; i++)
            writer_emit(draft.writer, stream, schema_of(EVENT_SAMPLE), MILLISECONDS(n++), thread,
                        &sample);
    }
    SCOPED(buffer) struct buffer bytes = draft_recording_end(&draft);
    struct recording *recording = NULL;
    require(recording_from_bytes(bytes.items, bytes.count, &recording));
    return recording;
}

static char *table_of(struct recording *recording, const char *table,
                      struct analysis_options options, struct table_sink *(*create)(FILE *out))
{
    struct report_request request = {&analysis_cpu, {&table, 1}, .options = options};
    return report_to_text(recording, &request, create);
}

static const struct analysis_options plain;

static const struct written_stack script[] = {
    {5, STACK_WHOLE, {{"main", APP, 3}, {"sort", NUMPY, 90}, {"quicksort"}}},
    {1, STACK_READ_LATE, {{"main", APP, 3}, {"sort", NUMPY, 90}}},
    {3, STACK_READ_LATE, {{"main", APP, 4}, {"evaluate", .flags = FRAME_OF_INTERPRETER}}},
    {1, STACK_UNREAD, {{"[python, not read]"}, {"quicksort"}}},
    {0},
};

static void a_line_has_its_libraries_time_beside_its_own(void **state)
{
    SCOPED(recording) struct recording *recording = record_stacks(script);
    SCOPED(memory) char *csv = table_of(recording, "lines", plain, plain_csv_sink);
    assert_string_equal(csv, "file,line,function,share_ratio,cpu_ns,samples,with_libraries_ratio,"
                             "with_libraries_ns,with_libraries_samples,is_own,language\n" //
                        APP ",3,main,0,0,0,0.6,6000000,6,true,python\n"                   //
                        NUMPY ",90,sort,0.1,1000000,1,0.6,6000000,6,false,python\n"       //
                        APP ",4,main,0.3,3000000,3,0.3,3000000,3,true,python\n");
    SCOPED(memory)
    char *summary =
        report_to_text(recording, &(struct report_request){&analysis_summary}, plain_text_sink);
    assert_contains(summary, "60.0% of the samples are at app.py:3, in main, or in the libraries");
    assert_null(strstr(summary, "quicksort itself"));
}

static void all_frames_gives_the_interpreter_its_time_back(void **state)
{
    SCOPED(recording) struct recording *recording = record_stacks(script);
    SCOPED(memory) char *hidden = table_of(recording, "functions", plain, plain_csv_sink);
    assert_contains(hidden, "\nmain,app,0.3,0.9,3000000,9000000,3,9,,,python\n");
    assert_contains(hidden, "\n\"[python, not read]\",,0,0.1,0,1000000,0,1,,,\n");
    assert_null(strstr(hidden, "evaluate"));
    SCOPED(memory)
    char *all = table_of(recording, "functions", (struct analysis_options){.all_frames = true},
                         plain_csv_sink);
    assert_contains(all, "\nevaluate,libfast.so,0.3,0.3,3000000,3000000,3,3,,,native\n");
    assert_contains(all, "\nmain,app,0,0.9,");
}

static void late_stacks_are_whole_and_unread_ones_are_not(void **state)
{
    SCOPED(recording) struct recording *recording = record_stacks(script);
    SCOPED(memory) char *json = table_of(recording, "events", plain, plain_json_sink);
    assert_contains(json, "\"whole_stack_ratio\":0.9,");
    assert_contains(json, "\"late_stack_ratio\":0.4,\"unread_stack_ratio\":0.1,");
    SCOPED(memory) char *text = table_of(recording, "events", plain, plain_text_sink);
    assert_contains(text, "90.0% whole stacks, 40.0% read late, 10.0% not read, ");
    assert_contains(text, "note: 40.0% of stacks were read late");
    assert_contains(text, "note: 10.0% of stacks have only native frames");
    assert_null(strstr(text, "sudo")); // the recording names no remedy, as with root's
}

static void a_cut_among_such_frames_gets_no_advice_on_compilers(void **state)
{
    SCOPED(recording)
    struct recording *recording = record_stacks((struct written_stack[]){
        {1, STACK_CUT_NO_RULE, {{"main", APP, 3}, {FRAME_NAME_CUT}, {"quicksort"}}},
        {2, STACK_CUT_NO_RULE, {{FRAME_NAME_CUT}, {"main", APP, 3}}},
        {1, STACK_CUT_DEPTH, {{"main", APP, 3}}},
        {0}});
    SCOPED(memory) char *text = table_of(recording, "events", plain, plain_text_sink);
    assert_contains(text, "25.0% of stacks lack native frames at [cut]");
    assert_contains(text, "50.0% of stacks start at [cut] in the runtime's code");
    assert_null(strstr(text, "frame-pointer"));
    assert_null(strstr(text, "copied with a sample"));
}

static void a_cut_is_explained_by_its_outermost_marker(void **state)
{
    SCOPED(recording)
    struct recording *recording = record_stacks((struct written_stack[]){
        {3, STACK_CUT_DEPTH, {{FRAME_NAME_CUT}, {"main", APP, 3}, {FRAME_NAME_CUT}, {"quicksort"}}},
        {1, STACK_CUT_DEPTH, {{"main", APP, 3}}},
        {0}});
    SCOPED(memory) char *text = table_of(recording, "events", plain, plain_text_sink);
    assert_contains(text, "75.0% of stacks start at [cut]: they have more Python frames");
    assert_contains(text, "25.0% of stacks have all their Python frames");
}

static void only_samples_without_lines_get_advice_on_lines(void **state)
{
    const char *table = "lines";
    struct report_request request = {&analysis_cpu, {&table, 1}, .explains_empty = true};
    SCOPED(recording) struct recording *empty = record_stacks((struct written_stack[]){{0}});
    SCOPED(memory) char *without = report_to_text(empty, &request, plain_text_sink);
    assert_contains(without, "The lines table is empty");
    assert_null(strstr(without, "built with -g"));
    SCOPED(recording)
    struct recording *native =
        record_stacks((struct written_stack[]){{1, STACK_WHOLE, {{"quicksort"}}}, {0}});
    SCOPED(memory) char *with = report_to_text(native, &request, plain_text_sink);
    assert_contains(with, "built with -g");
}

static void text_has_the_language_only_where_there_are_several(void **state)
{
    SCOPED(recording) struct recording *mixed = record_stacks(script);
    SCOPED(memory) char *several = table_of(mixed, "functions", plain, plain_text_sink);
    assert_contains(several, "  language  function\n");
    SCOPED(recording)
    struct recording *pure =
        record_stacks((struct written_stack[]){{1, STACK_WHOLE, {{"main", APP, 3}}}, {0}});
    SCOPED(memory) char *one = table_of(pure, "functions", plain, plain_text_sink);
    assert_null(strstr(one, "language"));
    SCOPED(memory) char *refusal = table_of(pure, "disassembly", plain, plain_text_sink);
    assert_contains(refusal, "error: main is Python, of which sonde has no machine code");
}

// Each side is "name module unit" for each function, with commas between them.
static void expect_paired_labels(const char *old, const char *new, const char *labels)
{
    struct function_table *tables[] = {function_table_create(NULL), function_table_create(NULL)};
    for (size_t side = 0; side < COUNT_OF(tables); side++) {
        SCOPED(memory) char *copy = string_copy(side ? new : old);
        for (char *rest = copy, *unit; (unit = strsep(&rest, ","));) {
            const char *name = strsep(&unit, " ");
            const char *module = strsep(&unit, " ");
            function_table_add(tables[side],
                               (struct function){name, name, module, unit, .kind = STEP_PYTHON});
        }
    }
    function_tables_pair(tables[0], tables[1]);
    SCOPED(buffer) struct buffer found = {0};
    for (size_t side = 0; side < COUNT_OF(tables); side++) {
        for (function_id id = 1; id < function_table_count(tables[side]); id++)
            buffer_format(&found, "%s%s",
                          id > 1 ? ","
                          : side ? " | "
                                 : "",
                          function_table_get(tables[side], id)->label);
        function_table_destroy(tables[side]);
    }
    assert_string_equal(buffer_text(&found), labels);
}

static void namesakes_are_matched_although_their_lines_moved(void **state)
{
    expect_paired_labels("run a /1/a.py:5,run a /1/a.py:9", "run a /2/a.py:12,run a /2/a.py:7",
                         "run (a.py:7),run (a.py:12) | run (a.py:12),run (a.py:7)");
    // One was not sampled, and nothing moved.
    expect_paired_labels("run a a.py:9", "run a a.py:5,run a a.py:9",
                         "run (a.py:9) | run (a.py:5),run (a.py:9)");
    // Nothing says which is which, so they are added up.
    expect_paired_labels("run a a.py:8", "run a a.py:5,run a a.py:9", "run | run,run");
    expect_paired_labels("run a a.py:5,run a a.py:9", "run a a.py:9,run a a.py:13",
                         "run,run | run,run");
}

static void namesakes_are_matched_across_checkouts(void **state)
{
    expect_paired_labels("main m /old/m.js,f i /old/i.js,f i /old/lib/i.js",
                         "main m /x/new/m.js,f i /x/new/lib/i.js,f i /x/new/i.js",
                         "main,f (i.js),f (lib/i.js) | main,f (lib/i.js),f (i.js)");
    // These are other files of one checkout.
    expect_paired_labels("f i /p/a/i.js,f i /p/b/i.js", "f i /p/a/i.js,f i /p/c/i.js",
                         "f (/p/a/i.js),f (/p/b/i.js) | f (/p/a/i.js),f (/p/c/i.js)");
}

static void namesakes_of_other_modules_stay_apart_in_a_pair(void **state)
{
    expect_paired_labels("run a a.py,run b b.py", "run b b.py", "run (a),run (b) | run (b)");
    expect_paired_labels("<module> old old.py,<module> json json.py",
                         "<module> new new.py,<module> json json.py",
                         "<module>,<module> (json) | <module>,<module> (json)");
}

static void a_pattern_may_name_the_file_or_the_module(void **state)
{
    const struct function run = {"run", "run", "pkg.jobs", "/srv/pkg/jobs.py:12"};
    const char *const patterns[] = {"run (jobs.py:12)", "run (jobs.py)", "run (/srv/pkg/jobs.py)",
                                    "run (pkg.jobs)"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        assert_true(function_matches(&run, patterns[i]));
    assert_false(function_matches(&run, "run (jobs.py:1)"));
    assert_false(function_matches(&run, "run ()"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_has_its_libraries_time_beside_its_own),
        cmocka_unit_test(all_frames_gives_the_interpreter_its_time_back),
        cmocka_unit_test(late_stacks_are_whole_and_unread_ones_are_not),
        cmocka_unit_test(a_cut_among_such_frames_gets_no_advice_on_compilers),
        cmocka_unit_test(a_cut_is_explained_by_its_outermost_marker),
        cmocka_unit_test(only_samples_without_lines_get_advice_on_lines),
        cmocka_unit_test(text_has_the_language_only_where_there_are_several),
        cmocka_unit_test(namesakes_are_matched_although_their_lines_moved),
        cmocka_unit_test(namesakes_are_matched_across_checkouts),
        cmocka_unit_test(namesakes_of_other_modules_stay_apart_in_a_pair),
        cmocka_unit_test(a_pattern_may_name_the_file_or_the_module),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
