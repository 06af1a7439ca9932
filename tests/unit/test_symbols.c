#include "analysis/source_file.h"
#include "base/clock.h"
#include "base/file.h"
#include "symbols/demangle.h"
#include "symbols/jit_code.h"
#include "symbols/kernel_lookup.h"
#include "symbols/kernel_symbols.h"
#include "symbols/symbol_table.h"
#include "unit.h"

static void expect_name(const char *symbol, bool with_parameters, const char *expected)
{
    SCOPED(memory) char *name = demangle(symbol, with_parameters);
    assert_string_equal(name, expected);
}

static void names_are_demangled(void **state)
{
    expect_name("_ZN2ns6Widget4spinEi", false, "ns::Widget::spin");
    expect_name("_ZN2ns6Widget4spinEi", true, "ns::Widget::spin(int)");
    expect_name("_Znwm@plt", false, "operator new@plt");
    expect_name("_ZN4core3fmt5write17h0123456789abcdefE", true, "core::fmt::write");
    expect_name("_RNvNtCs1234_7mycrate3foo3bar", true, "mycrate::foo::bar");
    expect_name("_Z9short", true, "_Z9short");
}

static void a_symbol_that_expands_without_bound_is_left_alone(void **state)
{
    // Each parameter is a pair of the one before: 2^30 names in all.
    SCOPED(buffer) struct buffer symbol = {0};
    buffer_append_text(&symbol, "_Z1f1PIiiE");
    for (int level = 0; level < 30; level++) {
        char previous = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[level];
        buffer_format(&symbol, "S_IS%c_S%c_E", previous, previous);
    }
    expect_name(buffer_text(&symbol), true, buffer_text(&symbol));
}

static void clones_go_by_the_name_of_their_source(void **state)
{
    assert_int_equal(symbol_source_length("parse.constprop.0.isra.0"), 5);
    assert_int_equal(symbol_source_length("parse.cold"), 5);
    assert_int_equal(symbol_source_length("parse@@GLIBC_2.2.5"), 5);
    assert_int_equal(symbol_source_length("parse@plt"), 9);
    assert_int_equal(symbol_source_length("main._omp_fn.0"), 14);
}

static void kallsyms_text_gives_functions_only(void **state)
{
    struct buffer text = {0};
    buffer_append_text(&text, "0000000000000000 T hidden\nffffffffc0001000 t in_module\t[ext4]\n"
                              "ffffffff81000000 T _stext\nffffffff81000000 T startup\r\nnonsense\n"
                              "ffffffff81000100 t second\nffffffff81000200 D data\n");
    SCOPED(kernel_symbols) struct kernel_symbols symbols = {0};
    kernel_symbols_parse(&symbols, &text);
    assert_string_equal(kernel_symbols_find(&symbols, 0xffffffff810000ff), "startup");
    assert_string_equal(kernel_symbols_find(&symbols, 0xffffffffc0001010), "in_module");
    assert_null(kernel_symbols_find(&symbols, 0xffffffff81000200));
    assert_null(kernel_symbols_find(&symbols, 0xffffffffd0000000));
    assert_null(kernel_symbols_find(&symbols, 1));
}

static void the_kernel_names_addresses_as_kallsyms_does(void **state)
{
    SCOPED(fd) int program = kernel_lookup_open();
    if (program < 0 || !kernel_symbols_are_visible()) {
        print_message("skipped: this user may not load BPF programs\n");
        skip();
    }
    SCOPED(kernel_symbols) struct kernel_symbols symbols = {0};
    kernel_symbols_load(&symbols);
    int found = 0;
    VECTOR_EACH(symbol, &symbols.symbols) {
        struct kernel_query query = {.address = symbol->address + 1};
        if (!symbol->name || strncmp(symbol->name, "vfs_", 4) != 0)
            continue;
        assert_true(kernel_lookup(program, &query));
        found += strcmp(query.name, symbol->name) == 0;
    }
    assert_true(found > 30);
    assert_false(kernel_lookup(program, &(struct kernel_query){.address = 4096}));
}

