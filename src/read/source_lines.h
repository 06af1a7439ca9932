// The lines of source that a stack's cost belongs to.
//
// A line of Python, Java or JavaScript does most of its work in code that its author cannot change.
// So a stack also counts for the innermost line of such a language in it, and for the innermost
// that is the program's own. Where those are two lines, it counts for both.
#pragma once

#include "read/call_tree.h"

// Each is 0 where there is none.
struct calling_frames {
    frame_id own;
    frame_id library; // only if it lies below `own`
};

// By stack, for those that the tree has. The caller frees it.
struct calling_frames *calling_frames_find(const struct call_tree *tree,
                                           const struct catalog *catalog,
                                           const struct function_table *functions);

// The instances of a template share its lines, and each has a key of its own.
struct line_key {
    string_id file;
    uint32_t line;
    uint64_t function; // a pool takes whole words
};

// The id of the frame's innermost line in a pool of keys; 0 if it has none.
uint32_t line_key_intern(struct pool *keys, const struct catalog *catalog,
                         struct function_table *functions, frame_id frame);
