#include "runtimes/node/layout.h"

#include "elf/linking.h"
#include "unwind/unwind_table.h"

enum {
    LEAST_BUILTINS_BYTES = 1 << 20,
    MAX_BUILTINS_BYTES = 8 << 20,
    MAX_BYTECODE_SIZES = 3 * 256,
};

#define MAJOR_SYMBOL "_ZN2v88internal7Version6major_E"
#define MINOR_SYMBOL "_ZN2v88internal7Version6minor_E"
#define BYTECODE_SIZES_SYMBOL "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"

static const struct v8_layout layouts[] = {
    {
        .major = 11,
        .minor = 3, // Node 20
        .closure_function = 24,
        .function_scope = 16,
        .function_script = 32,
        .bytecode_positions = 32,
        .bytecode_header = 54,
        .code_data = 16,
        .code_positions = 24,
        .code_flags = 48,
        .code_size = 56,
        .stream_header = 16,
        .literals_index = 2,
        .function_index = 6,
        .position_flag_bits = 1,
        .feedback_slot = 40,
        .page_heap = 16,
        .page_space = 64,
        .large_code_space = 7,
        .heap_spaces = 456,
        .heap_state = 552,
        .paged_spaces = BIT(2) | BIT(3),
        .paged_space_bytes = 152,
        .large_spaces = BIT(5) | BIT(6) | BIT(7),
        .large_space_bytes = 96,
    },
    {
        .major = 12,
        .minor = 4, // Node 22
        .closure_function = 32,
        .function_scope = 16,
        .function_script = 32,
        .bytecode_positions = 24,
        .bytecode_header = 64,
        .code_data = 8,
        .code_positions = 16,
        .code_flags = 48,
        .code_size = 52,
        .stream_header = 32,
        .literals_index = 2,
        .function_index = 6,
        .position_flag_bits = 1,
        .feedback_slot = 48,
        .page_has_metadata = true,
        .page_heap = 24,
        .page_space = 72,
        .large_code_space = 8,
        .heap_spaces = 312,
        .heap_state = 408,
        .paged_spaces = BIT(2) | BIT(3) | BIT(5),
        .paged_space_bytes = 112,
        .large_spaces = BIT(6) | BIT(7) | BIT(8) | BIT(10),
        .large_space_bytes = 96,
    },
    {
        .major = 13,
        .minor = 6, // Node 24
        .closure_function = 32,
        .function_scope = 24,
        .function_script = 40,
        .scope_starts_with_position = true,
        .bytecode_positions = 24,
        .bytecode_header = 64,
        .code_data = 8,
        .code_positions = 16,
        .code_flags = 52,
        .code_size = 56,
        .stream_header = 32,
        .literals_index = 3,
        .function_index = 7,
        .has_maglev_calls = true,
        .position_flag_bits = 1,
        .feedback_slot = 48,
        .page_has_metadata = true,
        .page_heap = 64,
        .page_space = 80,
        .large_code_space = 9,
        .heap_spaces = 352,
        .heap_state = 544,
        .paged_spaces = BIT(2) | BIT(3) | BIT(5),
        .paged_space_bytes = 120,
        .large_spaces = BIT(7) | BIT(8) | BIT(9) | BIT(12),
        .large_space_bytes = 104,
    },
    {
        .major = 14,
        .minor = 6, // Node 26
        .closure_function = 32,
        .function_scope = 24,
        .function_script = 40,
        .scope_starts_with_position = true,
        .bytecode_positions = 24,
        .bytecode_header = 64,
        .code_data = 8,
        .code_positions = 16,
        .code_flags = 52,
        .code_size = 56,
        .stream_header = 32,
        .literals_index = 3,
        .function_index = 7,
        .has_maglev_calls = true,
        .position_flag_bits = 2,
        .feedback_slot = 48,
        .page_has_metadata = true,
        .page_heap = 64,
        .page_space = 80,
        .large_code_space = 9,
        .heap_spaces = 280,
        .heap_state = 552,
        .paged_spaces = BIT(2) | BIT(3) | BIT(5),
        .paged_space_bytes = 104,
        .large_spaces = BIT(7) | BIT(8) | BIT(9) | BIT(12),
        .large_space_bytes = 88,
    },
};

const struct v8_layout *v8_layout_find(uint32_t major, uint32_t minor)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        if (layouts[i].major == major && layouts[i].minor == minor)
            return &layouts[i];
    }
    return NULL;
}

// 0 if there is no such export.
static uint32_t exported_number(const struct binary *binary, Elf *elf, const char *name)
{
    GElf_Sym symbol;
    uint32_t number = 0;
    if (elf_find_export(elf, name, &symbol))
        binary_read(binary, symbol.st_value, &number, sizeof number);
    return number;
}

// The `v8dbg_` symbols, without that prefix. The names last as long as the Elf.
struct description {
    const char *name;
    uint32_t value;
};
typedef VECTOR(struct description) description_vector;

static void read_descriptions(const struct binary *binary, Elf *elf, description_vector *all)
{
    static const char prefix[] = "v8dbg_";
    size_t table = elf_dynamic_symbols(elf);
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 1; (name = elf_symbol(elf, table, i, &symbol)); i++) {
        if (strncmp(name, prefix, sizeof prefix - 1) != 0)
            continue;
        struct description found = {name + sizeof prefix - 1};
        binary_read(binary, symbol.st_value, &found.value, sizeof found.value);
        vector_push(all, found);
    }
}

