// Names a recording's frames when it is read, from files on this machine that are the very ones
// that ran. A killed recorder leaves its last frames unnamed, and debug files can turn up later.
#pragma once

#include "base/map.h"
#include "symbols/symbolizer.h"

struct late_names {
    struct catalog *catalog;
    bool replace; // also name frames that have names
    struct debug_search search;
    frame_id next_frame;
    struct map symbolizers; // by module; NULL where the file is not to be had
};

// Deals with the frames that the catalog has gained since the last call.
void late_names_update(struct late_names *names);
void late_names_cleanup(struct late_names *names);

// Opens the module's file at its recorded path, or by its name in one of `directories` (which may
// be NULL), if it has the recorded identity.
MUST_USE struct error *module_open(const struct catalog *catalog, module_id module,
                                   const text_vector *directories, struct binary **result);
