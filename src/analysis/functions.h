// Groups frames into functions. Inlined and out-of-line copies of a function are one function;
// overloads, and static functions of one name in different files, are not.
#pragma once

#include "model/catalog.h"
#include "model/table.h"

typedef uint32_t function_id; // dense, from 1

struct function {
    const char *name;      // demangled, without parameters
    const char *signature; // with them
    const char *module;    // "" if there is none
    const char *unit;
    const char *label; // `name`, with as much more as tells it apart; see function_table_label()
    enum step_kind kind;
    bool named;
};

struct function_list {
    const function_id *ids; // innermost first, one for each of the frame's locations
    size_t count;           // at least 1
};

struct function_table;

struct function_table *function_table_create(const struct catalog *catalog);
void function_table_destroy(struct function_table *table);
DEFINE_SCOPED(function_table)

// Results last until the table next meets a new frame or marker.
struct function_list function_table_of_frame(struct function_table *table, frame_id frame);
const struct function *function_table_get(const struct function_table *table, function_id id);
function_id function_table_marker(struct function_table *table, const char *name,
                                  const char *module);
// One more than the highest id.
size_t function_table_count(const struct function_table *table);

// Sets the labels of all functions so far.
void function_table_label(struct function_table *table);
// See text_matches().
bool function_matches(const struct function *function, const char *pattern);
