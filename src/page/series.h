// Things that happened to threads, in bounded room. Past its limit, a series merges the rows of one
// thread and key that end in the same slice of time, so times get coarser and sums stay exact.
// A row longer than a slice is never merged.
#pragma once

#include "base/map.h"
#include "page/document.h"

struct series_row {
    uint64_t end_ns; // from the start of the recording
    uint64_t span_ns;
    uint32_t thread;
    uint32_t key; // a node, a state or a name
    uint64_t count;
    uint64_t amount;
};

// All zeros but the limit is empty.
struct page_series {
    size_t limit; // exceeded only if there are about that many pairs of thread and key
    VECTOR(struct series_row) rows;
    unsigned slice_bits; // a slice is 2^this ns; 0 until rows are merged
    struct map latest;   // by thread and key; index + 1
};

// Rows come about in the order of their ends.
void page_series_add(struct page_series *series, struct series_row row);
// Adds an object under `name` to the index, unless there are no rows.
void page_series_write(const struct page_series *series, struct document *document,
                       const char *name);
void page_series_cleanup(struct page_series *series);
