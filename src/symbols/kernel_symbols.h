// Names for kernel addresses, from text in the format of /proc/kallsyms.
// Limits: 256 MiB of text; a function is taken to be at most 256 KiB long.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct kernel_symbol {
    uint64_t address;
    const char *name; // NULL where something other than code starts
};

// All zeros is empty.
struct kernel_symbols {
    struct buffer text;
    VECTOR(struct kernel_symbol) symbols;
};

// Takes the contents of `text`. Lines that make no sense, and hidden addresses, are left out.
void kernel_symbols_parse(struct kernel_symbols *symbols, struct buffer *text);
MUST_USE struct error *kernel_symbols_read(struct kernel_symbols *symbols, const char *path);
// Those of the running kernel, or none.
void kernel_symbols_load(struct kernel_symbols *symbols);
void kernel_symbols_cleanup(struct kernel_symbols *symbols);

// NULL if there is no function there.
const char *kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address);
// Whether this user sees the addresses in /proc/kallsyms.
bool kernel_symbols_are_visible(void);
