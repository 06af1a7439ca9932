#include "symbols/variables.h"

#include <inttypes.h>

#include "base/text.h"
#include "runtimes/go/program.h"
#include "symbols/demangle.h"

enum {
    LARGEST_LOCK_BYTES = 64
};

struct binary_symbols {
    Elf *elf;
    struct symbol_table table;
};

void symbol_index_cleanup(struct symbol_index *index)
{
    MAP_EACH(entry, &index->tables) {
        struct binary_symbols *symbols = entry->value.pointer;
        symbol_table_cleanup(&symbols->table);
        elf_end(symbols->elf);
        free(symbols);
    }
    map_cleanup(&index->tables);
}

const struct symbol *symbol_index_find(struct symbol_index *index, const struct binary *binary,
                                       uint64_t address)
{
    if (!binary)
        return NULL;
    union map_value *slot = map_put(&index->tables, (uintptr_t)binary);
    if (!slot->pointer) {
        struct binary_symbols *symbols = slot->pointer = NEW(struct binary_symbols);
        symbols->elf = binary_begin_elf(binary);
        symbols->table.with_variables = true;
        if (!symbol_table_add_section(&symbols->table, symbols->elf, SHT_SYMTAB))
            symbol_table_add_section(&symbols->table, symbols->elf, SHT_DYNSYM);
        symbol_table_finish(&symbols->table);
    }
    return symbol_table_find(&((struct binary_symbols *)slot->pointer)->table, address);
}

char *symbol_index_name_variable(struct symbol_index *index, const struct binary *binary,
                                 uint64_t address, bool is_inside)
{
    const struct symbol *symbol = symbol_index_find(index, binary, address);
    if (!symbol || !symbol->sized)
        return NULL;
    // C compilers number their static variables after a dot. In Go, one follows the package.
    const struct binary_symbols *symbols = map_pointer(&index->tables, (uintptr_t)binary);
    size_t length = strcspn(symbol->name, elf_is_go(symbols->elf) ? "@" : ".@");
    SCOPED(memory) char *bare = string_copy_part(symbol->name, length);
    SCOPED(memory) char *name = demangle(bare, false);
    uint64_t offset = address - symbol->start;
    if (!offset || (is_inside && symbol->end - symbol->start <= LARGEST_LOCK_BYTES))
        return MOVE(name);
    return string_format("%s+%" PRIu64, name, offset);
}
