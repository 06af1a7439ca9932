// A symfs is a folder that mirrors a target's paths with the files that a recording has frames in.
// It is what `perf report --symfs` takes. The kernel's symbols are at its top, as `kallsyms`.
#pragma once

#include "store/forwarder.h"
#include "store/recording.h"

struct symfs_request {
    const char *folder;
    const text_vector *symbol_directories;
    const char *target; // if not NULL, what this machine lacks is pulled from there
    void (*warn)(const char *note);
    void (*inform)(const char *progress);
};

struct symfs_totals {
    size_t written;
    size_t missing;
    bool has_kernel;
};

// A file that is missing is only a warning.
MUST_USE struct error *symfs_write(struct recording *recording, const struct symfs_request *request,
                                   struct symfs_totals *totals);

// The target's part. The command is followed by a path and an identity for each file.
#define SYMFS_OFFER_COMMAND "offer"
MUST_USE struct error *symfs_offer(char *const *words, struct forwarder *forwarder);
