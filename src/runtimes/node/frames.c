#include "runtimes/node/frames.h"

#include "runtimes/node/machine.h"

// Bytes below the frame pointer.
enum {
    SLOT_CONTEXT_OR_TYPE = 8,
    SLOT_CLOSURE = 16,
    SLOT_BYTECODE = 32,
    SLOT_BYTECODE_OFFSET = 40,
};

enum {
    MAX_INTERPRETER_RETURNS = 64,
    MAX_BYTECODE_BYTES = 16 << 20,
    SEARCHED_WORDS = 24, // a stub may save every register before it builds a frame
};

#define NAME_REGEXP "[regular expression]"

// One step, with what the frame at the frame pointer holds.
struct step {
    struct v8_frames *frames;
    const struct stack_memory *copy;
    struct frame_state *frame;
    uint64_t time_ns;
    uint64_t sp;
    uint64_t fp;
    uint64_t context_or_type;
    struct v8_frame_words words;
    v8_value bytecode_offset;
};

void v8_frames_init(struct v8_frames *frames, const struct v8_file *file, uint64_t bias,
                    const struct target_memory *memory, struct token_table *tokens)
{
    *frames = (struct v8_frames){
        .objects = {file, memory},
        .regions = {&frames->objects, file->builtins_address + bias},
        .sites = {&frames->objects, tokens},
    };
}

void v8_frames_cleanup(struct v8_frames *frames)
{
    v8_sites_cleanup(&frames->sites);
    v8_regions_cleanup(&frames->regions);
    v8_objects_cleanup(&frames->objects);
    vector_free(&frames->interpreter_returns);
}

// 0 if it has not been pushed yet.
static uint64_t slot(const struct step *step, uint64_t below_fp)
{
    uint64_t word = 0;
    if (step->fp >= step->sp + below_fp)
        stack_read(step->copy, step->fp - below_fp, &word);
    return word;
}

static bool is_of_function(const struct step *step)
{
    return v8_is_object(step->context_or_type) && v8_is_object(step->words.closure);
}

static bool has_type(const struct step *step, uint32_t type)
{
    return type && step->context_or_type == (uint64_t)type << 1;
}

static void hide(struct frame_state *frame)
{
    frame->token = WORD_IS_HIDDEN | frame_state_address(frame);
}

// It is shown, and counted, as compiled code without a name is.
static frame_token unnamed_function(const struct step *step)
{
    return token_table_add(step->frames->sites.tokens, 0,
                           &(struct source_frame){FRAME_SYNTHETIC, FRAME_NAME_UNKNOWN, "[jit]"});
}

static enum step_result leave_frame(const struct step *step)
{
    const struct v8_types *types = &step->frames->objects.file->types;
    enum step_result result = unwind_rule_step(FRAME_POINTER_RULE, step->copy, step->frame);
    if (result == STEP_DONE &&
        (has_type(step, types->entry_frame) || has_type(step, types->construct_entry_frame)))
        step->frame->registers.values[REGISTER_SP] = step->fp + v8_machine.entry_frame_bytes;
    return result;
}

// The offset counts from the tagged address of the bytecode's object. Negative if there is none.
static int64_t offset_in_bytecode(const struct step *step, int64_t from_object)
{
    int64_t offset = from_object + 1 - step->frames->objects.file->layout->bytecode_header;
    return offset < MAX_BYTECODE_BYTES ? offset : -1;
}

static bool has_interpreter_slots(const struct step *step)
{
    return is_of_function(step) && v8_is_object(step->words.bytecode) &&
           v8_is_integer(step->bytecode_offset) &&
           offset_in_bytecode(step, v8_integer(step->bytecode_offset)) >= -1;
}

// 0 if the frame is a builtin's.
static v8_value bytecode_of_closure(const struct step *step)
{
    struct v8_objects *objects = &step->frames->objects;
    return is_of_function(step) ? v8_bytecode_of_function(
                                      objects, v8_function_of_closure(objects, step->words.closure))
                                : 0;
}

// Whether the frame is sure to be hidden.
static bool is_of_builtin(const struct step *step)
{
    struct v8_objects *objects = &step->frames->objects;
    if (!is_of_function(step))
        return true;
    v8_value function = v8_function_of_closure(objects, step->words.closure);
    return v8_object_read(objects, function).type == objects->file->types.function &&
           !v8_bytecode_of_function(objects, function);
}

// The slots of a builtin's frame may hold what an interpreted frame left there. They are believed
// if the closure has that bytecode, or at a place to which such a frame has returned before.
static bool closure_has_bytecode(const struct step *step)
{
    return v8_is_object(step->words.bytecode) && bytecode_of_closure(step) == step->words.bytecode;
}

static bool returns_to_interpreter(const struct step *step, struct v8_region region, uint64_t pc)
{
    u64_vector *known = &step->frames->interpreter_returns;
    return region.kind == V8_BUILTINS && u64_vector_contains(known, pc - region.start);
}

