// Compiled code starts with "push rbp; sub rsp, N" or "sub rsp, N; mov [rsp+N-8], rbp", and ends
// with "add rsp, N; pop rbp", a poll for a safepoint, and "ret". In between, rbp is a register like
// any other. The interpreter and most stubs keep it as a frame pointer.
#include "runtimes/java/machine.h"

enum {
    ANY = -1, // in a pattern
    END = -2,
    PUSH_RAX = 0x50,
    PUSH_RBP = 0x55,
    POP_RAX = 0x58,
    POP_RBP = 0x5d,
    LEAVE = 0xc9,
    RET = 0xc3,
    METHOD_REGISTER = REGISTER_RBX, // of a method that is being called
    CALLER_SP_REGISTER = 13,
    FIXED_FRAME_BYTES = 72, // of the interpreter, below the frame pointer
    MAX_SETUP_BYTES = 256,
    MAX_EXIT_BYTES = 48,
    MAX_SAVING_BYTES = 512,
};

#define SET_FP 0x48, 0x8b, 0xec // mov rbp, rsp
#define JUMP_IF(condition) 0x0f, condition, ANY, ANY, ANY, ANY

static bool matches(const struct blob *blob, uint64_t address, const int *pattern)
{
    struct cursor code = blob_code(blob, address, blob->code_end);
    for (; *pattern != END; pattern++) {
        if (cursor_u8(&code) != *pattern && *pattern != ANY)
            return false;
    }
    return address >= blob->code_start && !code.overrun;
}

#define CODE_IS(blob, address, ...) matches(blob, address, (const int[]){__VA_ARGS__, END})

static uint64_t number_at(const struct blob *blob, uint64_t address, size_t size)
{
    struct cursor code = blob_code(blob, address, blob->code_end);
    return cursor_fixed(&code, size);
}

// What a "sub rsp, N" at the address takes; 0 for another instruction.
static uint64_t bytes_taken(const struct blob *blob, uint64_t address)
{
    if (CODE_IS(blob, address, 0x48, 0x83, 0xec))
        return number_at(blob, address + 3, 1);
    return CODE_IS(blob, address, 0x48, 0x81, 0xec) ? number_at(blob, address + 3, 4) : 0;
}

// Whether the "pop rbp" that ends the blob's frame is at the address.
static bool ends_frame(const struct blob *blob, uint64_t address)
{
    uint64_t bytes = blob->frame_bytes - 16;
    return CODE_IS(blob, address, POP_RBP) && (!bytes ||
                                               (CODE_IS(blob, address - 4, 0x48, 0x83, 0xc4) &&
                                                number_at(blob, address - 1, 1) == bytes) ||
                                               (CODE_IS(blob, address - 7, 0x48, 0x81, 0xc4) &&
                                                number_at(blob, address - 4, 4) == bytes));
}

static bool is_after_frame(const struct blob *blob, uint64_t pc)
{
    return CODE_IS(blob, pc, RET) || ends_frame(blob, pc - 1) ||
           // From Java 17 on: cmp rsp, [r15+N]; ja; ret
           CODE_IS(blob, pc, JUMP_IF(0x87), RET) ||
           // Before: mov r10, [r15+N]; test [r10], eax; ret
           CODE_IS(blob, pc, 0x41, 0x85, 0x02, RET) ||
           // A native method: leave; cmp [r15+8], 0; jne; ret
           CODE_IS(blob, pc - 1, LEAVE, 0x49, ANY, 0x7f, 0x08) ||
           CODE_IS(blob, pc, JUMP_IF(0x85), RET);
}

// Whether a prologue has yet to touch the stack pointer.
static bool is_before_frame(const struct blob *blob, uint64_t pc)
{
    if (blob->method && pc <= blob->entry)
        return true;
    // Code may come before the frame is built, and a loop has an entry of its own.
    uint64_t end = max_u64(pc + 1, min_u64(blob->frame_complete, pc + MAX_SETUP_BYTES));
    for (uint64_t at = pc; at < end; at++) {
        uint64_t push = at;
        while (CODE_IS(blob, push, 0x89, 0x84, 0x24, ANY, ANY, ANY, 0xff)) // mov [rsp-N], eax
            push += 7;
        if (CODE_IS(blob, push, PUSH_RBP, SET_FP) ||
            (blob->frame_bytes && bytes_taken(blob, push) == blob->frame_bytes - 8) ||
            (CODE_IS(blob, push, PUSH_RBP) && bytes_taken(blob, push + 1) &&
             bytes_taken(blob, push + 1) == blob->frame_bytes - 16))
            return true;
    }
    return false;
}

