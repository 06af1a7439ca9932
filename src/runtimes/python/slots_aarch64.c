#include "runtimes/python/instruction_pointers.h"

// `ldr` or `str` of one register, and `ldp` or `stp` of two, at an offset from sp.
#define ONE_MASK 0xff8003e0U
#define ONE 0xf90003e0U
#define PAIR_MASK 0xffa003e0U // with the offset's sign
#define PAIR 0xa90003e0U

uint64_t python_slots_used(const uint8_t *code, size_t size)
{
    uint64_t slots = 0;
    for (struct cursor in = cursor_over(code, size); cursor_left(&in);) {
        uint32_t instruction = cursor_u32(&in);
        uint32_t slot = instruction >> 10 & 0xfff;
        if ((instruction & ONE_MASK) == ONE && slot < PYTHON_SLOT_COUNT)
            slots |= BIT(slot);
        if ((instruction & PAIR_MASK) == PAIR)
            slots |= UINT64_C(3) << (instruction >> 15 & 0x3f);
    }
    return slots;
}