static void add_lines(struct jit_code *code, const char *lines, uint64_t from_s, uint64_t to_s)
{
    struct write_window window = {SECONDS(from_s), SECONDS(to_s)};
    assert_int_equal(jit_code_read_map(code, cursor_over(lines, strlen(lines)), window),
                     strlen(lines));
}

static const char *name_at(struct jit_code *code, uint64_t address, uint64_t time_s)
{
    return jit_code_locate(code, address, SECONDS(time_s), SECONDS(time_s)).symbol;
}

static void a_reused_address_is_named_by_time_or_not_at_all(void **state)
{
    SCOPED(jit_code) struct jit_code *code = jit_code_create();
    add_lines(code,
              "\xef\xbb\xbf"
              "1000 100 JS:*first a.js:1\r\n\nnot a line\n0x9000\t0x10\tother \n",
              0, 1);
    add_lines(code, "1080 100 second\n5000 10 filler\n", 4, 6);
    add_lines(code, "7000 10 early\n7000 10 late\n", 8, 9);
    assert_string_equal(name_at(code, 0x1090, 2), "JS:*first a.js:1");
    assert_string_equal(name_at(code, 0x1090, 5), "[jit: JS:*first a.js:1 or second]");
    assert_string_equal(name_at(code, 0x1090, 7), "second");
    assert_string_equal(name_at(code, 0x9000, 7), "other");
    assert_string_equal(name_at(code, 0x5000, 2), "filler");
    assert_string_equal(name_at(code, 0x7000, 2), "[jit: address reused]");
    assert_string_equal(name_at(code, 0x1180, 7), "[jit]");
    assert_int_equal(
        jit_code_read_map(code, cursor_over("2000 10 unfini", 14), (struct write_window){0}), 0);
}

static void assert_line(struct jit_code *code, uint64_t address, const char *file, uint32_t line)
{
    struct location_text found = jit_code_locate(code, address, SECONDS(5), SECONDS(5));
    assert_string_equal(found.file ?: "", file);
    assert_int_equal(found.line, line);
}

static void a_name_in_a_perf_map_may_give_a_line(void **state)
{
    SCOPED(jit_code) struct jit_code *code = jit_code_create();
    add_lines(code,
              "1000 10 JS:*get size /my app/a.js:12:34\n2000 10 run b.lua:7\n"
              "3000 10 JS:~ file:///c.mjs:3:1\n4000 10 JS:^read node:fs:40:2\n"
              "5000 10 RegExp: a:1\n6000 10 void Cache::get(int)\n",
              0, 1);
    assert_line(code, 0x1008, "/my app/a.js", 12);
    assert_line(code, 0x2000, "b.lua", 7);
    assert_line(code, 0x3000, "/c.mjs", 3);
    assert_line(code, 0x4000, "node:fs", 40);
    assert_line(code, 0x5000, "", 0);
    assert_line(code, 0x6000, "", 0);
}

static void add_dump_record(struct buffer *dump, uint32_t type, const struct buffer *body)
{
    buffer_fixed(dump, type, 4);
    buffer_fixed(dump, 16 + body->count, 4);
    buffer_fixed(dump, SECONDS(1), 8);
    buffer_append(dump, body->items, body->count);
}

