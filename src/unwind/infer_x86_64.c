#include <Zydis/Zydis.h>

#include "base/map.h"
#include "base/vector.h"
#include "unwind/infer.h"

enum {
    MAX_INSTRUCTIONS = 2000,
    MAX_FRAME_BYTES = 1 << 30,
    WORD = 8
};

// The value that the stack or frame pointer had at the start, plus an offset.
struct value {
    enum rule_kind base; // RULE_FROM_SP, RULE_FROM_FP, or RULE_NONE for anything else
    int64_t offset;
};

struct path {
    uint64_t address;
    struct value sp;
    struct value fp;
    struct value fp_slot; // where the frame pointer was last loaded from
    bool fp_stored;       // the path itself saved the frame pointer that it started with
    struct value call_sp; // the stack pointer at the last call
    bool just_after_call;
};

struct instruction {
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

typedef VECTOR(struct path) path_vector;

static struct value shifted(struct value value, int64_t distance)
{
    if (distance < -MAX_FRAME_BYTES || distance > MAX_FRAME_BYTES)
        return (struct value){0};
    return (struct value){value.base, value.offset + distance};
}

static struct value *tracked(struct path *path, ZydisRegister name)
{
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    return whole == ZYDIS_REGISTER_RSP ? &path->sp : whole == ZYDIS_REGISTER_RBP ? &path->fp : NULL;
}

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static struct value address_of(struct path *path, const ZydisDecodedOperand *operand)
{
    const struct value *base = operand->type == ZYDIS_OPERAND_TYPE_MEMORY && !operand->mem.index
                                   ? tracked(path, operand->mem.base)
                                   : NULL;
    return base ? shifted(*base, operand->mem.disp.value) : (struct value){0};
}

static void load_fp(struct path *path, struct value slot)
{
    path->fp_slot = slot;
    path->fp = (struct value){0};
}

static void store_fp(struct path *path)
{
    path->fp_stored |= path->fp.base == RULE_FROM_FP && path->fp.offset == 0;
}

// The new value of the first operand, which is the stack or frame pointer.
static struct value compute(struct path *path, const struct instruction *instruction,
                            struct value old)
{
    const ZydisDecodedOperand *source = &instruction->operands[1];
    bool immediate = source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    switch (instruction->decoded.mnemonic) {
    case ZYDIS_MNEMONIC_ADD:
        return immediate ? shifted(old, source->imm.value.s) : (struct value){0};
    case ZYDIS_MNEMONIC_SUB:
        return immediate ? shifted(old, -source->imm.value.s) : (struct value){0};
    case ZYDIS_MNEMONIC_LEA:
        return address_of(path, source);
    case ZYDIS_MNEMONIC_MOV:
        if (is_register(source, ZYDIS_REGISTER_RSP))
            return path->sp;
        return is_register(source, ZYDIS_REGISTER_RBP) ? path->fp : (struct value){0};
    default:
        return (struct value){0};
    }
}

static void apply_writes(struct path *path, const struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->decoded.operand_count; i++) {
        const ZydisDecodedOperand *operand = &instruction->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        struct value *value = tracked(path, operand->reg.value);
        if (value)
            *value = i == 0 && operand->size == 64 ? compute(path, instruction, *value)
                                                   : (struct value){0};
    }
}

static void apply_data_instruction(struct path *path, const struct instruction *instruction)
{
    const ZydisDecodedOperand *first = &instruction->operands[0];
    const ZydisDecodedOperand *second = &instruction->operands[1];
    switch (instruction->decoded.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ:
        if (is_register(first, ZYDIS_REGISTER_RBP))
            store_fp(path);
        path->sp = shifted(path->sp, -WORD);
        return;
    case ZYDIS_MNEMONIC_LEAVE:
        path->sp = shifted(path->fp, WORD);
        load_fp(path, path->fp);
        return;
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_POPFQ:
        if (is_register(first, ZYDIS_REGISTER_RBP))
            load_fp(path, path->sp);
        path->sp =
            is_register(first, ZYDIS_REGISTER_RSP) ? (struct value){0} : shifted(path->sp, WORD);
        return;
    case ZYDIS_MNEMONIC_MOV:
        if (first->type == ZYDIS_OPERAND_TYPE_MEMORY && is_register(second, ZYDIS_REGISTER_RBP))
            store_fp(path);
        if (is_register(first, ZYDIS_REGISTER_RBP) && address_of(path, second).base)
            load_fp(path, address_of(path, second));
        break;
    default:
        break;
    }
    apply_writes(path, instruction);
}

