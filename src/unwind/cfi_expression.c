// The DWARF expressions that call frame information may use.
#include <dwarf.h>

#include "unwind/cfi_step.h"

enum {
    MAX_DEPTH = 32,
    MAX_OPERATIONS = 1000
};

struct evaluation {
    struct cursor in;
    const uint8_t *start;
    uint64_t stack[MAX_DEPTH];
    size_t depth;
    const struct stack_memory *memory;
    struct frame_state *frame;
};

static void push(struct evaluation *state, uint64_t value)
{
    if (state->depth == MAX_DEPTH)
        cursor_fail(&state->in);
    else
        state->stack[state->depth++] = value;
}

static uint64_t peek(struct evaluation *state, size_t from_top)
{
    if (from_top < state->depth)
        return state->stack[state->depth - 1 - from_top];
    cursor_fail(&state->in);
    return 0;
}

static uint64_t pop(struct evaluation *state)
{
    uint64_t value = peek(state, 0);
    state->depth -= state->depth > 0;
    return value;
}

static bool run_binary(uint8_t opcode, uint64_t a, uint64_t b, uint64_t *result)
{
    int64_t signed_a = (int64_t)a;
    int64_t signed_b = (int64_t)b;
    // clang-format off
    switch (opcode) {
    case DW_OP_and:   *result = a & b; return true;
    case DW_OP_or:    *result = a | b; return true;
    case DW_OP_xor:   *result = a ^ b; return true;
    case DW_OP_plus:  *result = a + b; return true;
    case DW_OP_minus: *result = a - b; return true;
    case DW_OP_mul:   *result = a * b; return true;
    case DW_OP_mod:   *result = b ? a % b : 0; return b != 0;
    case DW_OP_div:   *result = !b || signed_b == -1 ? 0 - a : (uint64_t)(signed_a / signed_b); return b != 0;
    case DW_OP_shl:   *result = b < 64 ? a << b : 0; return true;
    case DW_OP_shr:   *result = b < 64 ? a >> b : 0; return true;
    case DW_OP_shra:  *result = (uint64_t)(signed_a >> min_u64(b, 63)); return true;
    case DW_OP_eq:    *result = a == b; return true;
    case DW_OP_ne:    *result = a != b; return true;
    case DW_OP_lt:    *result = signed_a < signed_b; return true;
    case DW_OP_le:    *result = signed_a <= signed_b; return true;
    case DW_OP_gt:    *result = signed_a > signed_b; return true;
    case DW_OP_ge:    *result = signed_a >= signed_b; return true;
    default:          return false;
    }
    // clang-format on
}

// The operations that push a value and pop none, or replace the top one.
static bool compute_value(struct evaluation *state, uint8_t opcode, uint64_t *value)
{
    struct cursor *in = &state->in;
    // clang-format off
    switch (opcode) {
    case DW_OP_const1u:     *value = cursor_u8(in); return true;
    case DW_OP_const1s:     *value = (uint64_t)(int8_t)cursor_u8(in); return true;
    case DW_OP_const2u:     *value = cursor_u16(in); return true;
    case DW_OP_const2s:     *value = (uint64_t)(int16_t)cursor_u16(in); return true;
    case DW_OP_const4u:     *value = cursor_u32(in); return true;
    case DW_OP_const4s:     *value = (uint64_t)(int32_t)cursor_u32(in); return true;
    case DW_OP_const8u:
    case DW_OP_const8s:     *value = cursor_u64(in); return true;
    case DW_OP_constu:      *value = cursor_varint(in); return true;
    case DW_OP_consts:      *value = (uint64_t)cursor_signed_varint(in); return true;
    case DW_OP_dup:         *value = peek(state, 0); return true;
    case DW_OP_over:        *value = peek(state, 1); return true;
    case DW_OP_pick:        *value = peek(state, cursor_u8(in)); return true;
    case DW_OP_neg:         *value = 0 - pop(state); return true;
    case DW_OP_not:         *value = ~pop(state); return true;
    case DW_OP_abs:         *value = pop(state); *value = *value >> 63 ? 0 - *value : *value; return true;
    case DW_OP_plus_uconst: *value = pop(state); *value += cursor_varint(in); return true;
    default:                *value = (uint64_t)(opcode - DW_OP_lit0); return *value < 32;
    }
    // clang-format on
}

