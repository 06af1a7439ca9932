// Tells V8's code from the rest of a process's. Its builtins are in its file, and again near each
// heap's generated code, as a second mapping of the file or as a copy. WebAssembly is in neither.
#pragma once

#include "runtimes/node/objects.h"
#include "unwind/walker.h"

enum v8_region_kind {
    V8_ELSEWHERE,
    V8_BUILTINS,
    V8_CODE_PAGE,
};

struct v8_region {
    enum v8_region_kind kind;
    uint64_t start;
    uint64_t end;
};

// Set the first two; the rest starts as zeros.
struct v8_regions {
    const struct v8_objects *objects;
    uint64_t builtins; // where the file's own are
    struct map pages;
};

void v8_regions_cleanup(struct v8_regions *regions);

// For an address that is known to be of code. It looks again about once a second.
struct v8_region v8_region_find(struct v8_regions *regions, uint64_t address, uint64_t time_ns);
// For any word: only regions that have been found already.
struct v8_region v8_region_known(const struct v8_regions *regions, uint64_t address);
