// What sonde.yml means, and what is said about its mistakes.
#include "base/file.h"
#include "history/config.h"
#include "unit.h"

static struct error *parse(const char *text)
{
    SCOPED(config) struct config config = {0};
    return config_parse(&config, text, strlen(text));
}

static void settings_are_inherited_and_merged(void **state)
{
    SCOPED(buffer) struct buffer text = {0};
    SCOPED(config) struct config config = {0};
    require(file_read(TESTS_DIRECTORY "/fixtures/import/config/sonde.yml", 9999, &text));
    require(config_parse(&config, text.items, text.count));
    const struct benchmark *api = &config.benchmarks.items[1];
    assert_string_equal(config.build.items[1], "make data");
    assert_int_equal(config.benchmarks.items[0].max_time_ns, SECONDS(30));
    assert_int_equal(api->max_time_ns, SECONDS(60));
    assert_true(api->pin && api->threshold_ratio == 0.03 && api->workloads.count == 3);
    assert_true(api->metrics.items[METRIC_CPU].threshold_ratio == 0.1);
    assert_true(api->metrics.items[3].higher_is_better);
    assert_string_equal(api->metrics.items[4].source, "cpu");
}

#define BENCHMARK "benchmarks:\n  a:\n    command: x\n    "

static void mistakes_have_a_line_and_a_remedy(void **state)
{
    static const char *const cases[][2] = {
        {"", "line 1: name a benchmark"},
        {"bulid: make", "line 1: unknown key 'bulid'; did you mean 'build'?"},
        {"benchmarks:\n  - a", "line 1: benchmarks: name a benchmark"},
        {"benchmarks:\n  a:\n    pin: yes", "line 2: a: `command` is missing"},
        {"benchmarks:\n\ta: 1", "line 2: found character that cannot start any token"},
        {"build: a\n\nbuild: b", "line 3: 'build' is already set on line 1"},
        {"build: a\n---\nbuild: b", "line 2: a second document"},
        {"\nbuild: caf\xe9 x", "line 2: invalid trailing UTF-8 octet; save the file as UTF-8"},
        {"build:\n  - echo a: b", "line 2: expected text; put it in quotes"},
        {BENCHMARK "threshold: 0.05",
         "line 4: threshold: '0.05' is not a percentage; write it like 5%"},
        {BENCHMARK "max_time: soon", "line 4: max_time: 'soon' is not a duration"},
        {BENCHMARK "server: s", "`ready` is missing"},
        {BENCHMARK "workloads: {type: intger}",
         "line 4: type: unknown type 'intger'; did you mean 'integer'?"},
        {BENCHMARK "workloads: {type: integer, min_range: 1}", "`max_range` is missing"},
        {BENCHMARK "workloads: {type: integer, min_range: 5, max_range: 1}", "minimum is above"},
        {BENCHMARK "workloads: {type: integer, min_range: 1, max_range: 9999}", "larger step"},
        {BENCHMARK "metrics: {m: {pattern: '[0-9]+'}}", "put the number in brackets"},
        {BENCHMARK "metrics: {m: {pattern: '(\\d+)'}}", "for a digit write [0-9]"},
        {BENCHMARK "metrics: {m: {view: cpu, table: functions, column: self_n}}",
         "did you mean 'self_ns'?"},
        {"a: &a [1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c "
         "[*b,*b,*b,*b,*b,*b,*b,*b]\n"
         "d: &d [*c,*c,*c,*c,*c,*c,*c,*c]\ne: &e [*d,*d,*d,*d,*d,*d,*d,*d]\nf: [*e,*e,*e,*e]",
         "more than 100000 values"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_error(parse(cases[i][0]), cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_are_inherited_and_merged),
        cmocka_unit_test(mistakes_have_a_line_and_a_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
