#include "runtimes/python/build.h"

#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "elf/linking.h"
#include "unwind/frame_state.h"

enum {
    FIRST_SELF_DESCRIBED_MINOR = 13,
    DEBUG_OFFSET_WORDS = 96,
    RELEASE_CANDIDATE = 0xc, // layouts settle with it
    MAX_OFFSET = 1 << 20,
    FIRST_LINE_TO_SERIAL = 24,
};

// Where glibc and musl keep a thread's id in its descriptor, to which a pthread_t points.
enum {
    GLIBC_TID = HAS_LINK_REGISTER ? 208 : 720,
    MUSL_TID = HAS_LINK_REGISTER ? 32 : 48,
};

static const struct python_layout tabled_layouts[] = {
    {.minor = 9,
     .header_bytes = 16,
     .runtime = {.interpreters = 32, .gil = 352},
     .interpreter = {.next = 0, .threads = 8, .modules = 856, .collecting = 816},
     .gil = {.holder = 8, .locked = 16},
     .thread = {.next = 8, .interpreter = 16, .pthread = 176, .frame = 24},
     .frame = {.previous = 24, .code = 32, .instruction = 104, .locals = 360},
     .code = {.file = 104, .name = 112, .plain_name = 112, .first_line = 40, .line_table = 120},
     .string = {.ascii_bytes = 48, .compact_bytes = 72, .kind_shift = 2}},
    {.minor = 10,
     .header_bytes = 16,
     .runtime = {.interpreters = 32, .gil = 352},
     .interpreter = {.next = 0, .threads = 8, .modules = 856, .collecting = 816},
     .gil = {.holder = 8, .locked = 16},
     .thread = {.next = 8, .interpreter = 16, .pthread = 176, .frame = 24, .cframe = 48},
     .cframe = {.previous = 8},
     .frame = {.previous = 24, .code = 32, .instruction = 96, .locals = 352},
     .code = {.file = 104, .name = 112, .plain_name = 112, .first_line = 40, .line_table = 120},
     .string = {.ascii_bytes = 48, .compact_bytes = 72, .kind_shift = 2}},
    {.minor = 11,
     .header_bytes = 16,
     .runtime = {.interpreters = 40, .gil = 360},
     .interpreter = {.next = 0, .threads = 16, .modules = 888, .collecting = 848},
     .gil = {.holder = 8, .locked = 16},
     .thread = {.next = 8, .interpreter = 16, .pthread = 152, .tid = 160, .cframe = 56},
     .cframe = {.frame = 8, .previous = 16},
     .frame = {.previous = 48, .code = 32, .instruction = 56, .owner = 68, .locals = 72},
     .code = {.file = 112,
              .name = 128,
              .plain_name = 120,
              .first_line = 72,
              .line_table = 136,
              .bytecode = 184},
     .string = {.ascii_bytes = 48, .compact_bytes = 72, .kind_shift = 2}},
    {.minor = 12,
     .header_bytes = 16,
     .runtime = {.interpreters = 40},
     .interpreter = {.next = 0, .threads = 72, .modules = 944, .collecting = 312, .gil = 384},
     .gil = {.holder = 8, .locked = 16},
     .thread = {.next = 8, .interpreter = 16, .pthread = 136, .tid = 144, .cframe = 56},
     .cframe = {.frame = 0, .previous = 8},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70, .locals = 72},
     .code = {.file = 112,
              .name = 128,
              .plain_name = 120,
              .first_line = 68,
              .line_table = 136,
              .bytecode = 192,
              .serial = 92},
     .string = {.ascii_bytes = 40, .compact_bytes = 56, .kind_shift = 2}},
};