// The rule that a path gives when it leaves the function with the return address on top.
static struct unwind_rule rule_at_exit(const struct path *path)
{
    struct unwind_rule none = {.kind = RULE_NONE};
    int64_t cfa_offset = path->sp.offset + WORD;
    if (cfa_offset < WORD || cfa_offset > MAX_FRAME_BYTES)
        return none;
    struct unwind_rule rule = {(int32_t)cfa_offset, 0, -WORD, (uint8_t)path->sp.base};
    if (path->fp_stored || !path->fp_slot.base)
        return rule;
    int64_t fp_offset = path->fp_slot.offset - cfa_offset;
    if (path->fp_slot.base != path->sp.base || fp_offset >= 0 || fp_offset < INT16_MIN)
        return none;
    rule.fp_offset = (int16_t)fp_offset;
    return rule;
}

// A call may never return, and what follows it is then padding or the prologue of the next
// function.
static bool has_left_function(const struct path *path, const struct instruction *next)
{
    ZydisMnemonic mnemonic = next->decoded.mnemonic;
    bool is_padding = mnemonic == ZYDIS_MNEMONIC_NOP &&
                      (path->address + next->decoded.length) % 16 == 0 && next->decoded.length > 1;
    if (path->just_after_call && (is_padding || mnemonic == ZYDIS_MNEMONIC_ENDBR64))
        return true;
    return path->call_sp.base && path->sp.base == path->call_sp.base &&
           path->sp.offset < path->call_sp.offset;
}

static bool is_trap(ZydisMnemonic mnemonic)
{
    return mnemonic == ZYDIS_MNEMONIC_INT3 || mnemonic == ZYDIS_MNEMONIC_UD2 ||
           mnemonic == ZYDIS_MNEMONIC_HLT;
}

// Queues what can come after the instruction. Paths with no call on them are the surest, so they
// go in `sure`. Returns whether the instruction leaves the function.
static bool follow(struct path path, const struct instruction *instruction, path_vector *sure,
                   path_vector *others)
{
    const ZydisDecodedOperand *target = &instruction->operands[0];
    bool direct = target->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    path.address += instruction->decoded.length;
    path.just_after_call = false;
    struct path taken = path;
    taken.address += direct ? target->imm.value.u : 0;
    switch (instruction->decoded.meta.category) {
    case ZYDIS_CATEGORY_RET:
        return true;
    case ZYDIS_CATEGORY_UNCOND_BR:
        if (direct)
            vector_push(sure, taken);
        // A jump through the global offset table is a tail call; any other may be a switch.
        return target->type == ZYDIS_OPERAND_TYPE_MEMORY && target->mem.base == ZYDIS_REGISTER_RIP;
    case ZYDIS_CATEGORY_COND_BR:
        vector_push(sure, taken);
        vector_push(sure, path);
        return false;
    case ZYDIS_CATEGORY_CALL:
        path.just_after_call = true;
        path.call_sp = path.sp;
        vector_push(others, path);
        return false;
    default:
        apply_data_instruction(&path, instruction);
        if (!is_trap(instruction->decoded.mnemonic))
            vector_push(sure, path);
        return false;
    }
}

static bool decode(struct code_reader *reader, uint64_t address, struct instruction *instruction)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    struct cursor bytes = code_read(reader, address, ZYDIS_MAX_INSTRUCTION_LENGTH);
    return cursor_left(&bytes) &&
           ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes.at, cursor_left(&bytes),
                                               &instruction->decoded, instruction->operands));
}

