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
        cmocka_unit_test(sources_are_found_and_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
