// A YAML file as a tree that knows its lines. Aliases and `<<` merges are resolved.
//
// A file has at most 1 MiB, 32 levels, and 100,000 nodes with its aliases written out.
#pragma once

#include "base/error.h"
#include "base/pool.h"

enum {
    MAX_DOCUMENT_BYTES = 1 << 20
};

enum node_kind {
    NODE_EMPTY,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    enum node_kind kind;
    size_t line;     // of its key, if it has one
    const char *key; // in a map; else NULL
    const char *text;
    VECTOR(struct node) children;
};

// Texts go into `strings`. An error starts with "line N: ".
MUST_USE struct error *document_parse(const void *bytes, size_t size, struct string_pool *strings,
                                      struct node *root);
void node_cleanup(struct node *node);

// NULL if there is none, or if `map` is NULL.
const struct node *node_member(const struct node *map, const char *key);
// "line N: <key>: <formatted>"
NEVER_NULL struct error *node_error(const struct node *node, const char *format, ...)
    PRINTF_LIKE(2, 3);
// The same around another error; NULL stays NULL.
MUST_USE struct error *node_blame(const struct node *node, struct error *error);

// The items of a list. Anything else but an empty node is a list of itself.
struct node_span {
    const struct node *items;
    size_t count;
};

struct node_span node_items(const struct node *node);
