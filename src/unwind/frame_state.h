// What a stack walk works on: registers, and a copy of some of the stack.
#pragma once

#include <string.h>

#include "base/macros.h"

#if defined(__x86_64__)
#include "unwind/registers_x86_64.h"
#elif defined(__aarch64__)
#include "unwind/registers_aarch64.h"
#else
#error "sonde cannot unwind stacks on this CPU"
#endif

#define ALL_REGISTERS (BIT(REGISTER_COUNT) - 1)

struct registers {
    uint64_t values[REGISTER_COUNT];
    uint64_t known; // a bit for each
};

static inline bool register_is_known(const struct registers *registers, uint64_t number)
{
    return number < REGISTER_COUNT && (registers->known >> number & 1);
}

static inline void register_set(struct registers *registers, unsigned number, uint64_t value)
{
    registers->values[number] = value;
    registers->known |= BIT(number);
}

struct stack_memory {
    const uint8_t *bytes;
    uint64_t address;
    size_t size;
};

// One frame of a walk.
struct frame_state {
    struct registers registers;
    bool interrupted;        // its pc is the next instruction to run, not a return address
    uint64_t wanted_address; // after STEP_PAST_COPY: the word that was missing
    uint64_t token; // a step may set it, to stand in the trace for the frame that it started from
};

// An address inside the instruction that the frame is at. A return address may already belong to
// the next line, or after a call that never returns, to the next function.
static inline uint64_t frame_state_address(const struct frame_state *frame)
{
    return frame->registers.values[REGISTER_PC] - !frame->interrupted;
}

static inline bool stack_read(const struct stack_memory *memory, uint64_t address, uint64_t *word)
{
    uint64_t offset = address - memory->address;
    if (UNLIKELY(offset >= memory->size || memory->size - offset < sizeof *word))
        return false;
    memcpy(word, memory->bytes + offset, sizeof *word);
    return true;
}

// The outcome of a step from a frame to its caller.
enum step_result {
    STEP_DONE,
    STEP_ROOT,           // there is no caller
    STEP_PAST_COPY,      // the answer is in memory that was not copied
    STEP_NEEDS_REGISTER, // the answer is in a register whose value is not known
    STEP_FAILED,
};

static inline enum step_result step_past_copy(struct frame_state *frame, uint64_t address)
{
    frame->wanted_address = address;
    return STEP_PAST_COPY;
}