// The word of _Py_DebugOffsets that has each field, in 3.13, 3.14 and 3.15.
static const struct {
    size_t field;
    uint8_t words[NEWEST_PYTHON_MINOR - FIRST_SELF_DESCRIBED_MINOR + 1];
    uint8_t base_words[NEWEST_PYTHON_MINOR - FIRST_SELF_DESCRIBED_MINOR + 1];
    int base_sign; // with which that word is added: a field may be inside a member
} debug_offsets[] = {
#define FIELD(name) offsetof(struct python_layout, name)
    {FIELD(header_bytes), {44, 50, 58}},
    {FIELD(runtime.interpreters), {5, 5, 5}},
    {FIELD(interpreter.next), {8, 8, 8}},
    {FIELD(interpreter.threads), {9, 9, 9}},
    {FIELD(interpreter.modules), {11, 12, 12}},
    {FIELD(interpreter.collecting), {72, 82, 95}, {10, 11, 11}, 1},
    {FIELD(interpreter.gil), {14, 15, 15}},
    {FIELD(gil.locked), {17, 18, 18}, {15, 16, 16}, -1},
    {FIELD(gil.holder), {18, 19, 19}, {15, 16, 16}, -1},
    {FIELD(thread.next), {21, 24, 24}},
    {FIELD(thread.interpreter), {22, 25, 25}},
    {FIELD(thread.frame), {23, 26, 26}},
    {FIELD(thread.pthread), {24, 27, 30}},
    {FIELD(thread.tid), {25, 28, 31}},
    {FIELD(frame.previous), {29, 32, 40}},
    {FIELD(frame.code), {30, 33, 41}},
    {FIELD(frame.instruction), {31, 34, 42}},
    {FIELD(frame.locals), {32, 35, 43}},
    {FIELD(frame.owner), {33, 36, 44}},
    {FIELD(frame.bytecode_index), {0, 38, 46}},
    {FIELD(code.file), {35, 40, 48}},
    {FIELD(code.plain_name), {36, 41, 49}},
    {FIELD(code.name), {37, 42, 50}},
    {FIELD(code.line_table), {38, 43, 51}},
    {FIELD(code.first_line), {39, 44, 52}},
    {FIELD(code.bytecode), {43, 48, 56}},
    {FIELD(code.bytecode_copies), {0, 49, 57}},
    {FIELD(string.ascii_bytes), {70, 80, 92}},
#undef FIELD
};

// `version` is as in PY_VERSION_HEX. 0 if it is no release of Python 3 that is known.
static uint32_t known_minor(uint64_t version)
{
    uint32_t minor = version >> 16 & 0xff;
    bool is_known = version >> 24 == 3 && minor >= OLDEST_PYTHON_MINOR &&
                    minor <= NEWEST_PYTHON_MINOR && (version >> 4 & 0xf) >= RELEASE_CANDIDATE;
    return is_known ? minor : 0;
}

bool python_layout_find(uint64_t version, const uint64_t *words, size_t count,
                        struct python_layout *layout)
{
    uint32_t minor = known_minor(version);
    if (minor && minor < FIRST_SELF_DESCRIBED_MINOR) {
        *layout = tabled_layouts[minor - OLDEST_PYTHON_MINOR];
        return true;
    }
    if (!minor || count < DEBUG_OFFSET_WORDS || memcmp(words, "xdebugpy", sizeof *words) != 0)
        return false;
    *layout = (struct python_layout){.minor = minor, .is_free_threaded = words[2] != 0};
    size_t column = layout->minor - FIRST_SELF_DESCRIBED_MINOR;
    for (size_t i = 0; i < COUNT_OF(debug_offsets); i++) {
        size_t word = debug_offsets[i].words[column];
        uint64_t offset = word ? words[word] : 0;
        offset += (uint64_t)debug_offsets[i].base_sign * words[debug_offsets[i].base_words[column]];
        if (offset > MAX_OFFSET)
            return false;
        *(uint32_t *)((char *)layout + debug_offsets[i].field) = (uint32_t)offset;
    }
    layout->code.serial = layout->code.first_line + FIRST_LINE_TO_SERIAL;
    layout->string.compact_bytes = layout->string.ascii_bytes + 16;
    layout->string.kind_shift = layout->is_free_threaded && layout->minor >= 14 ? 8 : 2;
    return true;
}

// As in PY_VERSION_HEX. Before 3.11 it is told from the functions that each version added.
static uint64_t find_version(const struct binary *binary, Elf *elf)
{
    GElf_Sym symbol;
    uint64_t version = 0;
    if (elf_find_export(elf, "Py_Version", &symbol))
        binary_read(binary, symbol.st_value, &version, sizeof version);
    else if (elf_find_export(elf, "Py_NewRef", &symbol))
        version = 0x030a00f0;
    else if (elf_find_export(elf, "PyFrame_GetCode", &symbol))
        version = 0x030900f0;
    return version;
}

