// Groups frames into functions. Inlined and out-of-line copies of a function are one function;
// overloads, and static functions of one name in different files or modules, are not. A label is
// for people: it depends on which other functions there are, so code goes by ids.
#pragma once

#include "model/catalog.h"
#include "model/table.h"
#include "read/roles.h"

typedef uint32_t function_id; // dense, from 1

struct function {
    const char *name;      // demangled, without parameters
    const char *signature; // with them
    const char *module;    // a file name, or a path where that is taken; "" if there is none
    const char *unit;
    const char *label; // `name`, with as much more as tells it apart; see function_table_label()
    enum step_kind kind;
    function_roles roles;
    const char *language; // one of step_styles'; NULL if it is not known
    bool named;
    bool is_installed;        // it came with a package, such as numpy, that the program uses
    bool may_lack_unit;       // it is known only by its name, as a traced call is
    bool may_lack_parameters; // the same, and that name has none
};

static inline struct stack_step function_step(const struct function *function,
                                              const struct stack_step *caller)
{
    return (struct stack_step){caller, function->label, function->kind, function->roles,
                               function->module};
}

// Neither the runtime's nor a package's.
static inline bool function_is_own(const struct function *function)
{
    return !(function->roles & FUNCTION_OF_RUNTIME) && !function->is_installed;
}

// In a program of Python or the like, native code that came without its sources is a library's.
static inline bool function_has_own_source(const struct function *function)
{
    return function_is_own(function) && (step_kind_is_source(function->kind) || *function->unit);
}

struct function_list {
    const function_id *ids; // innermost first, one for each of the frame's locations
    size_t count;           // at least 1
};

struct function_table;

// With no catalog, it holds only markers and what function_table_add() is given.
struct function_table *function_table_create(const struct catalog *catalog);
void function_table_destroy(struct function_table *table);
DEFINE_SCOPED(function_table)

// Results last until the table next meets a new frame or marker.
struct function_list function_table_of_frame(struct function_table *table, frame_id frame);
const struct function *function_table_get(const struct function_table *table, function_id id);
function_id function_table_marker(struct function_table *table, const char *name,
                                  const char *module);
// Finds the function with this identity, or keeps a copy of it.
function_id function_table_add(struct function_table *table, struct function function);
// One more than the highest id.
size_t function_table_count(const struct function_table *table);

// Sets the labels of all functions so far.
void function_table_label(struct function_table *table);
// From now on, functions of Python, Java or JavaScript that share a label have their module in it.
void function_table_tell_modules_apart(struct function_table *table);
// From now on, a name that is ambiguous in either table gets a longer label in both, so that the
// labels of two recordings can be matched; but not if one of them has no more than the name.
// Neither may be labelled once the other is gone.
void function_tables_pair(struct function_table *old, struct function_table *new);
// Whether it is the root of a stack whose runtime's frames could not be read.
bool function_marks_unread(const struct function *function);
// See text_matches().
bool function_matches(const struct function *function, const char *pattern);
