// The stacks that a page's series refer to: a prefix tree of sites, which are lines of functions.
// An inlined function has a node of its own.
//
// Past 2,000,000 nodes, a new path ends at its last known caller, in THINNED_MARKER.
#pragma once

#include "analysis/analysis.h"
#include "page/document.h"

#define THINNED_MARKER "[thinned]"

struct page_site {
    function_id function;
    string_id file;
    uint64_t line;
};

// A parent's id is the lower one, and 0 is the root.
struct page_node {
    uint32_t parent;
    uint32_t site;
};

struct page_stacks {
    const struct analysis_context *context;
    struct pool sites;
    struct pool nodes;
    u32_vector node_of_stack; // 0 until it is needed
    u32_vector pending;
    uint32_t thinned_site; // 0 until the limit is reached
};

void page_stacks_init(struct page_stacks *stacks, const struct analysis_context *context);
void page_stacks_cleanup(struct page_stacks *stacks);
uint32_t page_stacks_node(struct page_stacks *stacks, stack_id stack);
// A node under the root for something that is no function.
uint32_t page_stacks_marker(struct page_stacks *stacks, const char *name, const char *module);
void page_stacks_write(const struct page_stacks *stacks, struct document *document);

// One item of an array of functions.
void page_function_write(struct json *json, const char *name, const char *module,
                         enum step_kind kind);
