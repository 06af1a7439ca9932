#include <fnmatch.h>

#include "analysis/txn/series.h"
#include "base/text.h"
#include "capture/probes/pfm_names.h"
#include "model/probe_wire.h"
#include "state/metrics.h"
#include "state/transactions.h"
#include "unit.h"

struct script {
    struct catalog *catalog;
    struct buffer told;
};

static void tell(void *context, const struct transaction *transaction)
{
    static const char *const fates[] = {"", "unfinished:", "headless:", "lost:", "skipped:"};
    struct script *script = context;
    buffer_format(&script->told, "%s%s", script->told.count ? " " : "", fates[transaction->fate]);
    for (size_t i = 0; i < transaction->step_count; i++)
        buffer_append_text(&script->told,
                           catalog_string(script->catalog, transaction->steps[i].name));
}

// A word is a thread's digit, then a role's sign, a one-letter name and a token's digit; or "!" for
// a loss, or "$" for the thread's end.
static void check(const char *words, const char *begin, const char *end, const char *expected)
{
    static const char signs[] = ".()sr+";
    struct script script = {catalog_create()};
    struct txn_assembler *assembler = txn_assembler_create(
        script.catalog, (struct txn_rules){begin, end, .on_transaction = tell, .context = &script});
    SCOPED(memory) char *copy = string_copy(words);
    char *rest = copy;
    struct event event = {0};
    for (const char *word; (word = strsep(&rest, " ")); event.time_ns++) {
        event.thread = catalog_intern_thread(script.catalog, (struct thread){1, (uint32_t)word[0]});
        struct loss_event loss = {.what = catalog_intern_string(script.catalog, LOSS_PROBES)};
        struct probe_data_event hit = {0};
        event.kind = word[1] == '!'   ? EVENT_LOSS
                     : word[1] == '$' ? EVENT_THREAD_END
                                      : EVENT_PROBE_DATA;
        event.loss = &loss;
        if (event.kind == EVENT_PROBE_DATA) {
            hit.name = catalog_intern_string(script.catalog, (char[]){word[2], 0});
            hit.role = (uint64_t)(strchr(signs, word[1]) - signs);
            hit.a = word[3] ? (uint64_t)(word[3] - '0') : 0;
            event.probe_data = &hit;
        }
        txn_assembler_take(assembler, &event);
    }
    txn_assembler_finish(assembler);
    assert_string_equal(buffer_text(&script.told), expected);
    txn_assembler_destroy(assembler);
    buffer_cleanup(&script.told);
    catalog_destroy(script.catalog);
}

static void nesting_and_threads(void **state)
{
    check("1.x 1(a 1.b 1(c 1.d 1)e 1.f 1)g 1.y", NULL, NULL, "cde abfg");
    check("1(a 2(c 1.b 2)d 1)e", NULL, NULL, "cd abe");
    check("1(a 1(b 1sc1 1)d 2re1 2)f", NULL, NULL, "ad bcef");
}

static void fan_out(void **state)
{
    check("1(a 1sb1 2rc1 3rd1 3)e 2sf2 1rg2 1)h", NULL, NULL, "abde abcfgh");
    check("1(a 1+b1 1)c 2rd1 2)e", NULL, NULL, "abc abde");
}

static void what_is_not_whole_says_why(void **state)
{
    check("1)a", NULL, NULL, "headless:a");
    check("1(a 1sb1", NULL, NULL, "unfinished:ab");
    check("1(a 1$ 1)b", NULL, NULL, "unfinished:a headless:b");
    // A token from before the recording must not end the transaction around it.
    check("1(a 1rb0 1.c 1)d 1)e", NULL, NULL, "headless:bcd ae");
    check("1(a 2(b 1! 1)c 2)d", NULL, NULL, "lost:a headless:c bd");
    check("1(a 1sb1 2! 1(c 1sd2", NULL, NULL, "lost:ab unfinished:cd");
}

static void any_probe_can_be_a_boundary(void **state)
{
    check("1.a 1.b 1.c 1.a 1.a 1.c 1.c", "a", "c", "abc unfinished:a ac headless:c");
    check("1.a 1.b 1.a 1.a", "a", "a", "aba aa unfinished:a");
    check("1(a 1.b 1sc1 2rd1 2.e 2)f", "b", "e", "bcde");
    check("1(a 1.b 1sc1 2rd1 2.e 2)f", NULL, "c", "abc");
    check("1(a 1.b 1sc1 2rd1 2.e 2)f", "d", NULL, "def");
    check("1(a 1.b 1(c 1.d 1)e 1)f", "b", "d", "bcd");
}

