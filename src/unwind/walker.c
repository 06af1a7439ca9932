#include "unwind/walker.h"

#include "unwind/cfi_step.h"

const struct cfi_section *unwind_module_find(const struct unwind_module *module, uint64_t address,
                                             struct cfi_entry *entry)
{
    if (cfi_find_entry(&module->eh_frame, address, entry))
        return &module->eh_frame;
    return cfi_find_entry(&module->debug_frame, address, entry) ? &module->debug_frame : NULL;
}

static bool find_row(const struct unwind_module *module, uint64_t address, struct cfi_entry *entry,
                     struct cfi_row *row)
{
    const struct cfi_section *section = unwind_module_find(module, address, entry);
    return section && cfi_row_at(section, entry, address, row);
}

static bool fits(int64_t value, int64_t limit)
{
    return value >= -limit && value <= limit;
}

__attribute__((noinline)) struct unwind_rule unwind_rule_compile(const struct unwind_module *module,
                                                                 uint64_t address)
{
    struct cfi_entry entry;
    struct cfi_row row;
    if (!find_row(module, address, &entry, &row))
        return (struct unwind_rule){.kind = RULE_NONE};
    const struct cfi_rule *returns = &row.registers[entry.return_register];
    const struct cfi_rule *fp = &row.registers[REGISTER_FP];
    if (returns->how == CFI_UNDEFINED)
        return (struct unwind_rule){.kind = RULE_ROOT};

    bool fp_saved = fp->how == CFI_AT_OFFSET && fp->offset && fits(fp->offset, INT16_MAX);
    bool in_link = entry.return_register == REGISTER_LINK &&
                   (returns->how == CFI_UNSPECIFIED || returns->how == CFI_SAME);
    int64_t return_offset =
        in_link || !fits(returns->offset, INT32_MAX)
            ? 0
            : returns->offset - (HAS_LINK_REGISTER && fp_saved ? fp->offset : 0);
    bool simple = !entry.is_signal_frame && row.cfa.how == CFI_IN_REGISTER &&
                  (row.cfa.number == REGISTER_SP || row.cfa.number == REGISTER_FP) &&
                  fits(row.cfa.offset, INT32_MAX) &&
                  (in_link || (returns->how == CFI_AT_OFFSET && return_offset &&
                               fits(return_offset, INT8_MAX))) &&
                  row.registers[REGISTER_SP].how == CFI_UNSPECIFIED &&
                  (fp_saved || fp->how == CFI_UNSPECIFIED || fp->how == CFI_SAME);
    if (!simple)
        return (struct unwind_rule){.kind = RULE_GENERAL};
    return (struct unwind_rule){
        .kind = row.cfa.number == REGISTER_SP ? RULE_FROM_SP : RULE_FROM_FP,
        .cfa_offset = (int32_t)row.cfa.offset,
        .fp_offset = (int16_t)(fp_saved ? fp->offset : 0),
        .return_offset = (int8_t)return_offset,
    };
}

static struct unwind_rule find_rule(struct rule_cache *cache, const struct unwind_module *module,
                                    uint64_t address)
{
    uint64_t hash = (address + ((uint64_t)module->serial << 24)) * UINT64_C(0x9e3779b97f4a7c15);
    struct cached_rule *ways = cache->sets[(hash >> 40) % RULE_CACHE_SETS];
    for (size_t way = 0; way < RULE_CACHE_WAYS; way++) {
        if (ways[way].address == address && ways[way].serial == module->serial)
            return ways[way].rule;
    }
    memmove(ways + 1, ways, (RULE_CACHE_WAYS - 1) * sizeof *ways);
    ways[0] = (struct cached_rule){address, module->serial, unwind_rule_compile(module, address)};
    return ways[0].rule;
}

enum step_result unwind_rule_step(struct unwind_rule rule, const struct stack_memory *memory,
                                  struct frame_state *frame)
{
    struct registers *registers = &frame->registers;
    unsigned base = rule.kind == RULE_FROM_SP ? REGISTER_SP : REGISTER_FP;
    if (!register_is_known(registers, base))
        return STEP_NEEDS_REGISTER;
    uint64_t sp = registers->values[REGISTER_SP];
    uint64_t cfa = registers->values[base] + (uint64_t)rule.cfa_offset;
    bool in_link = HAS_LINK_REGISTER && !rule.return_offset;
    if (in_link ? cfa < sp : cfa <= sp)
        return STEP_FAILED;
    if (in_link && !register_is_known(registers, REGISTER_LINK))
        return STEP_NEEDS_REGISTER;
    uint64_t fp_slot = cfa + (uint64_t)rule.fp_offset;
    uint64_t return_slot = unwind_rule_return_slot(rule, cfa);
    uint64_t pc = registers->values[REGISTER_LINK % REGISTER_COUNT];
    if (!in_link && !stack_read(memory, return_slot, &pc))
        return step_past_copy(frame, return_slot);

    // A slot below the stack pointer has been popped already.
    if (rule.fp_offset && fp_slot >= sp) {
        uint64_t fp;
        if (!stack_read(memory, fp_slot, &fp))
            return step_past_copy(frame, fp_slot);
        register_set(registers, REGISTER_FP, fp);
    }
    registers->known &= BIT(REGISTER_FP);
    register_set(registers, REGISTER_SP, cfa);
    register_set(registers, REGISTER_PC, return_address_strip(pc));
    frame->interrupted = false;
    return STEP_DONE;
}

