#include "unwind/lost_link_aarch64.h"

#include "base/proc.h"
#include "unwind/instructions_aarch64.h"

enum {
    MAX_SCANNED_BYTES = 64 << 10,
    MAX_CANDIDATES = 8,
    MAX_FUNCTION_BYTES = 64 << 10,
    MAX_WRAPPER_BYTES = 256,
    MAX_TAIL_CALLS = 2
};

struct question {
    pid_t tid;
    const struct walker *walker;
    uint64_t blocked_function;
    uint64_t sp;   // the caller's
    uint64_t slot; // where the caller may have saved its return address
};

bool row_at_address(const struct code_range *code, uint64_t address, struct cfi_entry *entry,
                    struct cfi_row *row)
{
    const struct cfi_section *section =
        code->module ? unwind_module_find(code->module, address - code->bias, entry) : NULL;
    return section && cfi_row_at(section, entry, address - code->bias, row);
}

static bool locate(const struct question *question, uint64_t address, struct code_range *code)
{
    return question->walker->find_code(question->walker->context, address, code) && code->module;
}

// An entry of the PLT is "adrp x16, PAGE; ldr x17, [x16, OFFSET]", and the process knows the rest.
static uint64_t past_plt(const struct question *question, struct code_reader *reader,
                         uint64_t target)
{
    uint64_t at =
        target + (instruction_at(reader, target) == INSTRUCTION_BTI_C ? INSTRUCTION_BYTES : 0);
    uint32_t page = instruction_at(reader, at);
    uint32_t load = instruction_at(reader, at + INSTRUCTION_BYTES);
    if ((page & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
        return target;
    int64_t pages = signed_field_of(page, 5, 19) * 4 + field_of(page, 29, 2);
    uint64_t slot =
        (at & ~UINT64_C(0xfff)) + (uint64_t)pages * 4096 + (uint64_t)field_of(load, 10, 12) * 8;
    proc_read_memory(question->tid, slot, &target, sizeof target);
    return return_address_strip(target);
}

// How long the function that starts there is, or 0.
static uint64_t function_bytes(const struct question *question, uint64_t start,
                               struct code_range *code)
{
    struct cfi_entry entry;
    return locate(question, start, code) &&
                   unwind_module_find(code->module, start - code->bias, &entry)
               ? entry.end + code->bias - start
               : 0;
}

static bool is_or_wraps_blocked(const struct question *question, uint64_t function)
{
    struct code_range code;
    struct code_reader reader = {.code = &code};
    if (function == question->blocked_function)
        return true;
    uint64_t size = function_bytes(question, function, &code);
    for (uint64_t at = function; size <= MAX_WRAPPER_BYTES && at < function + size;
         at += INSTRUCTION_BYTES) {
        uint32_t word = instruction_at(&reader, at);
        if (is_direct_jump(word) && branch_target(word, at) - function >= size &&
            past_plt(question, &reader, branch_target(word, at)) == question->blocked_function)
            return true;
    }
    return false;
}

// A frame that is found from the frame pointer can be of any size.
static bool saves_link_in_slot(const struct question *question, const struct code_range *code,
                               uint64_t call, struct frame_state *caller)
{
    struct cfi_entry entry;
    struct cfi_row row;
    if (!row_at_address(code, call, &entry, &row) || row.cfa.how != CFI_IN_REGISTER ||
        row.registers[REGISTER_LINK].how != CFI_AT_OFFSET)
        return false;
    uint64_t base =
        question->slot - (uint64_t)(row.registers[REGISTER_LINK].offset + row.cfa.offset);
    if (row.cfa.number == REGISTER_SP)
        return base == question->sp;
    register_set(&caller->registers, REGISTER_FP, base);
    return row.cfa.number == REGISTER_FP && base >= question->sp;
}

static bool find_call(const struct question *question, uint64_t function, int tail_calls,
                      struct frame_state *caller)
{
    struct code_range code;
    struct code_reader reader = {.code = &code};
    struct code_reader far = {.code = &code};
    uint64_t size = min_u64(function_bytes(question, function, &code), MAX_FUNCTION_BYTES);
    for (uint64_t at = function; at < function + size; at += INSTRUCTION_BYTES) {
        uint32_t word = instruction_at(&reader, at);
        uint64_t target = branch_target(word, at);
        *caller = (struct frame_state){0};
        if (is_direct_call(word) && saves_link_in_slot(question, &code, at, caller) &&
            is_or_wraps_blocked(question, past_plt(question, &far, target))) {
            register_set(&caller->registers, REGISTER_PC, at + INSTRUCTION_BYTES);
            return true;
        }
        if (is_direct_jump(word) && target - function >= size && tail_calls &&
            find_call(question, past_plt(question, &far, target), tail_calls - 1, caller))
            return true;
    }
    return false;
}

enum step_result step_without_link(pid_t tid, const struct walker *walker,
                                   const struct code_range *code, const struct stack_memory *memory,
                                   struct frame_state *frame)
{
    struct cfi_entry entry;
    struct cfi_row row;
    if (!row_at_address(code, frame_state_address(frame), &entry, &row) ||
        row.cfa.how != CFI_IN_REGISTER || row.cfa.number != REGISTER_SP)
        return STEP_FAILED;
    uint64_t sp = frame->registers.values[REGISTER_SP] + (uint64_t)row.cfa.offset;
    struct question question = {tid, walker, entry.start + code->bias, sp, sp};
    uint64_t saved;
    for (int candidates = 0;
         candidates < MAX_CANDIDATES && question.slot - sp < MAX_SCANNED_BYTES &&
         stack_read(memory, question.slot, &saved);
         question.slot += sizeof saved) {
        uint64_t call = return_address_strip(saved) - INSTRUCTION_BYTES;
        struct code_range home;
        struct code_reader reader = {.code = &home};
        uint32_t word = call % INSTRUCTION_BYTES || !locate(&question, call, &home)
                            ? 0
                            : instruction_at(&reader, call);
        struct frame_state caller;
        if (!is_direct_call(word))
            continue;
        candidates++;
        if (find_call(&question, past_plt(&question, &reader, branch_target(word, call)),
                      MAX_TAIL_CALLS, &caller)) {
            register_set(&caller.registers, REGISTER_SP, sp);
            *frame = caller;
            return STEP_DONE;
        }
    }
    return STEP_FAILED;
}