static frame_token interpreted_token(const struct step *step)
{
    const struct registers *registers = &step->frame->registers;
    int64_t offset = v8_is_integer(step->bytecode_offset) ? v8_integer(step->bytecode_offset) : 0;
    offset = offset_in_bytecode(step, offset);
    offset = offset < -2 ? -2 : offset;
    struct v8_sites *sites = &step->frames->sites;
    // The slot is only brought up to date for a call.
    if (register_is_known(registers, v8_machine.bytecode_register) &&
        register_is_known(registers, v8_machine.bytecode_offset_register) &&
        registers->values[v8_machine.bytecode_register] == step->words.bytecode &&
        registers->values[v8_machine.bytecode_offset_register] < MAX_BYTECODE_BYTES) {
        int64_t current = offset_in_bytecode(
            step, (int64_t)registers->values[v8_machine.bytecode_offset_register]);
        frame_token token =
            current >= 0 ? v8_sites_find_bytecode(sites, &step->words, current, step->time_ns).token
                         : 0;
        if (token)
            return token;
    }
    return v8_sites_find_bytecode(sites, &step->words, offset, step->time_ns).token
               ?: unnamed_function(step);
}

static enum step_result step_from_calling_builtin(const struct step *step, struct v8_region region)
{
    uint64_t pc = step->frame->registers.values[REGISTER_PC];
    u64_vector *known = &step->frames->interpreter_returns;
    hide(step->frame);
    if (!has_interpreter_slots(step))
        return leave_frame(step);
    if (!returns_to_interpreter(step, region, pc)) {
        if (!closure_has_bytecode(step)) {
            // Outside the builtins, this is a function's own copy of the interpreter's entry.
            if (region.kind != V8_BUILTINS)
                step->frame->token = 0;
            return leave_frame(step);
        }
        if (region.kind == V8_BUILTINS && known->count < MAX_INTERPRETER_RETURNS)
            vector_push(known, pc - region.start);
    }
    step->frame->token = interpreted_token(step);
    return leave_frame(step);
}

// Goes to the caller of code that has no frame. The registers that V8 gives a meaning stay known.
static enum step_result return_to(const struct step *step, uint64_t pc, uint64_t sp)
{
    struct registers *registers = &step->frame->registers;
    registers->known &= BIT(REGISTER_FP) | BIT(v8_machine.closure_register) |
                        BIT(v8_machine.bytecode_register) |
                        BIT(v8_machine.bytecode_offset_register);
    register_set(registers, REGISTER_SP, sp);
    register_set(registers, REGISTER_PC, pc);
    step->frame->interrupted = false;
    return STEP_DONE;
}

// Whether the frame at the frame pointer, which is a function's, can be returned to at `pc`.
static bool is_return_to_frame(const struct step *step, uint64_t pc)
{
    struct v8_frames *frames = step->frames;
    struct v8_region region = v8_region_known(&frames->regions, pc);
    if (region.kind == V8_BUILTINS)
        return returns_to_interpreter(step, region, pc) && closure_has_bytecode(step);
    if (region.kind != V8_CODE_PAGE || pc == step->frame->registers.values[REGISTER_PC])
        return false;
    struct v8_code code =
        v8_sites_find_code(&frames->sites, &step->words, pc - 1, V8_MAY_CALL_THERE, step->time_ns);
    return code.function &&
           v8_function_of_closure(&frames->objects, step->words.closure) == code.function;
}

// Where a call leaves its return address, allowing for the first instruction of a prologue.
static uint64_t usual_return(const struct step *step, uint64_t *sp)
{
    uint64_t word = 0;
    *sp = step->sp;
    if (HAS_LINK_REGISTER) {
        const struct registers *registers = &step->frame->registers;
        return register_is_known(registers, REGISTER_LINK)
                   ? return_address_strip(registers->values[REGISTER_LINK % REGISTER_COUNT])
                   : 0;
    }
    if (stack_read(step->copy, *sp, &word) && word == step->fp)
        stack_read(step->copy, *sp += V8_WORD, &word);
    *sp += V8_WORD;
    return word;
}

static bool find_return_to_frame(const struct step *step)
{
    const struct registers *registers = &step->frame->registers;
    uint64_t sp;
    uint64_t word = usual_return(step, &sp);
    if (is_return_to_frame(step, word))
        return return_to(step, word, sp) == STEP_DONE;
    for (unsigned number = 0; step->frame->interrupted && number < REGISTER_PC; number++) {
        word = registers->values[number];
        if (register_is_known(registers, number) && is_return_to_frame(step, word))
            return return_to(step, word, step->sp) == STEP_DONE;
    }
    for (uint64_t at = sp; at < min_u64(step->fp, sp + (uint64_t)V8_WORD * SEARCHED_WORDS);
         at += V8_WORD) {
        if (stack_read(step->copy, at, &word) && is_return_to_frame(step, word))
            return return_to(step, word, at + V8_WORD) == STEP_DONE;
    }
    return false;
}

