// Counts how stacks ended, and turns that into a report's quality.
#pragma once

#include "model/core_events.h"
#include "model/info.h"
#include "model/table.h"

// All zeros is empty.
struct stack_endings {
    uint64_t of[STACK_ENDING_COUNT];
    uint64_t total;
};

// An ending that a later release has added counts as cut.
static inline void stack_endings_add(struct stack_endings *endings, uint64_t ending, uint64_t count)
{
    endings->of[ending < STACK_ENDING_COUNT ? ending : STACK_CUT_NO_RULE] += count;
    endings->total += count;
}

// NaN if there are no stacks.
double stack_endings_ratio(const struct stack_endings *endings, enum stack_ending ending);
// Sets the number of samples and the ratios of stacks, with notes on late and unread ones.
void stack_endings_assess(const struct stack_endings *endings, const struct info *info,
                          struct quality *quality);
