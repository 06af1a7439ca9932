#include "runtimes/node/machine.h"

enum {
    MAX_PROLOGUE_INSTRUCTIONS = 32,
    MAX_EPILOGUE_INSTRUCTIONS = 12,
};

#define MOV_FP_SP 0x910003fdU
#define POP_FP_AND_LINK 0xa8c17bfdU
#define RET 0xd65f03c0U

// An entry frame saves ten general registers and eight others above its record.
const struct v8_machine v8_machine = {.closure_register = 1,
                                      .bytecode_register = 20,
                                      .bytecode_offset_register = 19,
                                      .entry_frame_bytes = 16 + 18 * 8};

bool v8_optimised_code_lacks_frame(const struct target_memory *memory, uint64_t start,
                                   uint64_t address)
{
    uint32_t code[MAX_PROLOGUE_INSTRUCTIONS] = {0};
    size_t before = (address - start) / sizeof *code;
    if (before < COUNT_OF(code)) {
        memory->read(memory, start, code, sizeof code);
        size_t at = 0;
        while (at < COUNT_OF(code) && code[at] != MOV_FP_SP)
            at++;
        if (at < COUNT_OF(code) && before <= at)
            return true;
    }
    before = min_u64(before, MAX_EPILOGUE_INSTRUCTIONS);
    if (!target_read(memory, address - before * sizeof *code, code, before * sizeof *code))
        return false;
    while (before && code[before - 1] != RET && code[before - 1] != POP_FP_AND_LINK)
        before--;
    return before && code[before - 1] == POP_FP_AND_LINK;
}

bool v8_builtin_may_be_function(const struct buffer *builtins, uint64_t offset)
{
    return true;
}
