// Reading a YAML map into a struct by a table of its keys.
#pragma once

#include "history/document.h"

// The comment gives the type of the member that the key sets.
enum key_type {
    KEY_TEXT,     // const char *
    KEY_TEXTS,    // text_vector; from a list, or one text
    KEY_SWITCH,   // bool
    KEY_COUNT,    // uint64_t
    KEY_DURATION, // uint64_t; not 0
    KEY_PERCENT,  // double, as a ratio
    KEY_REAL,     // double
    KEY_OTHER,    // the caller reads it
};

struct key {
    const char *name;
    enum key_type type;
    size_t offset;
};

struct key_group {
    const struct key *keys; // ends with a NULL name
    void *target;
};

// `groups` ends with NULL keys. A key that is in none of them is an error; one with no value is
// left alone.
MUST_USE struct error *keys_read(const struct node *map, const struct key_group *groups);
// Which of `words`, which ends with NULL, a node says.
MUST_USE struct error *keys_choose(const struct node *node, const char *what,
                                   const char *const *words, size_t *index);
// An error that says so if `map` lacks the key.
MUST_USE struct error *keys_require(const struct node *map, const char *key, const char *example);
