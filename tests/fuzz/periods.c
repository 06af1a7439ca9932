// The language of periods. A byte from 128 up stands for one of its words.
#include "analysis/kernel/period_language.h"
#include "fuzz.h"

static void test_on_an_event(const period_definitions *definitions)
{
    SCOPED(catalog) struct catalog *catalog = catalog_create();
    SCOPED(event_namer) struct event_namer namer = {catalog};
    struct syscall_entry_event call = {1, catalog_intern_string(catalog, "read"), 3};
    struct event event = {1, &syscall_entry_schema, EVENT_SYSCALL_ENTRY, .syscall_entry = &call};
    VECTOR_EACH(period, definitions) {
        struct condition *condition = (*period)->end ?: (*period)->begin;
        enum truth known =
            condition_test(condition, &(struct period_events){&namer, &event, &event, &event});
        enum truth guessed = condition_test(condition, &(struct period_events){&namer, &event});
        assert(known != TRUTH_MAYBE && (guessed == TRUTH_MAYBE || guessed == known));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const words[] = {
        "$evt.", "$begin.", "$parent.", "$name", "$ctx.", "fd",        "==",   "=*",
        "&&",    "||",      "b(a):",    "a:",    "\"*\"", "$evt.fd<4", "a.fd", "next_tid"};
    SCOPED(buffer) struct buffer text = {0};
    for (size_t i = 0; i < min_u64(size, 300); i++) {
        if (data[i] < 128)
            vector_push(&text, data[i]);
        else
            buffer_append_text(&text, words[data[i] % COUNT_OF(words)]);
    }
    char *rest = buffer_text(&text);
    const char *periods[] = {"a : $evt.fd == 3", strsep(&rest, "\n")};
    const char *captures = strsep(&rest, "\n");
    const char *group = rest;
    struct kernel_options options = {.periods = {periods, 2},
                                     .captures = {&captures, captures != NULL},
                                     .groups = {&group, group != NULL}};
    SCOPED(period_definitions) period_definitions definitions = {0};
    if (!error_discard(period_definitions_parse(&options, &definitions)))
        test_on_an_event(&definitions);
    return 0;
}
