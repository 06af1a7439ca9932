// Compiled code saves x29 and x30 at the top of its frame, with "sub sp, sp, N; stp" or, for a
// large frame, "stp; sub". It ends with the reverse, a poll for a safepoint, and "ret". Where the
// interpreter or an adapter is between two frames, no guess is made, and the stack is cut.
#include "runtimes/java/machine.h"

enum {
    MAX_EDGE_BYTES = 32,
    MAX_SETUP_BYTES = 96,
};

#define PUSH_LINK 0xa9bf7bfdU // stp x29, x30, [sp, -16]!
#define POP_LINK 0xa8c17bfdU  // ldp x29, x30, [sp], 16
#define RET 0xd65f03c0U

static uint32_t instruction_at(const struct blob *blob, uint64_t address)
{
    struct cursor code = blob_code(blob, address, address + 4);
    return cursor_u32(&code);
}

static bool saves_link(uint32_t instruction) // stp x29, x30, [sp, N]
{
    return (instruction & 0xffc07fffU) == 0xa9007bfdU;
}

static bool loads_link(uint32_t instruction) // ldp x29, x30, [sp, N]
{
    return (instruction & 0xffc07fffU) == 0xa9407bfdU;
}

static bool takes_stack(uint32_t instruction) // sub sp, sp, N or a register
{
    return (instruction & 0xff8003ffU) == 0xd10003ffU || (instruction & 0xffe003ffU) == 0xcb2003ffU;
}

static bool jumps(uint32_t instruction) // ret, br or b
{
    return instruction == RET || (instruction & 0xfffffc1fU) == 0xd61f0000U ||
           instruction >> 26 == 0x05;
}

// Whether the frame was taken down just before, with no jump since.
static bool is_after_frame(const struct blob *blob, uint64_t pc)
{
    for (uint64_t at = pc - 4; pc - at <= MAX_EDGE_BYTES && !jumps(instruction_at(blob, at));
         at -= 4) {
        if (instruction_at(blob, at) == POP_LINK ||
            ((instruction_at(blob, at) & 0xff8003ffU) == 0x910003ffU && // add sp, sp, N
             loads_link(instruction_at(blob, at - 4))))
            return true;
    }
    return false;
}

struct unwind_rule machine_edge_rule(const struct blob *blob, uint64_t pc)
{
    uint32_t next = instruction_at(blob, pc);
    uint32_t last = instruction_at(blob, pc - 4);
    if ((blob->method && pc <= blob->entry) || next == RET || is_after_frame(blob, pc))
        return NO_FRAME_RULE;
    uint64_t end = max_u64(pc + 4, min_u64(blob->frame_complete, pc + MAX_SETUP_BYTES));
    for (uint64_t at = pc; at < end; at += 4) {
        uint32_t instruction = instruction_at(blob, at);
        if (instruction == PUSH_LINK ||
            (takes_stack(instruction) && saves_link(instruction_at(blob, at + 4))))
            return NO_FRAME_RULE;
    }
    if (saves_link(next) && takes_stack(last))
        return (struct unwind_rule){(int32_t)blob->frame_bytes, 0, 0, RULE_FROM_SP};
    bool is_growing =
        last == PUSH_LINK || (takes_stack(next) && instruction_at(blob, pc - 8) == PUSH_LINK);
    return is_growing || next == POP_LINK ? whole_frame_rule(16)
                                          : (struct unwind_rule){.kind = RULE_NONE};
}

uint32_t machine_pushed_bytes(const struct blob *blob, uint64_t pc)
{
    return 0;
}

// A branch has its distance, in instructions, in that many bits from that one up.
static uint64_t target_of(uint64_t pc, uint32_t instruction, unsigned first, unsigned bits)
{
    return pc + (uint64_t)(4 * ((int32_t)(instruction << (32 - first - bits)) >> (32 - bits)));
}

struct instruction_flow machine_decode(const struct blob *blob, uint64_t pc)
{
    uint32_t code = instruction_at(blob, pc);
    if (code >> 26 == 0x05) // b
        return (struct instruction_flow){FLOW_JUMPS, 4, target_of(pc, code, 0, 26)};
    if (code >> 24 == 0x54 || (code >> 25 & 0x3f) == 0x1a) // b.cond, cbz or cbnz
        return (struct instruction_flow){FLOW_MAY_JUMP, 4, target_of(pc, code, 5, 19)};
    if ((code >> 25 & 0x3f) == 0x1b) // tbz or tbnz
        return (struct instruction_flow){FLOW_MAY_JUMP, 4, target_of(pc, code, 5, 14)};
    return (struct instruction_flow){jumps(code) ? FLOW_LEAVES : FLOW_GOES_ON, code ? 4 : 0};
}

bool machine_follows_call(const struct blob *blob, uint64_t pc, uint64_t *target)
{
    uint32_t last = instruction_at(blob, pc - 4);
    bool is_direct = last >> 26 == 0x25; // bl
    *target = is_direct ? target_of(pc - 4, last, 0, 26) : 0;
    return is_direct || (last & 0xfffffc1fU) == 0xd63f0000U; // blr
}

bool machine_guess_in_adapter(const struct blob *blob, const struct stack_memory *copy,
                              const struct frame_state *frame, struct caller_guesses *guesses)
{
    return true;
}

// Where a method's entry starts to build its frame; its end if it builds none.
static uint64_t find_setup(const struct blob *blob, const struct method_entry *entry)
{
    struct cursor code = blob_code(blob, entry->start, entry->end);
    for (uint64_t at = entry->start; cursor_left(&code); at += 4) {
        if (saves_link(cursor_u32(&code)))
            return at;
    }
    return entry->end;
}

bool machine_guess_in_interpreter(const struct code_cache *cache, const struct blob *blob,
                                  const struct stack_memory *copy, const struct frame_state *frame,
                                  struct caller_guesses *guesses)
{
    uint64_t pc = frame->registers.values[REGISTER_PC];
    const struct method_entry *entry = code_cache_method_entry(cache, pc);
    return is_after_frame(blob, pc) || (entry && pc < find_setup(blob, entry) + MAX_SETUP_BYTES);
}