struct unwind_rule machine_edge_rule(const struct blob *blob, uint64_t pc)
{
    if (is_before_frame(blob, pc) || is_after_frame(blob, pc))
        return NO_FRAME_RULE;
    bool has_pushed_fp = CODE_IS(blob, pc - 1, PUSH_RBP) || CODE_IS(blob, pc - 4, PUSH_RBP, SET_FP);
    uint64_t taken = bytes_taken(blob, pc);
    if (ends_frame(blob, pc) || CODE_IS(blob, pc - 1, PUSH_RBP, SET_FP) ||
        (has_pushed_fp && taken && taken == blob->frame_bytes - 16))
        return whole_frame_rule(16);
    struct unwind_rule rule = {.kind = RULE_NONE};
    if (blob->frame_bytes && (bytes_taken(blob, pc - 7) == blob->frame_bytes - 8 ||
                              (CODE_IS(blob, pc - 4, 0x48, 0x83) &&
                               bytes_taken(blob, pc - 4) == blob->frame_bytes - 8))) {
        rule = whole_frame_rule(blob->frame_bytes);
        rule.fp_offset = 0; // it is about to be saved
    }
    return rule;
}

uint32_t machine_pushed_bytes(const struct blob *blob, uint64_t pc)
{
    uint32_t bytes = 0;
    for (; bytes < 8 * REGISTER_COUNT; bytes += 8) {
        pc += CODE_IS(blob, pc, 0x41);
        if ((number_at(blob, pc++, 1) & 0xf8) != POP_RAX)
            break;
    }
    return bytes;
}

struct instruction_flow machine_decode(const struct blob *blob, uint64_t pc)
{
    return instruction_flow_infer(blob_code(blob, pc, blob->code_end), pc);
}

bool machine_follows_call(const struct blob *blob, uint64_t pc, uint64_t *target)
{
    *target = 0;
    if (CODE_IS(blob, pc - 13, 0x49, 0xba) && CODE_IS(blob, pc - 3, 0x41, 0xff, 0xd2))
        *target = number_at(blob, pc - 11, 8); // mov r10, N; call r10
    else if (CODE_IS(blob, pc - 5, 0xe8))
        *target = pc + (uint64_t)(int32_t)number_at(blob, pc - 4, 4);
    return *target || (number_at(blob, pc - 2, 2) & 0xf8ff) == 0xd0ff; // through a register
}

static void add_guess(struct caller_guesses *guesses, uint64_t pc, uint64_t sp, uint64_t fp)
{
    struct frame_state *caller = &guesses->callers[guesses->count++];
    *caller = (struct frame_state){0};
    register_set(&caller->registers, REGISTER_PC, pc);
    register_set(&caller->registers, REGISTER_SP, sp);
    register_set(&caller->registers, REGISTER_FP, fp);
}

static uint64_t word_at(const struct stack_memory *copy, uint64_t address)
{
    uint64_t word = 0;
    stack_read(copy, address, &word);
    return word;
}

// While room is made for arguments or locals, the return address is on top of the stack or in rax,
// and the caller's stack pointer is in r13.
static void guess_from_caller_sp(uint64_t top, const uint64_t *registers,
                                 struct caller_guesses *guesses)
{
    uint64_t caller_sp = registers[CALLER_SP_REGISTER];
    add_guess(guesses, top, caller_sp, registers[REGISTER_FP]);
    add_guess(guesses, registers[REGISTER_RAX], caller_sp, registers[REGISTER_FP]);
}

// To call the JVM, an adapter saves every register, and keeps its stack pointer in r13 meanwhile.
static bool is_saving_state(const struct blob *blob, uint64_t pc)
{
    for (uint64_t at = pc; at > blob->code_start && pc - at < MAX_SAVING_BYTES; at--) {
        if (CODE_IS(blob, at - 3, 0x49, 0x8b, 0xe5)) // mov rsp, r13
            return false;
        if (CODE_IS(blob, at - 4, 0x48, 0x83, 0xe4, 0xf0, 0x9c)) // and rsp, -16; pushf
            return true;
    }
    return false;
}

// On its way to the interpreter, an adapter puts its caller's stack pointer in r13.
static bool has_set_caller_sp(const struct blob *blob, uint64_t pc)
{
    for (uint64_t at = pc; at > blob->code_start && pc - at < MAX_SAVING_BYTES; at--) {
        if (CODE_IS(blob, at - 4, POP_RAX, 0x4c, 0x8b, 0xec) ||  // mov r13, rsp
            CODE_IS(blob, at - 5, 0x4c, 0x8d, 0x6c, 0x24, 0x08)) // lea r13, [rsp+8]
            return true;
    }
    return false;
}

