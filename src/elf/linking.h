// What an ELF file asks of the dynamic loader, and what it offers.
#pragma once

#include "elf/binary.h"

// The path of its loader, or NULL. It lasts as long as `elf`.
const char *elf_interpreter(Elf *elf);
// Whether it runs with no loader. A loader that is run as a program is not static.
bool elf_is_static(Elf *elf);
bool elf_has_text_relocations(Elf *elf);

// A symbol of the table that is section `table`, and its name, which may be "". NULL past the end.
const char *elf_symbol(Elf *elf, size_t table, size_t number, GElf_Sym *symbol);
// The section of its dynamic symbols, or 0.
size_t elf_dynamic_symbols(Elf *elf);
// A symbol that it exports. False if there is none of that name.
bool elf_find_export(Elf *elf, const char *name, GElf_Sym *symbol);
// Where the loader puts the address of that symbol for it, in its global offset table; or 0.
uint64_t elf_find_address_slot(Elf *elf, const char *name);
// Whether it imports a symbol that matches one of the globs, which end with NULL.
bool elf_imports(Elf *elf, const char *const *globs);
bool elf_exports(Elf *elf, const char *const *globs);