// Names end with a C++ type, which changes between versions, so their start is enough.
static uint32_t described(const description_vector *all, const char *start, uint32_t otherwise)
{
    VECTOR_EACH(one, all) {
        if (strncmp(one->name, start, strlen(start)) == 0)
            return one->value;
    }
    return otherwise;
}

static bool layout_agrees(const struct v8_layout *layout, const description_vector *all)
{
    const struct description expected[] = {
        {"SmiShiftSize", 31},
        {"class_JSFunction__shared__", layout->closure_function},
        {"class_SharedFunctionInfo__name_or_scope_info__", layout->function_scope},
        {"class_SharedFunctionInfo__script", layout->function_script},
        {"class_BytecodeArray__data__", layout->bytecode_header},
        {"class_Code__flags__", layout->code_flags},
        {"class_Code__instruction_size__", layout->code_size},
        {"class_InstructionStream__instruction_start__", layout->stream_header},
        {"DeoptimizationDataLiteralArrayIndex", layout->literals_index},
        {"DeoptimizationDataInliningPositionsIndex", layout->function_index + 1},
        {"scopeinfo_idx_first_vars", layout->scope_starts_with_position ? 5 : 3},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        if (described(all, expected[i].name, expected[i].value) != expected[i].value)
            return false;
    }
    return described(all, "class_Map__instance_type__", 0) == 12;
}

static bool read_types(const description_vector *all, struct v8_types *types)
{
    *types = (struct v8_types){
        .bytecode = described(all, "type_BytecodeArray__", 0),
        .code = described(all, "type_Code__", 0),
        .debug_info = described(all, "type_DebugInfo__", 0),
        .function = described(all, "type_SharedFunctionInfo__", 0),
        .function_wrapper = described(all, "type_SharedFunctionInfoWrapper__", 0),
        .interpreter_data = described(all, "type_InterpreterData__", 0),
        .scope = described(all, "type_ScopeInfo__", 0),
        .script = described(all, "type_Script__", 0),
        .baseline_kind = described(all, "CodeKindBaseline", 0),
        .regexp_frame = described(all, "frametype_IrregexpFrame", 0),
        .entry_frame = described(all, "frametype_EntryFrame", 0),
        .construct_entry_frame = described(all, "frametype_ConstructEntryFrame", 0),
    };
    return types->bytecode && types->code && types->debug_info && types->function &&
           types->interpreter_data && types->scope && types->script && types->baseline_kind &&
           types->regexp_frame;
}

// No export says where the builtins are. But they have no call frame information, and nothing else
// of their size lacks it.
static bool find_builtins(struct v8_file *file, struct binary *binary)
{
    SCOPED(unwind_table) struct unwind_table *table = unwind_table_load(binary, 1);
    const struct cfi_section *section = &table->module.eh_frame;
    for (size_t i = 1; i < section->index_count; i++) {
        uint64_t before = section->start_base + (uint64_t)section->index[i - 1].start;
        uint64_t end = section->start_base + (uint64_t)section->index[i].start;
        struct cfi_entry entry;
        if (end - before < LEAST_BUILTINS_BYTES || !cfi_find_entry(section, before, &entry))
            continue;
        uint64_t start = (entry.end + V8_BUILTINS_ALIGNMENT - 1) & -V8_BUILTINS_ALIGNMENT;
        if (end - start < LEAST_BUILTINS_BYTES || end - start > MAX_BUILTINS_BYTES)
            continue;
        vector_extend(&file->builtins, end - start);
        if (binary_read(binary, start, file->builtins.items, end - start) != end - start)
            return false;
        file->builtins_address = start;
        return true;
    }
    return false;
}

static bool find_local_symbol(Elf *elf, const char *wanted, GElf_Sym *symbol)
{
    size_t table = elf_ndxscn(section_find(elf, ".symtab", NULL));
    const char *name;
    for (size_t i = 1; (name = elf_symbol(elf, table, i, symbol)); i++) {
        if (strcmp(name, wanted) == 0)
            return true;
    }
    return false;
}

static void read_bytecode_sizes(struct v8_file *file, const struct binary *binary, Elf *elf)
{
    GElf_Sym symbol;
    if ((!elf_find_export(elf, BYTECODE_SIZES_SYMBOL, &symbol) &&
         !find_local_symbol(elf, BYTECODE_SIZES_SYMBOL, &symbol)) ||
        symbol.st_size > MAX_BYTECODE_SIZES)
        return;
    vector_extend(&file->bytecode_sizes, symbol.st_size);
    binary_read(binary, symbol.st_value, file->bytecode_sizes.items, symbol.st_size);
}

struct v8_file *v8_file_examine(struct binary *binary, Elf *elf)
{
    GElf_Sym major;
    if (!elf_find_export(elf, MAJOR_SYMBOL, &major))
        return NULL;
    struct v8_file *file = NEW(struct v8_file);
    file->major_address = major.st_value;
    file->major = exported_number(binary, elf, MAJOR_SYMBOL);
    file->minor = exported_number(binary, elf, MINOR_SYMBOL);

    SCOPED(vector) description_vector all = {0};
    read_descriptions(binary, elf, &all);
    const struct v8_layout *layout = v8_layout_find(file->major, file->minor);
    if (layout && layout_agrees(layout, &all) && read_types(&all, &file->types) &&
        find_builtins(file, binary)) {
        file->layout = layout;
        read_bytecode_sizes(file, binary, elf);
    }
    return file;
}

void v8_file_destroy(struct v8_file *file)
{
    buffer_cleanup(&file->builtins);
    buffer_cleanup(&file->bytecode_sizes);
    free(file);
}
