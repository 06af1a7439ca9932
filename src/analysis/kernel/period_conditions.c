// Testing a period's conditions on events.
#include <fnmatch.h>

#include "analysis/kernel/period_language.h"

static const struct event *event_for(const struct operand *operand,
                                     const struct period_events *events)
{
    return operand->source == FROM_PARENT  ? events->parent
           : operand->source == FROM_BEGIN ? events->begin
                                           : events->event;
}

struct field_value operand_read(struct operand *operand, const struct period_events *events)
{
    const struct event *event = event_for(operand, events);
    if (operand->source == FROM_LITERAL || !event)
        return operand->literal;
    if (!operand->field.name)
        return (struct field_value){VALUE_TEXT, .text = event_name(events->namer, event)};
    return field_finder_read(&operand->field, events->namer->catalog, event);
}

// Values that are missing, or of different types, are only ever unequal.
static bool compare(enum condition_kind kind, struct field_value left, struct field_value right)
{
    if (left.type == VALUE_MISSING || left.type != right.type)
        return kind == CONDITION_UNEQUAL;
    if (kind == CONDITION_GLOB)
        return left.type == VALUE_TEXT && fnmatch(right.text, left.text, 0) == 0;
    int order = left.type == VALUE_TEXT ? strcmp(left.text, right.text)
                                        : COMPARE(left.number, right.number);
    switch (kind) {
    case CONDITION_EQUAL:
        return order == 0;
    case CONDITION_LESS:
        return order < 0;
    case CONDITION_AT_MOST:
        return order <= 0;
    case CONDITION_GREATER:
        return order > 0;
    case CONDITION_AT_LEAST:
        return order >= 0;
    default:
        return order != 0;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
enum truth condition_test(struct condition *condition, const struct period_events *events)
{
    if (condition->kind == CONDITION_NOT)
        return TRUTH_YES - condition_test(condition->parts.items[0], events);
    if (condition->kind == CONDITION_ALL || condition->kind == CONDITION_ANY) {
        enum truth decisive = condition->kind == CONDITION_ALL ? TRUTH_NO : TRUTH_YES;
        enum truth result = TRUTH_YES - decisive;
        VECTOR_EACH(part, &condition->parts) {
            enum truth truth = condition_test(*part, events);
            if (truth == decisive)
                return truth;
            result = truth == TRUTH_MAYBE ? truth : result;
        }
        return result;
    }
    if (!event_for(&condition->left, events) || !event_for(&condition->right, events))
        return TRUTH_MAYBE;
    return compare(condition->kind, operand_read(&condition->left, events),
                   operand_read(&condition->right, events))
               ? TRUTH_YES
               : TRUTH_NO;
}
