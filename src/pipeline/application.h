// The processes of an application or of a systemd unit, found in /proc, also those that start while
// it is recorded and are not descendants of the others.
#pragma once

#include "pipeline/recorder.h"
#include "pipeline/target.h"

// All zeros names nothing.
struct application {
    const char *pattern;
    const char *unit;
    size_t found_count; // by application_find()
    uint64_t next_look_ns;
    uint64_t last_seen_ns;
};

static inline bool application_is_named(const struct application *application)
{
    return application->pattern || application->unit;
}

// Appends its processes. If it is named, having none is an error.
MUST_USE struct error *application_find(struct application *application, u64_vector *pids);

// In place of target_check_watched(): has new processes recorded, and watches them. The last one
// stays watched for a while after its exit, or with `is_patient` for good, since it may restart.
void application_follow(struct application *application, struct target *target,
                        struct recorder *recorder, bool is_patient);
