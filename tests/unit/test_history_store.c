// One suite for every history store. With a URL for its argument it tests that store, which must be
// empty; the scenarios of the fleet run it so.
#include <math.h>
#include <sys/mman.h>

#include "base/child.h"
#include "base/file.h"
#include "history/store_clickhouse.h"
#include "unit.h"

#define ODD "it's \"odd\" \\n\n\t{results} %s"

static struct history_store *store;

static void show_result(void *context, const struct result *result)
{
    buffer_format(context, "%s|%s|%d|%s|%s|%s|%g|%s|%s|%d", result->id, result->origin.commit,
                  result->origin.dirty, result->origin.machine, result->benchmark, result->job,
                  result->size, result->metric, result->unit, result->higher_is_better);
    VECTOR_EACH(value, &result->values)
        buffer_format(context, " %.17g", *value);
    buffer_append_text(context, ";");
}

static void assert_results(const char *commit, const char *expected)
{
    SCOPED(buffer) struct buffer shown = {0};
    require(store->does->list_results(store, commit, show_result, &shown));
    assert_string_equal(buffer_text(&shown), expected);
}

static void results_come_back_once_and_oldest_first(void **state)
{
    double values[] = {0.1, 3e300};
    const struct result results[] = {
        {"b", {"new", true, ODD, 20}, "sort", "sort 5", 5, "wall", "ns", false, {values, 2}},
        {"a", {ODD, false, "m", 10}, ODD, "", NAN, "rate", "", true},
    };
    assert_results(NULL, "");
    require(store->does->add_results(store, results, 2));
    struct result again = results[0];
    again.metric = "changed";
    require(store->does->add_results(store, &again, 1));
#define FIRST "a|" ODD "|0|m|" ODD "||nan|rate||1;"
#define SECOND \
    "b|new|1|" ODD "|sort|sort 5|5|wall|ns|0 0.10000000000000001 3.0000000000000002e+300;"
    assert_results(NULL, FIRST SECOND);
    assert_results(ODD, FIRST);
    assert_results("absent", "");
}

static void show_recording(void *context, const struct stored_recording *recording)
{
    buffer_format(context, "%s|%s|%s|%s|%zu;", recording->id, recording->origin.commit,
                  recording->name, recording->source, (size_t)recording->bytes);
}

static void assert_recordings(const char *commit, const char *expected)
{
    SCOPED(buffer) struct buffer shown = {0};
    require(store->does->list_recordings(store, commit, show_recording, &shown));
    assert_string_equal(buffer_text(&shown), expected);
}

static void add_and_read(const char *id, const char *commit, size_t size, uint64_t seed)
{
    SCOPED(buffer) struct buffer bytes = {0};
    while (bytes.count < size)
        buffer_fixed(&bytes, next_random(&seed), 8);
    SCOPED(fd) int in = memfd_create("in", 0);
    SCOPED(fd) int out = memfd_create("out", 0);
    require(fd_write_all(in, bytes.items, size));
    lseek(in, 0, SEEK_SET);
    struct stored_recording recording = {id, {commit, false, "m", size}, ODD, "cpu", size};
    for (int i = 0; i < 2; i++)
        require(store->does->add_recording(store, &recording, in));
    require(store->does->read_recording(store, id, out));
    SCOPED(buffer) struct buffer back = {0};
    lseek(out, 0, SEEK_SET);
    require(fd_read_all(out, 2 * size, &back));
    assert_int_equal(back.count, size);
    assert_memory_equal(back.items, bytes.items, size);
}

static void recordings_are_kept_whole_until_removed(void **state)
{
    add_and_read("large", "one", 9000001, 1);
    add_and_read("small", "two", 10, 2);
    assert_recordings(NULL, "small|two|" ODD "|cpu|10;large|one|" ODD "|cpu|9000001;");
    require(store->does->remove_recording(store, "large"));
    assert_recordings("one", "");
    assert_error(store->does->read_recording(store, "large", -1), "large");
    assert_error(store->does->remove_recording(store, "large"), "no recording has the id");
    add_and_read("large", "one", 77, 3);
    assert_recordings("one", "large|one|" ODD "|cpu|77;");
}

int main(int count, char **words)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_come_back_once_and_oldest_first),
        cmocka_unit_test(recordings_are_kept_whole_until_removed),
    };
    char folder[] = "/tmp/sonde-test-XXXXXX";
    require(count > 1 ? clickhouse_store_open(words[1], &store)
                      : sqlite_store_open(mkdtemp(folder), &store));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    history_store_destroy(store);
    SCOPED(buffer) struct buffer nothing = {0};
    if (count == 1)
        require(child_output((const char *[]){"rm", "-r", folder, NULL}, 1, &nothing));
    return failures;
}