bool machine_guess_in_adapter(const struct blob *blob, const struct stack_memory *copy,
                              const struct frame_state *frame, struct caller_guesses *guesses)
{
    const uint64_t *registers = frame->registers.values;
    uint64_t sp = registers[REGISTER_SP];
    if (!register_is_known(&frame->registers, CALLER_SP_REGISTER))
        return false;
    if (is_saving_state(blob, registers[REGISTER_PC])) {
        uint64_t saved_sp = registers[CALLER_SP_REGISTER];
        add_guess(guesses, word_at(copy, saved_sp), saved_sp + 8, registers[REGISTER_FP]);
    }
    if (guesses->count || frame->registers.known != ALL_REGISTERS)
        return true;
    // From "pop rax" or "sub rsp" until rax is stored, the top of the stack is from earlier calls.
    uint64_t pc = registers[REGISTER_PC];
    bool is_stale = CODE_IS(blob, pc - 1, POP_RAX, 0x4c, 0x8b, 0xec) || // mov r13, rsp
                    CODE_IS(blob, pc - 4, POP_RAX, 0x4c, 0x8b, 0xec) ||
                    CODE_IS(blob, pc - 1, POP_RAX, 0x48, ANY, 0xec) ||     // sub rsp, N
                    CODE_IS(blob, pc, 0x48, 0x83, 0xe4, 0xf0, PUSH_RAX) || // and rsp, -16
                    CODE_IS(blob, pc, PUSH_RAX) ||
                    CODE_IS(blob, pc, 0x48, 0x89, 0x04, 0x24); // mov [rsp], rax
    uint64_t top = is_stale ? 0 : word_at(copy, sp);
    if (has_set_caller_sp(blob, pc)) {
        guess_from_caller_sp(top, registers, guesses);
        return true;
    }
    add_guess(guesses, top, sp + 8, registers[REGISTER_FP]);
    add_guess(guesses, registers[REGISTER_RAX], sp, registers[REGISTER_FP]);
    return true;
}

// Where a method's entry starts to build its frame; its end if it builds none.
static uint64_t find_setup(const struct blob *blob, const struct method_entry *entry)
{
    static const uint8_t setup[] = {PUSH_RAX, PUSH_RBP, SET_FP};
    struct cursor code = blob_code(blob, entry->start, entry->end);
    const uint8_t *found = memmem(code.at, cursor_left(&code), setup, sizeof setup);
    return found ? entry->start + (uint64_t)(found - code.at) : entry->end;
}

static bool guess_in_entry(const struct blob *blob, const struct method_entry *entry,
                           const struct stack_memory *copy, const uint64_t *registers,
                           struct caller_guesses *guesses)
{
    uint64_t pc = registers[REGISTER_PC];
    uint64_t sp = registers[REGISTER_SP];
    uint64_t fp = registers[REGISTER_FP];
    uint64_t setup = find_setup(blob, entry);
    if (pc <= setup + 1)
        guess_from_caller_sp(word_at(copy, sp), registers, guesses);
    else if (pc == setup + 2)
        add_guess(guesses, word_at(copy, sp + 8), registers[CALLER_SP_REGISTER], fp);
    else if (pc < setup + MAX_SETUP_BYTES && fp - sp < FIXED_FRAME_BYTES)
        add_guess(guesses, word_at(copy, fp + 8),
                  sp == fp ? registers[CALLER_SP_REGISTER] : word_at(copy, fp - CALLER_SP_BELOW_FP),
                  word_at(copy, fp));
    guesses->method = guesses->count ? registers[METHOD_REGISTER] : 0;
    return guesses->count;
}

// From the number that an instruction has for it.
static uint64_t register_value(const uint64_t *registers, uint64_t low_bits, bool is_extended)
{
    static const unsigned first[] = {REGISTER_RAX, REGISTER_RCX, REGISTER_RDX, REGISTER_RBX,
                                     REGISTER_SP,  REGISTER_FP,  REGISTER_RSI, REGISTER_RDI};
    return registers[is_extended ? REGISTER_R8 + low_bits % 8 : first[low_bits % 8]];
}

// The interpreter ends a frame with "leave; pop A; mov rsp, B", and soon jumps to A.
static bool guess_in_exit(const struct code_cache *cache, const struct blob *blob,
                          const struct stack_memory *copy, const uint64_t *registers,
                          struct caller_guesses *guesses)
{
    uint64_t pc = registers[REGISTER_PC];
    for (uint64_t left = pc; pc - left < MAX_EXIT_BYTES; left--) {
        if (!CODE_IS(blob, left - 1, LEAVE))
            continue;
        // Java 25 first tells Flight Recorder, with "mov byte [r15+N], 0".
        uint64_t pop = left + (CODE_IS(blob, left, 0x41, 0xc6, 0x87) ? 8 : 0);
        bool is_extended = CODE_IS(blob, pop, 0x41);
        uint64_t bytes = number_at(blob, pop + is_extended, 4);
        if ((bytes & 0xf8fffef8) != 0xe08b4858)
            continue;
        uint64_t returns_to = pc <= pop ? word_at(copy, registers[REGISTER_SP])
                                        : register_value(registers, bytes, is_extended);
        if (!code_cache_has(cache, returns_to))
            return false; // the pc is in other code, after the jump
        add_guess(guesses, returns_to, register_value(registers, bytes >> 24, bytes >> 8 & 1),
                  registers[REGISTER_FP]);
        return true;
    }
    return false;
}

bool machine_guess_in_interpreter(const struct code_cache *cache, const struct blob *blob,
                                  const struct stack_memory *copy, const struct frame_state *frame,
                                  struct caller_guesses *guesses)
{
    const uint64_t *registers = frame->registers.values;
    if (frame->registers.known != ALL_REGISTERS)
        return false;
    const struct method_entry *entry = code_cache_method_entry(cache, registers[REGISTER_PC]);
    return guess_in_exit(cache, blob, copy, registers, guesses) ||
           (entry && guess_in_entry(blob, entry, copy, registers, guesses));
}
