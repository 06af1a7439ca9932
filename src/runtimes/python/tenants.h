// Which code object late readings (late.h) have last found at each address.
//
// A program that compiles code, runs it and drops it has one object after another at the same
// address, run by frames at the same address. What was read a moment earlier or later may then be
// of other code, though every pointer is the same.
#pragma once

#include "base/clock.h"
#include "base/map.h"
#include "runtimes/python/reading.h"

// Code that has lasted this long is taken to last a little longer.
#define PYTHON_SETTLED_NS MILLISECONDS(100)

struct python_tenant {
    uint64_t identity;
    uint64_t since_ns; // when it was found to have replaced another; 0 if none is known
    uint64_t seen_ns;
    bool is_copied;
};

// Notes that a reading of that time has the frame. The result lasts until the next call.
struct python_tenant *python_tenants_note(struct map *tenants, const struct python_item *frame,
                                          uint64_t time_ns);
void python_tenants_cleanup(struct map *tenants);

static inline bool python_tenant_is_brief(const struct python_tenant *tenant)
{
    return tenant->since_ns && tenant->seen_ns < tenant->since_ns + PYTHON_SETTLED_NS;
}
