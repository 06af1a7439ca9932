// Names the addresses of one binary from everything that can be found for it. One thread at a time.
#pragma once

#include "model/catalog.h"
#include "symbols/debug_file.h"

struct symbolizer;

// `search` must outlive it.
struct symbolizer *symbolizer_create(struct binary *binary, struct debug_search *search);
void symbolizer_destroy(struct symbolizer *symbolizer);
DEFINE_SCOPED(symbolizer)

// Fills in the functions at a file offset, innermost first, and returns how many: from 1 to
// MAX_FRAME_LOCATIONS. The strings last as long as the symbolizer. A function with no name is
// called after the start of its unwind entry, or failing that, after the binary.
size_t symbolizer_locate(struct symbolizer *symbolizer, uint64_t file_offset,
                         struct location_text *locations);
// The same from its symbols alone, with no line and nothing inlined. That is far quicker.
size_t symbolizer_locate_symbol(struct symbolizer *symbolizer, uint64_t file_offset,
                                struct location_text *locations);
// The link-time addresses of the function around a file offset.
bool symbolizer_function_range(struct symbolizer *symbolizer, uint64_t file_offset, uint64_t *start,
                               uint64_t *end);
