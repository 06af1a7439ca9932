// Registers by their DWARF numbers ("DWARF for the Arm 64-bit Architecture", section 4.1).
#pragma once

#include <elf.h>
#include <stdint.h>

enum {
    REGISTER_FIRST_ARGUMENT = 0, // of a function, and of a system call
    REGISTER_SECOND_ARGUMENT = 1,
    REGISTER_X19 = 19,
    REGISTER_FP = 29,
    REGISTER_LINK = 30, // the column of the return address
    REGISTER_SP = 31,
    REGISTER_PC = 32,
    REGISTER_COUNT,
};

#define CALLEE_SAVED_REGISTERS (UINT64_C(0x7ff) << REGISTER_X19)
#define NATIVE_ELF_MACHINE EM_AARCH64
// A call leaves the return address in REGISTER_LINK. A function that saves it does so next to the
// frame pointer, anywhere in its frame.
#define HAS_LINK_REGISTER 1

// Takes off the code of pointer authentication. The instruction knows how wide addresses are here,
// and does nothing on a CPU without the feature.
static inline uint64_t return_address_strip(uint64_t address)
{
    register uint64_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link)); // xpaclri
    return link;
}
