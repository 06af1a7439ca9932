#include "base/cursor.h"
#include "runtimes/go/code.h"

const size_t go_call_bytes = 5;

uint64_t go_call_target(const uint8_t *instruction, uint64_t return_address)
{
    struct cursor in = cursor_over(instruction, go_call_bytes);
    return cursor_u8(&in) == 0xe8 ? return_address + (uint64_t)(int32_t)cursor_u32(&in) : 0;
}
