#include "runtimes/python/instruction_pointers.h"

// The bytes of `mov %reg,N(%rsp)` and of `mov N(%rsp),%reg`. They are looked for at every offset,
// since there is no telling where an instruction starts.
enum {
    WIDE_PREFIX_MASK = 0xfb, // REX.W, with any register
    WIDE_PREFIX = 0x48,
    STORE = 0x89,
    LOAD = 0x8b,
    OPERAND_MASK = 0xc7,
    SHORT_OFFSET = 0x44,
    LONG_OFFSET = 0x84,
    FROM_STACK_POINTER = 0x24,
};

uint64_t python_slots_used(const uint8_t *code, size_t size)
{
    uint64_t slots = 0;
    for (size_t at = 0; at < size; at++) {
        struct cursor in = cursor_over(code + at, size - at);
        uint8_t prefix = cursor_u8(&in) & WIDE_PREFIX_MASK;
        uint8_t opcode = cursor_u8(&in);
        uint8_t operand = cursor_u8(&in) & OPERAND_MASK;
        if (prefix != WIDE_PREFIX || (opcode != STORE && opcode != LOAD) ||
            (operand != SHORT_OFFSET && operand != LONG_OFFSET) ||
            cursor_u8(&in) != FROM_STACK_POINTER)
            continue;
        uint64_t slot = cursor_fixed(&in, operand == SHORT_OFFSET ? 1 : 4) / sizeof(uint64_t);
        slots |= !in.overrun && slot < PYTHON_SLOT_COUNT ? BIT(slot) : 0;
    }
    return slots;
}
