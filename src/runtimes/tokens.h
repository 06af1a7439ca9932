// A walk of a stack is a list of words, one for each frame. Most are addresses. A runtime's reader
// puts a token in place of the address of a frame of its language: a number that stands for a
// function and a line, with those that it was inlined into. Equal tokens stand for equal things, so
// walks are compared and cached without regard to which words are which.
//
// One thread at a time. A table may be emptied when an epoch ends; the readers go with it.
#pragma once

#include "model/catalog.h"

typedef uint64_t frame_token; // 0 is none

// The top three bits of a word. No address of a program has these.
#define WORD_TAG_MASK (UINT64_C(7) << 61)
#define WORD_IS_TOKEN (UINT64_C(2) << 61)
#define WORD_IS_HIDDEN (UINT64_C(1) << 61) // the rest is an address; see FRAME_OF_INTERPRETER

static inline bool word_is_token(uint64_t word)
{
    return (word & WORD_TAG_MASK) == WORD_IS_TOKEN;
}

static inline bool word_is_hidden(uint64_t word)
{
    return (word & WORD_TAG_MASK) == WORD_IS_HIDDEN;
}

// What a runtime says of one of its frames. The strings may be NULL. See struct frame.
struct source_frame {
    enum frame_kind kind;
    const char *function;
    const char *module;
    const char *file;
    uint32_t line;
    uint32_t first_line; // of the function, if others of its file may have its name; or else 0
    uint32_t flags;      // enum frame_flag
};

// All zeros is empty.
struct token_table {
    struct string_pool strings;
    struct pool tokens;
    u32_vector frames; // by token: its frame in the current epoch, or 0
    uint64_t first;    // tokens below this are from before the table was emptied
};

void token_table_cleanup(struct token_table *table);

// `inlined_in` is 0 for a frame of its own.
frame_token token_table_add(struct token_table *table, frame_token inlined_in,
                            const struct source_frame *frame);
// For one of our own markers, such as "[garbage collection]".
frame_token token_table_marker(struct token_table *table, const char *name);
// What the token's innermost frame is. The strings last as long as the token.
struct source_frame token_table_get(const struct token_table *table, frame_token token);

// The stack in which `caller` calls the token's frames.
stack_id token_table_extend_stack(struct token_table *table, struct catalog *catalog,
                                  stack_id caller, frame_token token);
// Goes on with the catalog of a new epoch. True if the table had grown so large that it was
// emptied.
bool token_table_restart(struct token_table *table);
