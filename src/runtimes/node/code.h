// Says what is now at a place in V8's bytecode or generated code: the function and line, and those
// that were inlined there. Whether it was there when a sample was taken is for sites.h.
//
// Limits: the first 256 KiB of a function's machine code; inlining 32 deep.
#pragma once

#include "runtimes/node/functions.h"

// Words of a frame of JavaScript. Those that it lacks are 0, or whatever else is in their slots.
struct v8_frame_words {
    v8_value closure;
    v8_value bytecode;
    v8_value feedback; // a FeedbackVector
};

enum v8_tier {
    V8_NOT_FOUND,
    V8_STUB, // generated code that is not of a function
    V8_INTERPRETED,
    V8_BASELINE,
    V8_OPTIMISED,
};

struct v8_code {
    enum v8_tier tier;
    bool lacks_frame; // it is about to build its frame, or has left it; see machine.h
    bool in_baseline_prologue;
    frame_token token;
    v8_value function; // the outermost
    v8_value bytecode; // 0 for optimised code
    int32_t script_id;
    uint64_t script_known_ns;
};

struct v8_code_reader {
    struct v8_objects *objects;
    struct v8_memo *memo;
    struct v8_scripts *scripts;
    struct token_table *tokens;
};

// Neither bytecode nor baseline code leads to its function, so a frame's words must.
// `offset` is from the start of the bytecodes, or negative in the prologue.
struct v8_code v8_code_of_bytecode(const struct v8_code_reader *reader,
                                   const struct v8_frame_words *words, int64_t offset);
struct v8_code v8_code_at(const struct v8_code_reader *reader, const struct v8_frame_words *words,
                          uint64_t address, bool is_interrupted);
// Whether a frame's closure, or its feedback, is now that function's.
bool v8_frame_leads_to(const struct v8_objects *objects, const struct v8_frame_words *words,
                       v8_value function);
