// The frames that a call in Maglev's code stands for. In Node 24 that code has no source positions,
// and in Node 26 they can be stale. But for each call that may run JavaScript, V8 keeps a
// *translation*: how to rebuild the interpreter's frames, should the code be given up.
//
// Limits: 65,536 calls in a function; 16,384 items in a translation.
#pragma once

#include "base/cursor.h"

struct v8_call_frame {
    uint32_t literal; // the index of its function among the code's literals
    int64_t bytecode_offset;
};

// The size of a table of safepoints, which follows the code, from its first V8_SAFEPOINTS_HEADER
// bytes; 0 if it has no calls with translations.
size_t v8_safepoints_size(struct cursor header);
// The number of the deoptimization entry for that return address, or negative.
int64_t v8_safepoints_find(struct cursor in, uint64_t return_offset);

enum {
    V8_SAFEPOINTS_HEADER = 16
};

// The frames of the translation at `start`, outermost first. Returns how many, or 0 on failure.
size_t v8_translation_read(struct cursor translations, uint64_t start, struct v8_call_frame *frames,
                           size_t capacity);
