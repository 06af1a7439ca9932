// What Node's reader makes of a heap that changes between a sample and its read.
#include "base/clock.h"
#include "unit.h"
#include "v8_heap.h"

// "" if it is not named.
static const char *name_at(struct fake_heap *heap, struct fake_function frame, uint64_t time_ns)
{
    struct v8_frame_words words = {frame.closure, frame.bytecode};
    frame_token token = v8_sites_find_bytecode(&heap->frames.sites, &words, 0, time_ns).token;
    return token ? token_table_get(&heap->tokens, token).function : "";
}

// A collection frees everything from `start` on, and a new function gets the very same addresses.
static void replace(struct fake_heap *heap, uint64_t start, const char *name, uint32_t collections)
{
    fake_count_collections(heap, collections);
    heap->next = start;
    fake_function(heap, name, 100 + collections);
}

static void each_tier_gives_its_function_script_and_line(void **state)
{
    for (size_t version = 0; version < COUNT_OF(fake_versions); version++) {
        SCOPED(fake_heap) struct fake_heap *heap = fake_heap_create(version);
        struct fake_function outer = fake_function(heap, "outer", 1);
        struct fake_function inner = fake_function(heap, "caf\xe9", 2);
        struct v8_frame_words words = {inner.closure, inner.bytecode};
        struct v8_sites *sites = &heap->frames.sites;
        uint64_t baseline = fake_code(heap, 0, inner.bytecode,
                                      fake_bytes(heap, FAKE_ARRAY_TYPE, 16, "\x10\x10", 2));
        const struct v8_code found[] = {
            v8_sites_find_bytecode(sites, &words, 0, 0),
            v8_sites_find_code(sites, &words, baseline + 0x18, V8_CALLS_THERE, 0),
            v8_sites_find_code(sites, &words, fake_optimised_code(heap, 1, outer, inner) + 7,
                               V8_CALLS_THERE, 0),
            v8_sites_find_code(sites, &words, fake_optimised_code(heap, 2, outer, inner) + 7,
                               V8_CALLS_THERE, 0),
        };
        for (size_t i = 0; i < COUNT_OF(found); i++) {
            struct source_frame frame = token_table_get(&heap->tokens, found[i].token);
            assert_string_equal(frame.function, "caf\xc3\xa9");
            assert_string_equal(frame.file, "/my app.mjs");
            assert_int_equal(frame.line, 3);
            assert_int_equal(frame.first_line, 2);
            assert_int_equal(found[i].function, i < 2 ? inner.function : outer.function);
        }
    }
}

static void a_sample_never_gets_the_name_of_a_later_function(void **state)
{
    SCOPED(fake_heap) struct fake_heap *heap = fake_heap_create(0);
    struct fake_function other = fake_function(heap, "other", 1);
    uint64_t start = heap->next;
    struct fake_function reused = fake_function(heap, "one", 2);
    assert_string_equal(name_at(heap, other, clock_now_ns()), "other");

    // Nothing had been seen at the address.
    uint64_t sampled_ns = clock_now_ns();
    replace(heap, start, "two", 1);
    assert_string_equal(name_at(heap, reused, sampled_ns), "");
    assert_string_equal(name_at(heap, other, sampled_ns), "other");

    // A sample from before the last look is of what that found. One from after it may be of either.
    sampled_ns = clock_now_ns();
    assert_string_equal(name_at(heap, reused, clock_now_ns()), "two");
    uint64_t doubtful_ns = clock_now_ns();
    replace(heap, start, "six", 2);
    assert_string_equal(name_at(heap, reused, doubtful_ns), "");
    assert_string_equal(name_at(heap, reused, sampled_ns), "two");
    assert_string_equal(name_at(heap, reused, clock_now_ns()), "six");
}

// The collector leaves dead objects as they are, and gives out their memory some time later.
static void what_is_read_of_dead_code_is_not_kept(void **state)
{
    SCOPED(fake_heap) struct fake_heap *heap = fake_heap_create(1);
    struct fake_function other = fake_function(heap, "other", 9);
    uint64_t start = heap->next;
    struct fake_function reused = fake_function(heap, "old", 1);
    assert_string_equal(name_at(heap, other, clock_now_ns()), "other");
    uint64_t sampled_ns = clock_now_ns();
    fake_count_collections(heap, 1);
    assert_string_equal(name_at(heap, reused, sampled_ns), "old");
    replace(heap, start, "new", 1);
    assert_string_equal(name_at(heap, reused, clock_now_ns()), "new");
}

static void what_has_just_gone_keeps_its_name(void **state)
{
    for (uint32_t collections = 0; collections <= 2; collections++) {
        SCOPED(fake_heap) struct fake_heap *heap = fake_heap_create(3);
        struct fake_function function = fake_function(heap, "brief", 1);
        assert_string_equal(name_at(heap, function, clock_now_ns()), "brief");
        uint64_t sampled_ns = clock_now_ns();
        fake_set(heap, function.bytecode, 0, 0);
        fake_count_collections(heap, collections);
        // After two, something else may have been there in between.
        assert_string_equal(name_at(heap, function, sampled_ns), collections < 2 ? "brief" : "");
    }
}

static void a_process_that_has_ended_keeps_its_names_for_a_moment(void **state)
{
    SCOPED(fake_heap) struct fake_heap *heap = fake_heap_create(2);
    struct fake_function function = fake_function(heap, "last", 1);
    uint64_t sampled_ns = clock_now_ns();
    assert_string_equal(name_at(heap, function, sampled_ns), "last");
    heap->is_gone = true;
    assert_string_equal(name_at(heap, function, sampled_ns + MILLISECONDS(100)), "last");
    assert_string_equal(name_at(heap, function, clock_now_ns() + SECONDS(1)), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_tier_gives_its_function_script_and_line),
        cmocka_unit_test(a_sample_never_gets_the_name_of_a_later_function),
        cmocka_unit_test(what_is_read_of_dead_code_is_not_kept),
        cmocka_unit_test(what_has_just_gone_keeps_its_name),
        cmocka_unit_test(a_process_that_has_ended_keeps_its_names_for_a_moment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
