// What explaining one thread's wait needs to know of all the others. Each of a thousand threads may
// ask, so it is worked out once for each inspection, and kept for a second at most.
#pragma once

#include "runtimes/python/calls.h"

struct python_survey {
    uint64_t made_ns;
    python_threads threads;
    struct map holders; // by lock: the index + 1 of the thread that has it in a `with`
    struct map endings; // by what a join waits on: the id of the thread
    bool has_listeners; // threads that pass on what other processes send
};

const struct python_survey *python_survey(struct python *python);
// The id of the thread with that pthread_t, or state; or 0.
uint32_t python_survey_find(const struct python_survey *survey, uint64_t pthread, uint64_t state);
// A Lock keeps no holder. This gives the id of the one thread that is inside a `with` of it, or 0.
uint32_t python_infer_holder(struct python *python, struct python_objects *objects, uint64_t lock);
