#include "unwind/cfi_step.h"

static enum step_result from_register(const struct frame_state *frame, uint64_t number,
                                      uint64_t *value)
{
    if (!register_is_known(&frame->registers, number))
        return STEP_NEEDS_REGISTER;
    *value = frame->registers.values[number];
    return STEP_DONE;
}

static enum step_result compute_cfa(const struct cfi_rule *rule, const struct stack_memory *memory,
                                    struct frame_state *frame, uint64_t *cfa)
{
    if (rule->how == CFI_IS_EXPRESSION)
        return cfi_evaluate(rule, NULL, memory, frame, cfa);
    enum step_result result = from_register(frame, rule->number, cfa);
    *cfa += (uint64_t)rule->offset;
    return result;
}

static enum step_result from_slot(uint64_t address, unsigned number,
                                  const struct stack_memory *memory, struct frame_state *frame,
                                  uint64_t *value)
{
    if (stack_read(memory, address, value))
        return STEP_DONE;
    // In an epilogue, the rules still name the slots of registers that have been popped.
    if (number != REGISTER_PC && address < frame->registers.values[REGISTER_SP])
        return from_register(frame, number, value);
    return step_past_copy(frame, address);
}

static enum step_result recover(const struct cfi_rule *rule, unsigned number, uint64_t cfa,
                                const struct stack_memory *memory, struct frame_state *frame,
                                uint64_t *value)
{
    switch (rule->how) {
    case CFI_UNSPECIFIED:
        *value = cfa;
        if (number == REGISTER_SP)
            return STEP_DONE;
        return (CALLEE_SAVED_REGISTERS | BIT(REGISTER_LINK)) >> number & 1
                   ? from_register(frame, number, value)
                   : STEP_FAILED;
    case CFI_SAME:
        return from_register(frame, number, value);
    case CFI_IN_REGISTER:
        return from_register(frame, rule->number, value);
    case CFI_AT_OFFSET:
        return from_slot(cfa + (uint64_t)rule->offset, number, memory, frame, value);
    case CFI_IS_OFFSET:
        *value = cfa + (uint64_t)rule->offset;
        return STEP_DONE;
    case CFI_AT_EXPRESSION:
    case CFI_IS_EXPRESSION: {
        enum step_result result = cfi_evaluate(rule, &cfa, memory, frame, value);
        if (result != STEP_DONE || rule->how == CFI_IS_EXPRESSION)
            return result;
        return from_slot(*value, number, memory, frame, value);
    }
    default:
        return STEP_FAILED;
    }
}

enum step_result cfi_step(const struct cfi_entry *entry, const struct cfi_row *row,
                          const struct stack_memory *memory, struct frame_state *frame)
{
    if (row->registers[entry->return_register].how == CFI_UNDEFINED)
        return STEP_ROOT;
    uint64_t cfa = 0;
    enum step_result result = compute_cfa(&row->cfa, memory, frame, &cfa);
    if (result != STEP_DONE)
        return result;

    struct registers caller = {0};
    for (unsigned number = 0; number < REGISTER_COUNT; number++) {
        uint64_t value = 0;
        result = recover(&row->registers[number], number, cfa, memory, frame, &value);
        if (result == STEP_DONE)
            register_set(&caller, number, value);
        else if (number == entry->return_register || number == REGISTER_SP)
            return result;
    }
    register_set(&caller, REGISTER_PC, return_address_strip(caller.values[entry->return_register]));
    if (!entry->is_signal_frame) // the call overwrote it
        caller.known &= ~BIT(REGISTER_LINK);
    frame->registers = caller;
    frame->interrupted = entry->is_signal_frame;
    return STEP_DONE;
}
