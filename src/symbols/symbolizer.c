#include "symbols/symbolizer.h"

#include <inttypes.h>

#include "base/file.h"
#include "runtimes/go/table.h"
#include "symbols/debug_info.h"
#include "symbols/symbol_table.h"
#include "unwind/unwind_table.h"

struct elf_file {
    struct binary *binary;
    Elf *elf;
};

struct symbolizer {
    struct debug_search *search;
    struct elf_file own;
    struct go_table *go; // may be NULL
    bool is_loaded;      // what follows; Go's functions need none of it
    struct elf_file debug;
    struct elf_file mini;
    struct symbol_table symbols;
    struct debug_info *debug_info; // may be NULL
    struct unwind_table *unwind;   // loaded for the first address with no symbol
    bool is_go;
    struct string_pool names;
};

// Takes `binary`, which may be NULL.
static struct elf_file elf_file_open(struct binary *binary)
{
    return (struct elf_file){binary, binary ? binary_begin_elf(binary) : NULL};
}

static void elf_file_close(struct elf_file *file)
{
    elf_end(file->elf);
    binary_cleanup(&file->binary);
}

static void load_symbols(struct symbolizer *symbolizer)
{
    struct symbol_table *symbols = &symbolizer->symbols;
    Elf *own = symbolizer->own.elf;
    if (!symbol_table_add_section(symbols, symbolizer->debug.elf, SHT_SYMTAB) &&
        !symbol_table_add_section(symbols, own, SHT_SYMTAB)) {
        symbolizer->mini = elf_file_open(debug_file_unpack_mini(own));
        symbol_table_add_section(symbols, symbolizer->mini.elf, SHT_SYMTAB);
        symbol_table_add_section(symbols, own, SHT_DYNSYM);
    }
    symbol_table_finish(symbols);
    symbol_table_add_plt(symbols, own);
    symbol_table_finish(symbols);
}

static void load_names(struct symbolizer *symbolizer)
{
    struct binary *binary = symbolizer->own.binary;
    struct debug_search *search = symbolizer->search;
    Elf *own = symbolizer->own.elf;
    if (!own || symbolizer->is_loaded)
        return;
    symbolizer->is_loaded = true;
    symbolizer->debug_info = debug_info_open((struct dwarf_origin){binary, binary, search}, own);
    if (!symbolizer->debug_info) {
        symbolizer->debug = elf_file_open(debug_file_find(binary, own, search));
        if (symbolizer->debug.elf)
            symbolizer->debug_info =
                debug_info_open((struct dwarf_origin){binary, symbolizer->debug.binary, search},
                                symbolizer->debug.elf);
    }
    load_symbols(symbolizer);
}

struct symbolizer *symbolizer_create(struct binary *binary, struct debug_search *search)
{
    struct symbolizer *symbolizer = NEW(struct symbolizer);
    symbolizer->search = search;
    symbolizer->own = elf_file_open(binary_share(binary));
    symbolizer->is_go = elf_is_go(symbolizer->own.elf);
    struct go_program program;
    if (symbolizer->is_go && go_program_read(symbolizer->own.elf, &program))
        symbolizer->go = go_table_load(&program, binary);
    if (!symbolizer->go)
        load_names(symbolizer);
    return symbolizer;
}

void symbolizer_destroy(struct symbolizer *symbolizer)
{
    if (symbolizer->debug_info)
        debug_info_destroy(symbolizer->debug_info);
    go_table_cleanup(&symbolizer->go);
    unwind_table_cleanup(&symbolizer->unwind);
    symbol_table_cleanup(&symbolizer->symbols);
    string_pool_cleanup(&symbolizer->names);
    elf_file_close(&symbolizer->mini);
    elf_file_close(&symbolizer->debug);
    elf_file_close(&symbolizer->own);
    free(symbolizer);
}

static bool find_unwind_entry(struct symbolizer *symbolizer, uint64_t address,
                              struct cfi_entry *entry)
{
    if (!symbolizer->unwind)
        symbolizer->unwind = unwind_table_load(symbolizer->own.binary, 0);
    return unwind_module_find(&symbolizer->unwind->module, address, entry) != NULL;
}