// Takes the usual return address on trust, if it is in V8's code.
static bool return_as_usual(const struct step *step)
{
    uint64_t sp;
    uint64_t pc = usual_return(step, &sp);
    struct v8_regions *regions = &step->frames->regions;
    // Code is not aligned as values are, which spares most of them a look.
    bool is_code = v8_region_known(regions, pc).kind ||
                   (!v8_is_integer(pc) && !v8_is_object(pc) && pc > UINT32_MAX &&
                    v8_region_find(regions, pc, step->time_ns).kind);
    return is_code && return_to(step, pc, sp) == STEP_DONE;
}

static enum step_result step_from_interrupted_builtin(const struct step *step,
                                                      struct v8_region region)
{
    struct v8_objects *objects = &step->frames->objects;
    uint64_t pc = step->frame->registers.values[REGISTER_PC];
    hide(step->frame);
    // Whether such a frame is its own or its caller's, it is hidden.
    if (!is_of_function(step))
        return leave_frame(step);
    bool may_be_function = region.kind != V8_BUILTINS ||
                           v8_builtin_may_be_function(&objects->file->builtins, pc - region.start);
    if ((!may_be_function && return_as_usual(step)) || find_return_to_frame(step))
        return STEP_DONE;
    if (closure_has_bytecode(step))
        step->frame->token = interpreted_token(step);
    else if (!may_be_function && !is_of_builtin(step))
        step->frame->token = unnamed_function(step);
    return leave_frame(step);
}

static struct v8_code find_generated_code(const struct step *step)
{
    struct v8_sites *sites = &step->frames->sites;
    const struct registers *registers = &step->frame->registers;
    uint64_t address = frame_state_address(step->frame);
    enum v8_address_use use = step->frame->interrupted ? V8_RUNS_THERE : V8_CALLS_THERE;
    struct v8_code code = v8_sites_find_code(sites, &step->words, address, use, step->time_ns);
    if (code.tier || !register_is_known(registers, v8_machine.closure_register))
        return code;
    // Until a function has built its frame, its closure is in a register.
    struct v8_frame_words words = {registers->values[v8_machine.closure_register]};
    return v8_sites_find_code(sites, &words, address, use, step->time_ns);
}

// Baseline code calls a builtin to build its frame.
static bool has_started_frame(const struct step *step, const struct v8_code *code)
{
    return step->words.bytecode == code->bytecode ||
           v8_function_of_closure(&step->frames->objects, step->words.closure) == code->function;
}

static enum step_result step_from_generated_code(const struct step *step, struct v8_region region)
{
    struct frame_state *frame = step->frame;
    if (has_type(step, step->frames->objects.file->types.regexp_frame)) {
        frame->token = token_table_marker(step->frames->sites.tokens, NAME_REGEXP);
        return leave_frame(step);
    }
    struct v8_code code = find_generated_code(step);
    if (code.tier == V8_STUB)
        return frame->interrupted ? step_from_interrupted_builtin(step, region)
                                  : step_from_calling_builtin(step, region);
    frame->token = code.token;
    bool lacks_frame =
        code.in_baseline_prologue ? !has_started_frame(step, &code) : code.lacks_frame;
    if (!lacks_frame)
        return leave_frame(step);
    if (return_as_usual(step) || (is_of_function(step) && find_return_to_frame(step)))
        return STEP_DONE;
    // To go on would leave out the caller, unless that is a builtin.
    return is_of_builtin(step) ? leave_frame(step) : STEP_FAILED;
}

enum step_result v8_frames_step(struct v8_frames *frames, const struct stack_memory *copy,
                                struct frame_state *frame, uint64_t time_ns)
{
    if (!register_is_known(&frame->registers, REGISTER_FP))
        return STEP_NEEDS_REGISTER;
    struct step step = {frames,
                        copy,
                        frame,
                        time_ns,
                        frame->registers.values[REGISTER_SP],
                        frame->registers.values[REGISTER_FP]};
    struct v8_region region = v8_region_known(&frames->regions, frame_state_address(frame));
    step.context_or_type = slot(&step, SLOT_CONTEXT_OR_TYPE);
    step.bytecode_offset = slot(&step, SLOT_BYTECODE_OFFSET);
    step.words = (struct v8_frame_words){slot(&step, SLOT_CLOSURE), slot(&step, SLOT_BYTECODE),
                                         slot(&step, frames->objects.file->layout->feedback_slot)};
    if (region.kind == V8_CODE_PAGE)
        return step_from_generated_code(&step, region);
    return frame->interrupted ? step_from_interrupted_builtin(&step, region)
                              : step_from_calling_builtin(&step, region);
}
