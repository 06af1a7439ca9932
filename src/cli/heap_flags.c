#include "cli/heap_flags.h"

#include "base/text.h"

#define DEFAULT_INTERVAL_BYTES KIB(32)
#define MAX_INTERVAL_BYTES MIB(1024)

static void mode_choices(text_vector *choices)
{
    vector_push(choices, "exact");
    vector_push(choices, "sampled");
}

const struct flag heap_record_flags[] = {
    {"heap", 0, FLAG_OPTIONAL, offsetof(struct heap_settings, mode), "MODE",
     "record allocations, for `sonde report heap`: exact (the default) or sampled", mode_choices},
    {"heap-interval", 0, FLAG_SIZE, offsetof(struct heap_settings, interval_bytes), "SIZE",
     "with --heap=sampled, the mean bytes between samples (default 32K)", .positive = true},
    {0},
};

struct error *heap_choose(struct recorder_settings *settings)
{
    struct heap_settings *heap = &settings->capture.heap;
    bool is_sampled = heap->mode && text_equals(heap->mode, "sampled");
    if (heap->interval_bytes && !is_sampled)
        return error_new("--heap-interval is for --heap=sampled");
    if (heap->interval_bytes > MAX_INTERVAL_BYTES)
        return error_new("--heap-interval must be at most 1G");
    if (is_sampled && !heap->interval_bytes)
        heap->interval_bytes = DEFAULT_INTERVAL_BYTES;
    // Allocations are to be placed inside the transactions and calls of those sources.
    heap->has_precise_times = settings->sources[0] != NULL;
    if (heap->mode)
        recorder_settings_add(settings, &source_heap);
    return NULL;
}