static const struct symbol *find_symbol(struct symbolizer *symbolizer, uint64_t address)
{
    const struct symbol *symbol = symbol_table_find(&symbolizer->symbols, address);
    // A symbol with no size does not reach into a function that starts after it.
    struct cfi_entry entry;
    if (symbol && !symbol->sized && find_unwind_entry(symbolizer, address, &entry) &&
        entry.start > symbol->start)
        return NULL;
    return symbol;
}

static const char *source_name(struct symbolizer *symbolizer, const char *name)
{
    // Go's names are full of dots, and it has no clones.
    bool may_be_go = symbolizer->is_go && !symbolizer->go;
    size_t length = may_be_go ? strlen(name) : symbol_source_length(name);
    if (!name[length])
        return name;
    SCOPED(memory) char *bare = string_copy_part(name, length);
    return string_pool_keep(&symbolizer->names, bare);
}

static void name_by_place(struct symbolizer *symbolizer, const uint64_t *address,
                          struct location_text *location)
{
    const char *module = path_base(symbolizer->own.binary->path);
    struct cfi_entry entry;
    SCOPED(memory)
    char *name = address && find_unwind_entry(symbolizer, *address, &entry)
                     ? string_format("%s+0x%" PRIx64, module, entry.start)
                     : string_format("%s+?", module);
    location->symbol = string_pool_keep(&symbolizer->names, name);
    location->flags = LOCATION_UNNAMED;
}

static size_t locate(struct symbolizer *symbolizer, uint64_t file_offset, bool wants_lines,
                     struct location_text *locations)
{
    uint64_t address;
    locations[0] = (struct location_text){0};
    if (!binary_address_of(symbolizer->own.binary, file_offset, &address)) {
        name_by_place(symbolizer, NULL, locations);
        return 1;
    }
    size_t count = symbolizer->go ? go_table_locate(symbolizer->go, address, locations) : 0;
    if (count)
        return count;
    load_names(symbolizer);
    count = 1;
    if (symbolizer->debug_info && wants_lines)
        count = max_u64(1, debug_info_locate(symbolizer->debug_info, address, locations));

    // The symbol is the name that callers know, where DWARF may have an internal one.
    struct location_text *outermost = &locations[count - 1];
    const struct symbol *symbol = find_symbol(symbolizer, address);
    if (symbol) {
        outermost->symbol = symbol->name;
        if (!outermost->unit && symbol->unit &&
            symbol_table_is_ambiguous(&symbolizer->symbols, symbol))
            outermost->unit = path_base(symbol->unit);
    }
    for (size_t i = 0; i < count; i++) {
        if (locations[i].symbol && *locations[i].symbol)
            locations[i].symbol = source_name(symbolizer, locations[i].symbol);
        else
            name_by_place(symbolizer, &address, &locations[i]);
    }
    return count;
}

size_t symbolizer_locate(struct symbolizer *symbolizer, uint64_t file_offset,
                         struct location_text *locations)
{
    return locate(symbolizer, file_offset, true, locations);
}

size_t symbolizer_locate_symbol(struct symbolizer *symbolizer, uint64_t file_offset,
                                struct location_text *locations)
{
    return locate(symbolizer, file_offset, false, locations);
}

bool symbolizer_function_range(struct symbolizer *symbolizer, uint64_t file_offset, uint64_t *start,
                               uint64_t *end)
{
    uint64_t address;
    if (!binary_address_of(symbolizer->own.binary, file_offset, &address))
        return false;
    struct go_function function;
    if (symbolizer->go && go_table_find(symbolizer->go, address, &function)) {
        *start = function.start;
        *end = function.end;
        return true;
    }
    load_names(symbolizer);
    const struct symbol *symbol = find_symbol(symbolizer, address);
    struct cfi_entry entry = {0};
    if (!symbol && !find_unwind_entry(symbolizer, address, &entry))
        return false;
    *start = symbol ? symbol->start : entry.start;
    *end = symbol ? symbol->end : entry.end;
    return true;
}
