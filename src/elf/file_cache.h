// The files that have been pulled from other machines or unpacked, in $XDG_CACHE_HOME/sonde/files.
// A binary is called by its identity, and a kernel's symbols by its boot. Any of them may be
// deleted at any time. Limit: 4 GiB, past which the files that were used longest ago are dropped.
#pragma once

#include "base/error.h"

// Opens the file of that name for reading, or gives -1.
int file_cache_open(const char *name);

// For a file that only saves time. False where room is short, or where writing it would leave files
// in another user's home, as under `sudo -E`.
bool file_cache_can_take(uint64_t bytes);

// A file on its way into the cache. It needs cleaning up after a successful begin.
struct cache_draft {
    int fd;
    char *path; // NULL if the cache cannot be written, and the file is in memory
};

MUST_USE struct error *cache_draft_begin(struct cache_draft *draft);
// Does nothing where the cache cannot take it.
void cache_draft_commit(struct cache_draft *draft, const char *name);
void cache_draft_cleanup(struct cache_draft *draft);