struct walk {
    const struct walker *walker;
    const struct stack_memory *memory;
    struct frame_state *frame;
    struct code_range code; // where `frame` is
    bool general;           // track every register
};

static bool locate(struct walk *walk)
{
    uint64_t address = frame_state_address(walk->frame);
    return (address >= walk->code.start && address < walk->code.end) ||
           walk->walker->find_code(walk->walker->context, address, &walk->code);
}

// Checks the caller that a step has come to.
static enum step_result arrive(struct walk *walk)
{
    uint64_t *values = walk->frame->registers.values;
    if (walk->walker->restore_return && !walk->frame->interrupted)
        values[REGISTER_PC] = walk->walker->restore_return(
            walk->walker->context, values[REGISTER_PC], values[REGISTER_SP]);
    return locate(walk) ? STEP_DONE : STEP_FAILED;
}

__attribute__((noinline)) static enum step_result general_step(struct walk *walk, uint64_t address)
{
    struct cfi_entry entry;
    struct cfi_row row;
    if (!find_row(walk->code.module, address, &entry, &row))
        return STEP_FAILED;
    const struct frame_state callee = *walk->frame;
    enum step_result result = cfi_step(&entry, &row, walk->memory, walk->frame);
    const uint64_t *before = callee.registers.values;
    const uint64_t *after = walk->frame->registers.values;
    // Hand-written code such as longjmp and vfork has steps that do not go up the stack.
    if (result == STEP_DONE && after[REGISTER_SP] == before[REGISTER_SP] &&
        after[REGISTER_PC] == before[REGISTER_PC])
        return STEP_FAILED;
    return result;
}

static enum step_result step_by_information(struct walk *walk)
{
    if (!walk->code.module)
        return STEP_FAILED;
    uint64_t address = frame_state_address(walk->frame) - walk->code.bias;
    struct unwind_rule rule = find_rule(walk->walker->cache, walk->code.module, address);
    if (rule.kind == RULE_NONE)
        return STEP_FAILED;
    if (rule.kind == RULE_ROOT)
        return STEP_ROOT;
    enum step_result result = rule.kind == RULE_GENERAL || walk->general
                                  ? general_step(walk, address)
                                  : unwind_rule_step(rule, walk->memory, walk->frame);
    if (result != STEP_DONE)
        return result;
    // Some thread libraries mark the first frame with a null return address.
    return walk->frame->registers.values[REGISTER_PC] ? arrive(walk) : STEP_ROOT;
}

static enum step_result step(struct walk *walk)
{
    struct frame_state *frame = walk->frame;
    const struct frame_state callee = *frame;
    enum step_result result = step_by_information(walk);
    if (result == STEP_FAILED || (result == STEP_NEEDS_REGISTER && walk->general)) {
        *frame = callee;
        const struct walker *walker = walk->walker;
        result = walker->guess_step ? walker->guess_step(walker, &walk->code, walk->memory, frame)
                                    : unwind_rule_step(FRAME_POINTER_RULE, walk->memory, frame);
        if (result == STEP_DONE)
            result = arrive(walk);
    }
    if (result != STEP_DONE) {
        frame->registers = callee.registers;
        frame->interrupted = callee.interrupted;
    }
    return result;
}

static void add_frame(struct walk_trace *trace, const struct frame_state *frame)
{
    walk_trace_add(trace, frame_state_address(frame), frame->registers.values[REGISTER_SP]);
}

static enum step_result run(struct walk *walk, struct walk_trace *trace)
{
    if (trace->count == trace->capacity)
        return STEP_DONE;
    add_frame(trace, walk->frame);
    if (!locate(walk))
        return STEP_FAILED;
    for (;;) {
        bool returned_to = !walk->frame->interrupted;
        enum step_result result = step(walk);
        uint64_t token = walk->frame->token;
        if (UNLIKELY(token)) {
            trace->addresses[trace->count - 1] = token;
            walk->frame->token = 0;
        }
        if (result != STEP_DONE || trace->count == trace->capacity)
            return result;
        // A signal trampoline is returned to at its first byte, without a call before it.
        if (returned_to && walk->frame->interrupted && !token)
            trace->addresses[trace->count - 1]++;
        add_frame(trace, walk->frame);
    }
}

enum walk_end walker_walk(const struct walker *walker, const struct stack_memory *memory,
                          struct frame_state *frame, struct walk_trace *trace)
{
    const struct frame_state first = *frame;
    size_t first_count = trace->count;
    struct walk walk = {.walker = walker, .memory = memory, .frame = frame};
    enum step_result result = run(&walk, trace);
    if (result == STEP_NEEDS_REGISTER) {
        *frame = first;
        trace->count = first_count;
        walk.general = true;
        result = run(&walk, trace);
    }
    switch (result) {
    case STEP_ROOT:
        return WALK_ROOT;
    case STEP_PAST_COPY:
        return WALK_PAST_COPY;
    case STEP_DONE:
        return WALK_FULL;
    default:
        return WALK_NO_RULE;
    }
}

bool walker_step_exactly(const struct walker *walker, const struct stack_memory *memory,
                         struct frame_state *frame, size_t steps)
{
    struct walk walk = {.walker = walker, .memory = memory, .frame = frame, .general = true};
    bool is_there = locate(&walk);
    while (is_there && steps--)
        is_there = step(&walk) == STEP_DONE;
    return is_there;
}
