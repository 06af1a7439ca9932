// Reports in a page: a sink that puts each table in a section, and its columns in the index.
//
// A table keeps its first `max_rows` rows, or MAX_DRAWN_ROWS if a flame graph is drawn from it. In
// that case one more row has the sum of the rest.
#pragma once

#include "model/table.h"
#include "page/document.h"

enum {
    MAX_LISTED_ROWS = 20000,
    MAX_DRAWN_ROWS = 200000
};

// Each report that is written to it becomes an item of the array that is open in the index.
struct table_sink *page_tables_create(struct document *document, uint64_t max_rows);
