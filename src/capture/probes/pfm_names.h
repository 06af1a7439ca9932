// The CPU's own names for its counters, from libpfm4. The library is loaded when it is first
// needed, since its tables take longer to relocate than a short report takes to make.
#pragma once

#include "base/error.h"
#include "model/probe_wire.h"

struct pfm_names;

// Fails if there is no library, or if it does not know the CPU.
MUST_USE struct error *pfm_names_open(struct pfm_names **result);
void pfm_names_destroy(struct pfm_names *names);
DEFINE_SCOPED(pfm_names)

// As in "skx".
const char *pfm_names_cpu(const struct pfm_names *names);
// Sets the type and the configuration.
MUST_USE struct error *pfm_names_encode(const struct pfm_names *names, const char *name,
                                        struct probe_counter *counter);
// Calls `visit` with each event of the CPU, once for each of its unit masks.
void pfm_names_list(const struct pfm_names *names,
                    void (*visit)(void *context, const char *name, const char *summary),
                    void *context);
