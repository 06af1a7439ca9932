// The language in which periods are defined, which is that of lttng-analyses:
//
//     period    = [NAME ["(" PARENT ")"]] ":" condition [":" condition]
//     captures  = NAME ":" [capture {"," capture}] [":" capture {"," capture}]
//     capture   = [NAME "="] reference
//     condition = comparisons joined by "!", "&&", "||" and parentheses
//     reference = ["$parent."] ["$begin."] "$evt." ("$name" | [SCOPE "."] FIELD)
//
// A definition has at most MAX_PERIOD_TEXT_BYTES, and nests at most MAX_CONDITION_DEPTH deep.
#pragma once

#include "analysis/kernel/fields.h"
#include "analysis/kernel/options.h"
#include "base/error.h"

enum {
    MAX_PERIOD_TEXT_BYTES = 16384,
    MAX_CONDITION_DEPTH = 64,
};

enum operand_source {
    FROM_LITERAL,
    FROM_EVENT,
    FROM_BEGIN,
    FROM_PARENT,
};

struct operand {
    enum operand_source source;
    struct field_value literal; // owns its text
    struct field_finder field;  // without a name, the event's name is meant
};

enum condition_kind {
    CONDITION_NOT,
    CONDITION_ALL,
    CONDITION_ANY,
    CONDITION_EQUAL,
    CONDITION_UNEQUAL,
    CONDITION_LESS,
    CONDITION_AT_MOST,
    CONDITION_GREATER,
    CONDITION_AT_LEAST,
    CONDITION_GLOB,
};

struct condition {
    enum condition_kind kind;
    VECTOR(struct condition *) parts;
    struct operand left;
    struct operand right;
};

struct capture {
    char *name;
    struct operand operand;
    bool at_end;
    bool groups; // results are grouped by it
};

struct period_definition {
    char *name;
    struct period_definition *parent;
    struct condition *begin;
    struct condition *end; // NULL if it is the same
    VECTOR(struct capture) captures;
};

// Parents come before their children.
typedef VECTOR(struct period_definition *) period_definitions;

MUST_USE struct error *period_definitions_parse(const struct kernel_options *options,
                                                period_definitions *definitions);
void period_definitions_cleanup(period_definitions *definitions);

// What references refer to. Those that are NULL are not known yet.
struct period_events {
    struct event_namer *namer;
    const struct event *event;
    const struct event *begin;
    const struct event *parent;
};

enum truth {
    TRUTH_NO,
    TRUTH_MAYBE, // it depends on an event that is not known
    TRUTH_YES,
};

struct field_value operand_read(struct operand *operand, const struct period_events *events);
enum truth condition_test(struct condition *condition, const struct period_events *events);
