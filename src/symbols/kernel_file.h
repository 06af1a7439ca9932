// Judges whether a copy of /proc/kallsyms is of the boot that a recording was made in. The kernel
// is at other addresses in each boot, so any other copy gives wrong names.
#pragma once

#include "model/catalog.h"
#include "model/info.h"
#include "symbols/kernel_symbols.h"

// "SYMBOL ADDRESS", in hex: where one symbol was, if the recording knows.
#define INFO_KERNEL_ANCHOR "kernel.anchor"
// The name of that boot's symbols among the pulled files.
#define INFO_KERNEL_FILE "kernel.symbols_file"

// Goes by the recording's anchor, and by the kernel frames that the catalog has so far.
bool kernel_symbols_fit(const struct kernel_symbols *symbols, const struct info *info,
                        const struct catalog *catalog);

// The name for this boot's symbols, which changes when modules do. The caller frees it.
char *kernel_file_name(void);
