#include "runtimes/node/machine.h"

enum {
    MAX_PROLOGUE_BYTES = 128,
    MAX_EPILOGUE_BYTES = 32,
    MAX_SEARCH_BYTES = 64 << 10,
};

static const uint8_t enter[] = {0x55, 0x48, 0x89, 0xe5}; // push %rbp; mov %rsp, %rbp
static const uint8_t leave[] = {0x48, 0x8b, 0xe5, 0x5d}; // mov %rbp, %rsp; pop %rbp

const struct v8_machine v8_machine = {.closure_register = 5,
                                      .bytecode_register = 12,
                                      .bytecode_offset_register = 9,
                                      .entry_frame_bytes = 16};

// After leaving its frame, a function returns in one of two ways, by how many arguments it got. The
// second comes last, and ends with the push of the return address and a plain `ret`.
static bool is_in_epilogue(const struct target_memory *memory, uint64_t start, uint64_t address)
{
    uint8_t code[MAX_EPILOGUE_BYTES];
    size_t size = min_u64(address - start, sizeof code);
    if (!target_read(memory, address - size, code, size))
        return false;
    const uint8_t *end = code + size;
    const uint8_t *at = memmem(code, size, leave, sizeof leave);
    if (!at)
        return false;
    at += sizeof leave;
    if (at < end && (*at == 0xc3 || *at == 0xc2)) // there is only one way
        return false;
    for (; at + 1 < end; at++) {
        if (at[0] >> 3 == 0x50 >> 3 && at[1] == 0xc3)
            return false;
    }
    return true;
}

bool v8_optimised_code_lacks_frame(const struct target_memory *memory, uint64_t start,
                                   uint64_t address)
{
    uint8_t code[MAX_PROLOGUE_BYTES];
    if (address - start < sizeof code) {
        size_t size = memory->read(memory, start, code, sizeof code);
        const uint8_t *found = memmem(code, size, enter, sizeof enter);
        if (found && address - start < (size_t)(found - code) + sizeof enter)
            return true;
    }
    return is_in_epilogue(memory, start, address);
}

// Such a builtin starts by building its frame, with a push of the context in %rsi. The others push
// their type there, wherever they build one.
bool v8_builtin_may_be_function(const struct buffer *builtins, uint64_t offset)
{
    const uint8_t *code = builtins->items;
    uint64_t low = excess_u64(offset, MAX_SEARCH_BYTES);
    for (const uint8_t *at = code + offset;
         (at = memrchr(code + low, enter[3], (size_t)(at - code) - low));) {
        if (at - code >= 3 && memcmp(at - 3, enter, sizeof enter) == 0)
            return at[1] == 0x56;
    }
    return true;
}
