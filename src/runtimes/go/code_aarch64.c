#include "base/cursor.h"
#include "runtimes/go/code.h"

const size_t go_call_bytes = 4;

// BL has a signed count of instructions in its low 26 bits.
uint64_t go_call_target(const uint8_t *instruction, uint64_t return_address)
{
    struct cursor in = cursor_over(instruction, go_call_bytes);
    uint32_t word = cursor_u32(&in);
    if (word >> 26 != 0x25 || return_address % go_call_bytes)
        return 0;
    return return_address - go_call_bytes + (uint64_t)((int32_t)(word << 6) / 16);
}
