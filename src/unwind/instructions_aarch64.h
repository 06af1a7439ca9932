// The few A64 instructions that unwinding has to recognise (Arm Architecture Reference Manual, C4).
#pragma once

#include "unwind/code_reader.h"

enum {
    INSTRUCTION_BYTES = 4
};
#define INSTRUCTION_SVC 0xd4000001U
#define INSTRUCTION_BTI_C 0xd503245fU
// mov x8, #number
#define INSTRUCTION_SET_CALL(number) (0xd2800008U | (number) << 5)

// 0, which is no instruction, where there is no code.
static inline uint32_t instruction_at(struct code_reader *reader, uint64_t address)
{
    struct cursor in = code_read(reader, address, INSTRUCTION_BYTES);
    return cursor_u32(&in);
}

static inline uint32_t field_of(uint32_t word, unsigned low, unsigned width)
{
    return word >> low & ((1U << width) - 1);
}

static inline int64_t signed_field_of(uint32_t word, unsigned low, unsigned width)
{
    return (int64_t)field_of(word, low, width) -
           (word >> (low + width - 1) & 1 ? INT64_C(1) << width : 0);
}

static inline bool is_direct_call(uint32_t word)
{
    return (word & 0xfc000000) == 0x94000000;
}

static inline bool is_direct_jump(uint32_t word)
{
    return (word & 0xfc000000) == 0x14000000;
}

// With or without authentication.
static inline bool is_call(uint32_t word)
{
    return is_direct_call(word) || (word & 0xfefff000) == 0xd63f0000;
}

static inline uint64_t branch_target(uint32_t word, uint64_t address)
{
    return address + (uint64_t)(signed_field_of(word, 0, 26) * INSTRUCTION_BYTES);
}

// Works out an unwind rule for code that has none, by following it to a return. `after_call` says
// that `pc` is a return address. Gives RULE_NONE where none is found within 2,000 instructions.
struct unwind_rule rule_follow(struct code_reader *reader, uint64_t pc, bool after_call);
