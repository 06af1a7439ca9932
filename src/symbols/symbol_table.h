// Function symbols by address. All zeros is empty. Add everything, finish, then look up.
#pragma once

#include <gelf.h>

#include "base/map.h"
#include "base/pool.h"

struct symbol {
    uint64_t start;
    uint64_t end;
    const char *name;
    const char *unit; // the source file of a local symbol, or NULL
    uint8_t rank;     // among aliases, higher is the better name
    uint8_t type;     // STT_*
    bool sized;       // if not, it ends where the next one starts
};

struct symbol_table {
    bool with_variables; // set it before adding
    VECTOR(struct symbol) symbols;
    struct string_pool made_names;
    struct map name_counts; // by hash; filled on first use
};

// Adds the symbols of the section of that type (SHT_SYMTAB or SHT_DYNSYM), and says whether there
// was one. `elf` must outlive the table.
bool symbol_table_add_section(struct symbol_table *table, Elf *elf, unsigned type);
// Adds "function@plt" for each entry of the procedure linkage table.
void symbol_table_add_plt(struct symbol_table *table, Elf *elf);
void symbol_table_finish(struct symbol_table *table);
void symbol_table_cleanup(struct symbol_table *table);

// For qsort: by address, and then the better name first.
int symbol_compare(const void *left_item, const void *right_item);

// NULL if no symbol covers the address.
const struct symbol *symbol_table_find(const struct symbol_table *table, uint64_t address);
// Whether another function has the same name.
bool symbol_table_is_ambiguous(struct symbol_table *table, const struct symbol *symbol);

// The length of `name` without a version, and without the suffix of a compiler's clone or
// fragment, such as ".cold" or ".isra.0": the function that the programmer wrote.
size_t symbol_source_length(const char *name);
