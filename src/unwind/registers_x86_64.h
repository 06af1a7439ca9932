// Registers by their DWARF numbers (System V x86-64 psABI, "DWARF Register Number Mapping").
#pragma once

#include <elf.h>
#include <stdint.h>

enum {
    REGISTER_RAX,
    REGISTER_RDX,
    REGISTER_RCX,
    REGISTER_RBX,
    REGISTER_RSI,
    REGISTER_RDI,
    REGISTER_FP,
    REGISTER_SP,
    REGISTER_R8,
    REGISTER_R12 = 12,
    REGISTER_PC = 16, // also the column of the return address
    REGISTER_COUNT,
    REGISTER_LINK = REGISTER_COUNT,         // there is none
    REGISTER_FIRST_ARGUMENT = REGISTER_RDI, // of a function, and of a system call
    REGISTER_SECOND_ARGUMENT = REGISTER_RSI,
};

#define CALLEE_SAVED_REGISTERS (1U << REGISTER_RBX | 1U << REGISTER_FP | 0xfU << REGISTER_R12)
#define NATIVE_ELF_MACHINE EM_X86_64
#define HAS_LINK_REGISTER 0

static inline uint64_t return_address_strip(uint64_t address)
{
    return address;
}