static void a_jitdumps_lines_follow_their_function(void **state)
{
    for (uint64_t v8_shift = 0; v8_shift <= 0x40; v8_shift += 0x40) {
        const uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, v8_shift ? 0xdeadbeef : 0};
        SCOPED(buffer) struct buffer dump = {0};
        SCOPED(buffer) struct buffer body = {0};
        buffer_append(&body, (uint64_t[]){0x1000, 2, 0x1010 + v8_shift, 5}, 32);
        buffer_append(&body, "a.js", 5);
        buffer_append(&body, (uint64_t[]){0x1080 + v8_shift, 9}, 16);
        buffer_append(&body, "\xff", 2);
        add_dump_record(&dump, 2, &body);
        body.count = 0;
        buffer_append(&body, (uint64_t[]){0, 0, 0x1000, 0x100, 7}, 40);
        buffer_append(&body, "f", 2);
        add_dump_record(&dump, 0, &body);
        body.count = 0;
        buffer_append(&body, (uint64_t[]){0, 0, 0x1000, 0x5000, 0x100, 7}, 48);
        add_dump_record(&dump, 1, &body);

        // However the file is cut between two reads.
        for (size_t cut = 0; cut <= dump.count; cut++) {
            SCOPED(jit_code) struct jit_code *code = jit_code_create();
            struct write_window window = {0, SECONDS(2)};
            jit_code_read_dump(code, cursor_over(header, sizeof header), window);
            size_t taken = jit_code_read_dump(code, cursor_over(dump.items, cut), window);
            jit_code_read_dump(code, cursor_over(dump.items + taken, dump.count - taken), window);
            assert_line(code, 0x100f, "", 0);
            assert_line(code, 0x107f, "a.js", 5);
            assert_line(code, 0x1080, "a.js", 9);
            assert_line(code, 0x5010, "a.js", 5);
        }
    }
}

static void a_damaged_debug_record_gives_way_to_the_name(void **state)
{
    static const uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0xdeadbeef};
    static const char *const cases[][2] = {{"\x84\x17.js", "JS:*f a.js:2:1"},
                                           {"a.js", "JS:^f a.js:2:1"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(buffer) struct buffer dump = {0};
        SCOPED(buffer) struct buffer body = {0};
        buffer_append(&body, (uint64_t[]){0x1000, 1, 0x1040, 5}, 32);
        buffer_append(&body, cases[i][0], strlen(cases[i][0]) + 1);
        add_dump_record(&dump, 2, &body);
        body.count = 0;
        buffer_append(&body, (uint64_t[]){0, 0, 0x1000, 0x100, 7}, 40);
        buffer_append(&body, cases[i][1], strlen(cases[i][1]) + 1);
        add_dump_record(&dump, 0, &body);
        SCOPED(jit_code) struct jit_code *code = jit_code_create();
        struct write_window window = {0, SECONDS(2)};
        jit_code_read_dump(code, cursor_over(header, sizeof header), window);
        jit_code_read_dump(code, cursor_over(dump.items, dump.count), window);
        assert_line(code, 0x1010, "a.js", 2);
    }
}

static void sources_are_found_and_split(void **state)
{
    text_vector maps = {(const char *[]){"/build/=/home/me/", "/other=."}, 2};
    static const char *const cases[][2] = {{"/build/a.c", "/home/me/a.c"},
                                           {"/builder/a.c", "/builder/a.c"},
                                           {"/other/b/a.c", "./b/a.c"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(memory) char *mapped = source_path_map(&maps, cases[i][0]);
        assert_string_equal(mapped, cases[i][1]);
    }
    SCOPED(source_file) struct source_file file = {0};
    buffer_append_text(&file.text, "\xef\xbb\xbfone\r\n\rthree");
    require(source_file_split(&file));
    assert_string_equal(source_file_line(&file, 1), "one");
    assert_string_equal(source_file_line(&file, 3), "three");
    assert_null(source_file_line(&file, 4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_demangled),
        cmocka_unit_test(a_symbol_that_expands_without_bound_is_left_alone),
        cmocka_unit_test(clones_go_by_the_name_of_their_source),
        cmocka_unit_test(kallsyms_text_gives_functions_only),
        cmocka_unit_test(the_kernel_names_addresses_as_kallsyms_does),
        cmocka_unit_test(a_reused_address_is_named_by_time_or_not_at_all),
        cmocka_unit_test(a_name_in_a_perf_map_may_give_a_line),
        cmocka_unit_test(a_jitdumps_lines_follow_their_function),
        cmocka_unit_test(a_damaged_debug_record_gives_way_to_the_name),
        cmocka_unit_test(sources_are_found_and_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
