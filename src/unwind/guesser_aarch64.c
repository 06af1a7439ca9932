#include <signal.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>

#include "base/map.h"
#include "unwind/guesser.h"
#include "unwind/instructions_aarch64.h"
#include "unwind/lost_link_aarch64.h"
#include "unwind/unwind_table.h"

enum {
    MAX_CACHED_RULES = 1 << 18,
    ENTRY_CODE_BYTES = 64, // enough for the _start of glibc, musl and their dynamic linkers
    MAX_GUESSED_FRAME_BYTES = 1 << 20,
    RULE_SIGNAL_RETURN = RULE_GENERAL, // which no guess gives otherwise
};

// Each map holds rules, by a hash of where they are for.
struct guesser {
    struct map files;
    struct map generated;
    pid_t tid;
};

struct guesser *guesser_create(void)
{
    return NEW(struct guesser);
}

void guesser_destroy(struct guesser *guesser)
{
    map_cleanup(&guesser->files);
    map_cleanup(&guesser->generated);
    free(guesser);
}

void guesser_forget_generated_code(struct guesser *guesser)
{
    map_cleanup(&guesser->generated);
}

static bool makes_call(struct code_reader *reader, uint64_t pc, unsigned number)
{
    return instruction_at(reader, pc) == INSTRUCTION_SET_CALL(number) &&
           instruction_at(reader, pc + INSTRUCTION_BYTES) == INSTRUCTION_SVC;
}

static bool is_outermost(struct code_reader *reader, uint64_t pc)
{
    const struct unwind_table *table = (const struct unwind_table *)reader->code->module;
    if (!table)
        return false;
    uint32_t before = instruction_at(reader, pc - INSTRUCTION_BYTES);
    // Every goroutine returns into the second instruction of runtime.goexit: mov x0, x0; bl.
    if (table->is_go)
        return before == 0xaa0003e0 && is_direct_call(instruction_at(reader, pc));
    uint64_t address = pc - reader->code->bias;
    uint64_t entry = table->binary->entry_address;
    struct cfi_entry covering;
    if (entry && address - entry < ENTRY_CODE_BYTES && is_call(before) &&
        !unwind_module_find(&table->module, address - 1, &covering))
        return true;
    // A thread's first frame exits when its call returns.
    return is_call(before) && makes_call(reader, pc, SYS_exit);
}

static struct unwind_rule read_rule(struct code_reader *reader, const struct frame_state *frame)
{
    uint64_t pc = frame->registers.values[REGISTER_PC];
    if (makes_call(reader, pc, SYS_rt_sigreturn) ||
        makes_call(reader, pc - INSTRUCTION_BYTES, SYS_rt_sigreturn))
        return (struct unwind_rule){.kind = RULE_SIGNAL_RETURN};
    if (is_outermost(reader, pc))
        return (struct unwind_rule){.kind = RULE_ROOT};
    return rule_follow(reader, pc, !frame->interrupted);
}

static struct unwind_rule find_rule(struct guesser *guesser, pid_t pid,
                                    const struct code_range *code, const struct frame_state *frame)
{
    struct map *cache = code->module ? &guesser->files : &guesser->generated;
    if (cache->count > MAX_CACHED_RULES)
        map_cleanup(cache);
    uint64_t owner = code->module ? code->module->serial : (uint64_t)pid;
    uint64_t key = hash_u64(hash_u64(frame_state_address(frame) - code->bias) + owner) >> 1;
    const union map_value *known = map_find(cache, key);
    struct unwind_rule rule;
    _Static_assert(sizeof rule == sizeof *known, "a rule is kept as a number");
    if (known) {
        memcpy(&rule, known, sizeof rule);
        return rule;
    }
    rule = read_rule(&(struct code_reader){.code = code, .tid = guesser->tid}, frame);
    memcpy(map_put(cache, key), &rule, sizeof rule);
    return rule;
}

// Runtimes make up return addresses in their own code, so no call need come before one.
static bool lands_well(const struct guesser *guesser, const struct code_range *code, uint64_t pc)
{
    struct code_reader reader = {.code = code, .tid = guesser->tid};
    return !code->module || is_call(instruction_at(&reader, pc - INSTRUCTION_BYTES)) ||
           makes_call(&reader, pc, SYS_rt_sigreturn) || is_outermost(&reader, pc);
}

