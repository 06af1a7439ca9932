// The input is machine code with no unwind information, and also the stack that is walked with it.
#include <unistd.h>

#include "fuzz.h"
#include "unwind/guesser.h"

static bool find_code(void *code, uint64_t address, struct code_range *range)
{
    *range = *(const struct code_range *)code;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct guesser *guesser = guesser_create();
    struct code_range code = {(uintptr_t)data, (uintptr_t)data + size};
    struct walker walker = {.context = &code, .find_code = find_code};
    struct stack_memory memory = {data, 0x1000, size};
    struct frame_state frame = {.interrupted = size % 2};
    register_set(&frame.registers, REGISTER_PC, code.start + size / 4);
    register_set(&frame.registers, REGISTER_SP, memory.address);
    register_set(&frame.registers, REGISTER_FP, memory.address + 32);
    if (guesser_step(guesser, getpid(), getpid(), &walker, &code, &memory, &frame) == STEP_DONE)
        assert(frame.interrupted || frame.registers.values[REGISTER_SP] > memory.address);
    guesser_destroy(guesser);
    return 0;
}
