// The names, scripts and lines of the functions of one heap. A *function* is what V8 calls a
// SharedFunctionInfo; a *closure* is one of its instances, a JSFunction. V8 keeps positions as
// counts of characters, so each script's source is read once to find its lines.
//
// Limits: 65,536 scripts, or 16 million lines, are kept at once.
#pragma once

#include "runtimes/node/memo.h"
#include "runtimes/tokens.h"

struct v8_script {
    int32_t id;
    uint64_t known_ns; // it existed by then, or is no script that comes and goes
    char *name;
    int32_t first_line;     // counted from 0
    u64_vector line_starts; // empty if the source could not be read
};

struct v8_function {
    const struct v8_script *script;
    uint32_t first_line;
    char name[];
};

// All zeros is empty.
struct v8_scripts {
    struct map by_id;
    size_t line_count;
    int32_t newest_id; // ids only go up
    uint64_t newest_known_ns;
};

// Memos that have its functions must go too.
void v8_scripts_cleanup(struct v8_scripts *scripts);
bool v8_scripts_are_many(const struct v8_scripts *scripts);

// NULL if there is no function of a script at that address. It is kept in the memo.
const struct v8_function *v8_function_at(struct v8_memo *memo, struct v8_scripts *scripts,
                                         struct v8_objects *objects, v8_value address);
// `position` is in the script, or negative if it is not known.
frame_token v8_function_token(const struct v8_function *function, int64_t position,
                              struct token_table *tokens, frame_token inlined_in);

// What the closure at that address is, or was until the collector left it behind, an instance of.
// The caller checks the answer.
v8_value v8_function_of_closure(const struct v8_objects *objects, v8_value closure);
// 0 if it is a builtin, or not a function.
v8_value v8_bytecode_of_function(struct v8_objects *objects, v8_value function);