struct frame_size frame_size_infer(struct code_reader *reader, uint64_t start, uint64_t end)
{
    struct frame_size size = {.is_fixed = true};
    struct path path = {.sp = {RULE_FROM_SP, 0}};
    bool in_prologue = true;
    struct instruction instruction;
    for (uint64_t at = start; at < end; at += instruction.decoded.length) {
        if (at - start > KIB(64) || !decode(reader, at, &instruction))
            return (struct frame_size){size.bytes};
        const ZydisDecodedOperand *operands = instruction.operands;
        ZydisMnemonic mnemonic = instruction.decoded.mnemonic;
        if (is_register(&operands[0], ZYDIS_REGISTER_RSP) &&
            (mnemonic == ZYDIS_MNEMONIC_AND ||
             ((mnemonic == ZYDIS_MNEMONIC_SUB || mnemonic == ZYDIS_MNEMONIC_MOV) &&
              operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE &&
              !is_register(&operands[1], ZYDIS_REGISTER_RBP))))
            size.is_fixed = false;
        bool framed = path.sp.base && path.fp.base == path.sp.base;
        ZydisInstructionCategory category = instruction.decoded.meta.category;
        in_prologue &= category != ZYDIS_CATEGORY_CALL && category != ZYDIS_CATEGORY_RET &&
                       category != ZYDIS_CATEGORY_POP &&
                       !(framed && category == ZYDIS_CATEGORY_UNCOND_BR);
        if (in_prologue)
            apply_data_instruction(&path, &instruction);
        if (in_prologue && path.sp.base && path.fp.base == path.sp.base &&
            path.fp.offset > path.sp.offset)
            size.bytes = (uint32_t)max_u64(size.bytes, (uint64_t)(path.fp.offset - path.sp.offset));
    }
    return size;
}

struct unwind_rule rule_infer(struct code_reader *reader, uint64_t pc, bool after_call)
{
    SCOPED(vector) path_vector sure = {0};
    SCOPED(vector) path_vector others = {0};
    SCOPED(map) struct map visited = {0};
    struct path first = {.address = pc, .sp = {RULE_FROM_SP, 0}, .fp = {RULE_FROM_FP, 0}};
    if (after_call) {
        first.just_after_call = true;
        first.call_sp = first.sp;
    }
    vector_push(&sure, first);

    while ((sure.count || others.count) && visited.count < MAX_INSTRUCTIONS) {
        struct path path = sure.count ? sure.items[--sure.count] : others.items[--others.count];
        struct instruction instruction;
        if (path.address == UINT64_MAX || map_put(&visited, path.address)->number++ ||
            !decode(reader, path.address, &instruction) || has_left_function(&path, &instruction) ||
            !follow(path, &instruction, &sure, &others))
            continue;
        struct unwind_rule rule = rule_at_exit(&path);
        if (rule.kind != RULE_NONE)
            return rule;
    }
    return (struct unwind_rule){.kind = RULE_NONE};
}

struct instruction_flow instruction_flow_infer(struct cursor code, uint64_t pc)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction decoded;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!cursor_left(&code) || !ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
                                   &decoder, NULL, code.at, cursor_left(&code), &decoded)))
        return (struct instruction_flow){0};
    struct instruction_flow flow = {FLOW_GOES_ON, decoded.length,
                                    pc + decoded.length + decoded.raw.imm[0].value.u};
    if (decoded.meta.category == ZYDIS_CATEGORY_COND_BR)
        flow.kind = FLOW_MAY_JUMP;
    else if (decoded.meta.category == ZYDIS_CATEGORY_UNCOND_BR)
        flow.kind = decoded.raw.imm[0].is_relative ? FLOW_JUMPS : FLOW_LEAVES;
    else if (decoded.meta.category == ZYDIS_CATEGORY_RET)
        flow.kind = FLOW_LEAVES;
    return flow;
}
