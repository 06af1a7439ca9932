// Our reading of call frame information, and our inference of it, against real libraries.
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <glob.h>
#include <inttypes.h>

#include "unit.h"
#include "unwind/infer.h"
#include "unwind/unwind_table.h"

static const char *const patterns[] = {
    "/usr/lib/*/libc.so.6",       "/usr/lib/*/ld-linux-*.so.2", "/usr/lib/*/libstdc++.so.6",
    "/usr/lib/*/libsqlite3.so.0", "/usr/lib/*/libcrypto.so.3",  "/usr/bin/python3",
};

static struct binary *open_pattern(const char *pattern)
{
    glob_t found;
    struct binary *binary = NULL;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    require(binary_open_path(found.gl_pathv[0], &binary));
    globfree(&found);
    return binary;
}

static void compare_cfa(Dwarf_Frame *frame, const struct cfi_rule *ours)
{
    Dwarf_Op *ops;
    size_t count;
    // libdw has no answer where hand-written code goes from an expression back to a register.
    if (dwarf_frame_cfa(frame, &ops, &count) != 0)
        return;
    assert_true(count > 0);
    if (ours->how == CFI_IS_EXPRESSION) {
        assert_int_equal(ops[0].atom, ours->expression[0]);
        return;
    }
    assert_int_equal(ops[0].atom, DW_OP_bregx);
    assert_int_equal(ops[0].number, ours->number);
    assert_int_equal(ops[0].number2, ours->offset);
}

static void compare_register(Dwarf_Frame *frame, int number, const struct cfi_rule *ours)
{
    Dwarf_Op room[3];
    Dwarf_Op *ops;
    size_t count;
    assert_int_equal(dwarf_frame_register(frame, number, room, &ops, &count), 0);
    if (ours->how == CFI_UNSPECIFIED || ours->how == CFI_SAME || ours->how == CFI_UNDEFINED) {
        assert_int_equal(count, 0);
    } else if (ours->how == CFI_AT_OFFSET) {
        assert_int_equal(ops[0].atom, DW_OP_call_frame_cfa);
        assert_int_equal(count == 2 ? ops[1].number : 0, ours->offset);
    } else if (ours->how == CFI_IN_REGISTER) {
        assert_int_equal(ops[0].number, ours->number);
    } else {
        assert_true(count > 0);
    }
}

static size_t compare_rows(struct binary *binary)
{
    SCOPED(unwind_table) struct unwind_table *table = unwind_table_load(binary, 1);
    const struct cfi_section *section = &table->module.eh_frame;
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    Dwarf_CFI *theirs = dwarf_getcfi_elf(elf);
    size_t compared = 0;
    uint64_t seed = 3;
    struct cfi_entry listed;
    for (size_t offset = 0, unused; cfi_next_entry(section, &offset, &unused, &listed);) {
        for (uint64_t address = listed.start; address < listed.end;
             address += 1 + next_random(&seed) % (address - listed.start < 16 ? 4 : 128)) {
            struct cfi_entry entry;
            struct cfi_row row;
            assert_true(cfi_find_entry(section, address, &entry));
            assert_true(cfi_row_at(section, &entry, address, &row));
            SCOPED(memory) Dwarf_Frame *frame = NULL;
            if (dwarf_cfi_addrframe(theirs, address, &frame) != 0)
                continue;
            bool is_signal_frame;
            assert_int_equal(dwarf_frame_info(frame, NULL, NULL, &is_signal_frame),
                             entry.return_register);
            assert_int_equal(is_signal_frame, entry.is_signal_frame);
            compare_cfa(frame, &row.cfa);
            for (int number = 0; number < REGISTER_COUNT; number++) {
                if (number != REGISTER_SP)
                    compare_register(frame, number, &row.registers[number]);
            }
            compared++;
        }
    }
    dwarf_cfi_end(theirs);
    return compared;
}

static void rows_equal_those_of_libdw(void **state)
{
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        SCOPED(binary) struct binary *binary = open_pattern(patterns[i]);
        size_t compared = compare_rows(binary);
        print_message("%s: %zu rows\n", binary->path, compared);
        assert_true(compared > 2000);
    }
}

// Where a row starts is where an instruction does, and the compiler's row is the right answer.
static void inferred_rules_equal_the_compilers(void **state)
{
    SCOPED(binary) struct binary *binary = open_pattern("/usr/lib/*/libsqlite3.so.0");
    SCOPED(unwind_table) struct unwind_table *table = unwind_table_load(binary, 1);
    const struct cfi_section *section = &table->module.eh_frame;
    struct code_range code = {0, UINT32_MAX, 0, &table->module};
    struct code_reader reader = {.code = &code};
    size_t places = 0;
    size_t right = 0;
    size_t wrong = 0;
    struct cfi_entry entry;
    for (size_t offset = 0, unused; cfi_next_entry(section, &offset, &unused, &entry);) {
        int64_t last_offset = 0;
        for (uint64_t address = entry.start; address < min_u64(entry.end, entry.start + 200);
             address++) {
            struct cfi_row row;
            assert_true(cfi_row_at(section, &entry, address, &row));
            if (row.cfa.how != CFI_IN_REGISTER || row.cfa.number != REGISTER_SP ||
                row.cfa.offset == last_offset)
                continue;
            last_offset = row.cfa.offset;
            struct unwind_rule rule = rule_infer(&reader, address, false);
            places++;
            if (rule.kind == RULE_FROM_SP)
                ++*(rule.cfa_offset == row.cfa.offset ? &right : &wrong);
        }
    }
    print_message("%zu places: %zu right, %zu wrong\n", places, right, wrong);
    assert_true(right > places * 9 / 10);
    assert_true(wrong <= places / 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_equal_those_of_libdw),
        cmocka_unit_test(inferred_rules_equal_the_compilers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
