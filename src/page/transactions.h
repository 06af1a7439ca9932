// The whole transactions that a page draws, in bounded room: the 2,000 slowest, and an even sample
// of up to 8,000 of all. One keeps its first 63 steps and its last.
#pragma once

#include "page/tracks.h"

struct page_transactions;

struct page_transactions *page_transactions_create(struct tracks *tracks);
void page_transactions_destroy(struct page_transactions *transactions);

// Takes any event, in time order.
void page_transactions_take(struct page_transactions *transactions, const struct event *event);
// Adds "transactions" to the index, if there are any, and appends the ids of those that it wrote.
// It may add threads and labels to the tracks.
void page_transactions_write(struct page_transactions *transactions, struct document *document,
                             u64_vector *ids);