static void count_fates(void *context, const struct transaction *transaction)
{
    ((uint64_t *)context)[transaction->fate]++;
    assert_true(transaction->step_count <= MAX_TXN_STEPS);
    assert_true(transaction->fate != TXN_WHOLE ||
                transaction->step_count + transaction->omitted == 5002);
}

static void leaks_and_loops_are_bounded(void **state)
{
    SCOPED(catalog) struct catalog *catalog = catalog_create();
    uint64_t fates[TXN_FATE_COUNT] = {0};
    SCOPED(txn_assembler)
    struct txn_assembler *assembler = txn_assembler_create(
        catalog, (struct txn_rules){.on_transaction = count_fates, .context = fates});
    struct probe_event hit;
    for (int i = 0; i < 6001; i++) {
        hit = (struct probe_event){0, i < 1000 ? PROBE_BEGIN : i < 6000 ? PROBE_POINT : PROBE_END};
        txn_assembler_take(assembler, &(struct event){.kind = EVENT_PROBE, .probe = &hit});
    }
    assert_int_equal(fates[TXN_UNFINISHED], 1000 - MAX_TXN_DEPTH);
    txn_assembler_finish(assembler);
    assert_int_equal(fates[TXN_UNFINISHED], 999);
    assert_int_equal(fates[TXN_WHOLE], 1);
}

static void percentiles_hold_without_the_values(void **state)
{
    for (int drops = 0; drops < 2; drops++) {
        SCOPED(series) struct series series = {.scale = 1000};
        for (int i = 0; i <= 10000; i++)
            series_add(&series, (i * 7919 % 10001 - 7000) / 2.0);
        if (drops)
            series_drop_values(&series);
        struct series_summary summary = series_summarise(&series);
        const double expected[] = {-1000, 1250, 1450, 1495};
        for (size_t i = 0; i < COUNT_OF(expected); i++)
            assert_true(fabs(summary.percentiles[i] / expected[i] - 1) <= (drops ? 0.008 : 1e-9));
        assert_true(summary.min == -3500 && summary.max == 1500 && summary.mean == -1000);
        assert_true(fabs(summary.deviation - sqrt(10001.0 * 10002 / 12) / 2) < 1e-6);
    }
}

static void patterns_match_as_the_shell_does(void **state)
{
    static const char *const parts[] = {"a", "b", "c", "*", "*", "?", "[ab]", "[!a]", "[b-c]"};
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        char name[8] = "";
        for (uint64_t i = 1 + next_random(&seed) % 6; i--;)
            name[i] = (char)('a' + next_random(&seed) % 3);
        SCOPED(buffer) struct buffer list = {0};
        bool expected = false;
        for (uint64_t globs = 1 + next_random(&seed) % 2; globs--;) {
            size_t start = list.count;
            for (uint64_t i = 1 + next_random(&seed) % 5; i--;)
                buffer_append_text(&list, parts[next_random(&seed) % COUNT_OF(parts)]);
            expected |= fnmatch(buffer_text(&list) + start, name, 0) == 0;
            buffer_append_text(&list, globs ? "," : "");
        }
        assert_int_equal(probe_name_matches(buffer_text(&list), name), expected);
    }
    assert_false(probe_name_matches("[a,[,,", "a"));
}

// The codes are those of Intel's manual: event 0x9c, unit mask 1.
static void libpfm_knows_the_inputs_of_top_down(void **state)
{
    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    SCOPED(pfm_names) struct pfm_names *names = NULL;
    if (error_discard(pfm_names_open(&names))) {
        print_message("needs libpfm4 for x86-64\n");
        skip();
    }
    const struct metric_family *family = metric_families;
    while (!text_list_contains(family->pmus ?: "", pfm_names_cpu(names)))
        family++;
    struct probe_counter counter;
    for (size_t i = MAX_METRIC_INPUTS; --i;)
        require(pfm_names_encode(names, family->inputs[i], &counter));
    assert_int_equal(counter.config & 0xffff, 0x019c);
    assert_error(pfm_names_encode(names, "NO_SUCH:EVENT", &counter), "cannot find it");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nesting_and_threads),
        cmocka_unit_test(fan_out),
        cmocka_unit_test(what_is_not_whole_says_why),
        cmocka_unit_test(any_probe_can_be_a_boundary),
        cmocka_unit_test(leaks_and_loops_are_bounded),
        cmocka_unit_test(percentiles_hold_without_the_values),
        cmocka_unit_test(patterns_match_as_the_shell_does),
        cmocka_unit_test(libpfm_knows_the_inputs_of_top_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
