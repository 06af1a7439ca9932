// The source lines around a page's sites, where the files can be read. No other part of a file is
// copied. Limits: 8 MiB of text in all, and 300 bytes of a line.
#pragma once

#include "page/stacks.h"

// Adds "sources" to the object that is open in the index.
void page_sources_write(const struct page_stacks *stacks, struct document *document);