static enum step_result try_rule(const struct guesser *guesser, const struct walker *walker,
                                 struct unwind_rule rule, const struct stack_memory *memory,
                                 struct frame_state *frame)
{
    struct frame_state caller = *frame;
    struct code_range code;
    enum step_result result = unwind_rule_step(rule, memory, &caller);
    uint64_t reach = caller.wanted_address - frame->registers.values[REGISTER_SP];
    if (result == STEP_PAST_COPY && reach < MAX_GUESSED_FRAME_BYTES)
        return step_past_copy(frame, caller.wanted_address);
    if (result != STEP_DONE ||
        !walker->find_code(walker->context, frame_state_address(&caller), &code) ||
        !lands_well(guesser, &code, caller.registers.values[REGISTER_PC]))
        return STEP_FAILED;
    *frame = caller;
    return STEP_DONE;
}

// A frame record can be anywhere in its frame, so it does not give the caller's stack pointer. The
// caller's own record does, if its rule says where in its frame that is.
static enum step_result follow_record(struct guesser *guesser, pid_t pid,
                                      const struct walker *walker,
                                      const struct stack_memory *memory, struct frame_state *frame)
{
    enum step_result result = try_rule(guesser, walker, FRAME_POINTER_RULE, memory, frame);
    struct code_range code;
    if (result != STEP_DONE ||
        !walker->find_code(walker->context, frame_state_address(frame), &code))
        return result;
    struct cfi_entry entry;
    struct cfi_row row;
    int64_t above_sp; // where the caller's record is
    if (row_at_address(&code, frame_state_address(frame), &entry, &row)) {
        if (row.cfa.how != CFI_IN_REGISTER || row.cfa.number != REGISTER_SP ||
            row.registers[REGISTER_LINK].how == CFI_UNDEFINED)
            return STEP_DONE;
        if (row.registers[REGISTER_FP].how != CFI_AT_OFFSET)
            return STEP_FAILED;
        above_sp = row.cfa.offset + row.registers[REGISTER_FP].offset;
    } else {
        struct unwind_rule rule = find_rule(guesser, pid, &code, frame);
        if (rule.kind != RULE_FROM_SP)
            return STEP_DONE;
        if (!rule.fp_offset)
            return STEP_FAILED;
        above_sp = rule.cfa_offset + rule.fp_offset;
    }
    uint64_t *values = frame->registers.values;
    uint64_t sp = values[REGISTER_FP] - (uint64_t)above_sp;
    if (sp - values[REGISTER_SP] >= MAX_GUESSED_FRAME_BYTES)
        return STEP_FAILED;
    values[REGISTER_SP] = sp;
    return STEP_DONE;
}

// At the signal trampoline, the stack holds a siginfo_t and then the kernel's ucontext_t, where
// x0 to x30, sp and pc follow each other.
enum step_result signal_frame_step(const struct stack_memory *memory, struct frame_state *frame)
{
    uint64_t slot = frame->registers.values[REGISTER_SP] + sizeof(siginfo_t) +
                    offsetof(ucontext_t, uc_mcontext.regs);
    struct frame_state interrupted = {.registers.known = ALL_REGISTERS, .interrupted = true};
    for (size_t number = 0; number < REGISTER_COUNT; number++, slot += sizeof slot) {
        if (!stack_read(memory, slot, &interrupted.registers.values[number]))
            return step_past_copy(frame, slot);
    }
    *frame = interrupted;
    return STEP_DONE;
}

enum step_result guesser_step(struct guesser *guesser, pid_t pid, pid_t tid,
                              const struct walker *walker, const struct code_range *code,
                              const struct stack_memory *memory, struct frame_state *frame)
{
    guesser->tid = tid;
    struct unwind_rule rule = find_rule(guesser, pid, code, frame);
    if (rule.kind == RULE_SIGNAL_RETURN)
        return signal_frame_step(memory, frame);
    if (rule.kind == RULE_ROOT)
        return STEP_ROOT;
    if (rule.kind != RULE_NONE && try_rule(guesser, walker, rule, memory, frame) == STEP_DONE)
        return STEP_DONE;
    if (frame->interrupted && !register_is_known(&frame->registers, REGISTER_LINK))
        return step_without_link(tid, walker, code, memory, frame);
    // A function that was interrupted may have no record of its own, and its caller would be
    // skipped.
    if (frame->interrupted && code->module)
        return STEP_FAILED;
    return follow_record(guesser, pid, walker, memory, frame);
}
