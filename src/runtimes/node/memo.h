// Keeps what has been read of objects that are known to be alive, which stay as they are until the
// next full collection. What the collector has left behind must not be kept: it looks the same, but
// its memory may be given out at any time.
#pragma once

#include "base/cursor.h"
#include "runtimes/node/objects.h"

struct v8_code_extent {
    uint64_t start;
    uint64_t end;
    v8_value code;
};

// All zeros is empty. The maps are by address.
struct v8_memo {
    struct map objects;
    struct map arrays;
    struct map functions;                  // each a heap block: a struct v8_function
    struct map bytecodes;                  // of functions
    struct map pages;                      // that are known to be the heap's
    struct map owners;                     // the function of each bytecode
    VECTOR(struct v8_code_extent) extents; // in order
    size_t array_bytes;
};

// Leaves it empty and usable.
void v8_memo_cleanup(struct v8_memo *memo);
bool v8_memo_is_full(const struct v8_memo *memo);

// These read what they do not have. Their results last as long as the memo's contents.
const struct v8_object *v8_memo_object(struct v8_memo *memo, struct v8_objects *objects,
                                       v8_value value);
// See v8_read_bytes().
struct cursor v8_memo_bytes(struct v8_memo *memo, const struct v8_objects *objects, v8_value array,
                            size_t header);

// All zeros if none has the address.
struct v8_code_extent v8_memo_find_extent(const struct v8_memo *memo, uint64_t address);
void v8_memo_add_extent(struct v8_memo *memo, struct v8_code_extent extent);