static enum step_result push_register(struct evaluation *state, uint64_t number)
{
    uint64_t offset = (uint64_t)cursor_signed_varint(&state->in);
    if (!register_is_known(&state->frame->registers, number))
        return STEP_NEEDS_REGISTER;
    push(state, state->frame->registers.values[number] + offset);
    return STEP_DONE;
}

static enum step_result push_memory(struct evaluation *state, unsigned size)
{
    uint64_t address = pop(state);
    uint64_t word;
    if (state->in.overrun)
        return STEP_FAILED;
    if (!stack_read(state->memory, address, &word))
        return step_past_copy(state->frame, address);
    push(state, size < sizeof word ? word & (BIT(8 * size) - 1) : word);
    return STEP_DONE;
}

static enum step_result jump(struct evaluation *state, bool taken)
{
    int16_t distance = (int16_t)cursor_u16(&state->in);
    if (!taken)
        return STEP_DONE;
    if (distance < state->start - state->in.at || distance > state->in.end - state->in.at)
        return STEP_FAILED;
    state->in.at += distance;
    return STEP_DONE;
}

// Moves the top value down, under the next `count - 1`.
static void rotate(struct evaluation *state, size_t count)
{
    uint64_t top = peek(state, 0);
    peek(state, count - 1);
    if (state->in.overrun)
        return;
    uint64_t *lowest = state->stack + state->depth - count;
    memmove(lowest + 1, lowest, (count - 1) * sizeof *lowest);
    *lowest = top;
}

static enum step_result run_operation(struct evaluation *state, uint8_t opcode)
{
    if (opcode >= DW_OP_breg0 && opcode <= DW_OP_breg31)
        return push_register(state, (uint64_t)(opcode - DW_OP_breg0));
    switch (opcode) {
    case DW_OP_bregx:
        return push_register(state, cursor_varint(&state->in));
    case DW_OP_deref:
        return push_memory(state, sizeof(uint64_t));
    case DW_OP_deref_size:
        return push_memory(state, cursor_u8(&state->in));
    case DW_OP_skip:
        return jump(state, true);
    case DW_OP_bra:
        return jump(state, pop(state) != 0);
    case DW_OP_drop:
        pop(state);
        return STEP_DONE;
    case DW_OP_swap:
    case DW_OP_rot:
        rotate(state, opcode == DW_OP_swap ? 2 : 3);
        return STEP_DONE;
    case DW_OP_nop:
        return STEP_DONE;
    default:
        break;
    }
    uint64_t value;
    if (!compute_value(state, opcode, &value)) {
        uint64_t right = pop(state);
        uint64_t left = pop(state);
        if (!run_binary(opcode, left, right, &value))
            return STEP_FAILED;
    }
    push(state, value);
    return STEP_DONE;
}

enum step_result cfi_evaluate(const struct cfi_rule *rule, const uint64_t *initial,
                              const struct stack_memory *memory, struct frame_state *frame,
                              uint64_t *result)
{
    struct evaluation state = {
        .in = cursor_over(rule->expression, rule->expression_size),
        .memory = memory,
        .frame = frame,
    };
    state.start = state.in.at;
    if (initial)
        push(&state, *initial);
    for (int operations = 0; cursor_left(&state.in); operations++) {
        enum step_result step = run_operation(&state, cursor_u8(&state.in));
        if (step != STEP_DONE)
            return step;
        if (operations == MAX_OPERATIONS || state.in.overrun)
            return STEP_FAILED;
    }
    *result = pop(&state);
    return state.in.overrun ? STEP_FAILED : STEP_DONE;
}