static bool find_variable(Elf *elf, const char *name, struct python_variable *variable)
{
    GElf_Sym symbol;
    if (!elf_find_export(elf, name, &symbol))
        return false;
    *variable = (struct python_variable){symbol.st_value, elf_find_address_slot(elf, name)};
    return true;
}

static bool find_layout(const struct binary *binary, Elf *elf, struct python_build *build)
{
    uint64_t version = find_version(binary, elf);
    if (version)
        snprintf(build->version, sizeof build->version, "%u.%u%s", (unsigned)(version >> 24 & 0xff),
                 (unsigned)(version >> 16 & 0xff),
                 (version >> 4 & 0xf) < RELEASE_CANDIDATE ? " (a pre-release)" : "");
    else
        snprintf(build->version, sizeof build->version, "3.8 or older");
    if (!find_variable(elf, "_PyRuntime", &build->runtime) ||
        !find_variable(elf, "PyCode_Type", &build->code_type))
        return false;
    uint64_t words[DEBUG_OFFSET_WORDS];
    size_t size = binary_read(binary, build->runtime.address, words, sizeof words);
    return python_layout_find(version, words, size / sizeof *words, &build->layout);
}

// A program that has the interpreter linked in has its objects side by side.
static struct address_range find_interpreter_code(Elf *elf)
{
    struct address_range range = {UINT64_MAX, 0};
    size_t table = elf_dynamic_symbols(elf);
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 1; (name = elf_symbol(elf, table, i, &symbol)); i++) {
        if (symbol.st_shndx == SHN_UNDEF || GELF_ST_TYPE(symbol.st_info) != STT_FUNC ||
            !STARTS_WITH(name, "Py", "_Py") || text_starts_with(name, "PyInit_"))
            continue;
        range.start = min_u64(range.start, symbol.st_value);
        range.end = max_u64(range.end, symbol.st_value + symbol.st_size);
    }
    return range;
}

static void take_if_named(const char *wanted, const char *name, const GElf_Sym *symbol,
                          struct address_range *parts)
{
    size_t length = strlen(wanted);
    if (strncmp(name, wanted, length) == 0 && (!name[length] || name[length] == '.') &&
        GELF_ST_TYPE(symbol->st_info) == STT_FUNC)
        parts[strstr(name, ".cold") != NULL] =
            (struct address_range){symbol->st_value, symbol->st_value + symbol->st_size};
}

static void find_functions(Elf *elf, struct python_build *build)
{
    const char *collector = build->layout.minor == 9 ? "collect" : "gc_collect_main";
    size_t table = elf_ndxscn(section_find(elf, ".symtab", NULL));
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 1; (name = elf_symbol(elf, table, i, &symbol)); i++) {
        take_if_named(collector, name, &symbol, build->collection);
        take_if_named("_PyEval_EvalFrameDefault", name, &symbol, build->evaluation);
    }
}

static uint64_t end_of_file(const struct binary *binary)
{
    uint64_t end = 0;
    VECTOR_EACH(segment, &binary->segments)
        end = max_u64(end, segment->address + segment->file_bytes);
    return end;
}

struct python_build *python_build_examine(struct binary *binary, Elf *elf)
{
    GElf_Sym symbol;
    if (!elf_find_export(elf, "_PyEval_EvalFrameDefault", &symbol) &&
        !elf_find_export(elf, "PyEval_EvalFrameEx", &symbol))
        return NULL;
    struct python_build *build = NEW(struct python_build);
    build->evaluation[0] =
        (struct address_range){symbol.st_value, symbol.st_value + symbol.st_size};
    build->is_in_program = !STARTS_WITH(path_base(binary->path), "python", "libpython");
    build->code = build->is_in_program ? find_interpreter_code(elf)
                                       : (struct address_range){0, end_of_file(binary)};
    // Only glibc gives its symbols versions.
    build->uses_musl = !section_find(elf, ".gnu.version_r", NULL);
    build->is_known = find_layout(binary, elf, build);
    build->layout.thread.tid_in_pthread = build->uses_musl ? MUSL_TID : GLIBC_TID;
    if (build->is_known)
        find_functions(elf, build);
    return build;
}
