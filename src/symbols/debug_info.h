// Source lines and inlined functions from DWARF, through libdw. Only the compilation units that
// are asked about are indexed. One thread at a time.
#pragma once

#include <gelf.h>

#include "model/catalog.h"

struct debug_info;

// NULL if the file has no DWARF. `elf` must outlive the result.
struct debug_info *debug_info_open(Elf *elf);
void debug_info_destroy(struct debug_info *info);

// Fills in the functions at a link-time address, innermost first, and returns how many: at most
// MAX_FRAME_LOCATIONS. Any member may be NULL. The strings last as long as `info`.
size_t debug_info_locate(struct debug_info *info, uint64_t address,
                         struct location_text *locations);
