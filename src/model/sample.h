// How many samples a sample event stands for.
#pragma once

#include "model/core_events.h"

// As its `merged`: it is time that has no samples, as in a sum of recordings.
#define SAMPLE_OF_NONE UINT64_MAX

static inline uint64_t sample_count(const struct sample_event *sample)
{
    return sample->merged == SAMPLE_OF_NONE ? 0 : sample->merged ?: 1;
}
