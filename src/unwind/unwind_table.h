// A binary's call frame information, read into memory and indexed. It never changes once loaded.
// Limits: sections of up to 1 GiB, and code that spans up to 2 GiB.
#pragma once

#include "elf/binary.h"
#include "unwind/walker.h"

struct unwind_table {
    struct unwind_module module; // first, so that a module leads back to its table
    struct binary *binary;
    bool is_go;
    VECTOR(void *) blocks;
};

// A binary with no usable information, or for another CPU, gives an empty table.
struct unwind_table *unwind_table_load(struct binary *binary, uint32_t serial);
void unwind_table_destroy(struct unwind_table *table);
DEFINE_SCOPED(unwind_table)

// Indexes a section by reading all of it. The caller frees the result, which the section points to.
struct cfi_index_entry *cfi_build_index(struct cfi_section *section);
