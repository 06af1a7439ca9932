#pragma once

#include <stdbool.h>
#include <stdint.h>

struct heap_settings {
    const char *mode;        // NULL if the heap is not recorded; "", "exact" or "sampled"
    uint64_t interval_bytes; // the mean distance between samples; 0 records everything
    bool has_precise_times;  // otherwise times are ticks, which keeps the file small
};

extern const struct source_type source_heap;
