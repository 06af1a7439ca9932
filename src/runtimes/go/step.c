// Goes from a frame of Go to its caller. The table says how far each instruction is from its
// function's start on the stack, so this is exact at any instruction.
//
// On x86-64 the return address is just above a frame, and the caller's frame pointer below that.
// With a link register, the return address is at the stack pointer, and the frame pointer below it.
#include "runtimes/go/reader.h"
#include "unwind/guesser.h"

enum {
    WORD = sizeof(uint64_t),
    INJECTED_FRAME_BYTES = 16, // where a signal handler keeps the link register
    MAX_ALIGNMENT_BYTES = 256, // that assembly code adds to its frame before it calls C
};

bool go_owns_code(struct runtime *runtime, uint64_t address, struct code_range *range)
{
    const struct go_file *file = runtime->file;
    if (!go_reader_code(runtime))
        return false;
    struct go_place place = go_reader_place(runtime, address);
    uint64_t bias = runtime->bias;
    if (place.is_go) {
        range->start = place.start + bias;
        range->end = place.end + bias;
    } else if (place.start) {
        range->start = max_u64(range->start, place.start + bias);
        range->end = min_u64(range->end, place.end + bias);
    } else if (address < file->program.text.end + bias) {
        range->end = min_u64(range->end, max_u64(address + 1, file->program.text.start + bias));
    } else {
        range->start = max_u64(range->start, file->program.text.end + bias);
    }
    return place.is_go;
}

// Where the frame pointer points once a function has set up its frame.
static uint64_t frame_record(uint64_t sp, int32_t stack_delta)
{
    return sp - WORD + (HAS_LINK_REGISTER ? 0 : (uint64_t)stack_delta);
}

// /proc does not give a blocked thread's link register. The caller's own return address is at the
// stack pointer, and the call before that address says who the caller is.
static uint64_t infer_link(struct runtime *runtime, const struct go_place *place,
                           const struct stack_memory *copy, uint64_t sp)
{
    struct go_code *code = go_reader_code(runtime);
    uint64_t outer;
    if (!stack_read(copy, sp, &outer))
        return 0;
    uint64_t caller = go_code_callee(code, outer - runtime->bias);
    uint64_t site = go_code_call_site(code, caller, place->start);
    if (site != caller)
        return site ? site + runtime->bias + 1 : 0;
    // Of several calls, none can be chosen. The first address that has the caller's frame will do.
    struct go_place at = go_code_place(code, site);
    while (at.is_go && at.start == caller && !at.stack_delta)
        at = go_code_place(code, site += go_call_bytes);
    return at.is_go && at.start == caller ? site + runtime->bias + 1 : 0;
}

static enum step_result step_from(struct runtime *runtime, const struct go_place *place,
                                  uint64_t sp, const struct stack_memory *copy,
                                  struct frame_state *frame)
{
    struct registers *registers = &frame->registers;
    uint64_t caller_sp = sp + (uint64_t)place->stack_delta + (HAS_LINK_REGISTER ? 0 : WORD);
    uint64_t return_slot = HAS_LINK_REGISTER ? sp : caller_sp - WORD;
    uint64_t pc = registers->values[REGISTER_LINK % REGISTER_COUNT];
    if (!HAS_LINK_REGISTER || place->stack_delta) {
        if (!stack_read(copy, return_slot, &pc))
            return step_past_copy(frame, return_slot);
    } else if (!register_is_known(registers, REGISTER_LINK)) {
        pc = frame->interrupted ? infer_link(runtime, place, copy, sp) : 0;
    }
    if (!pc)
        return STEP_FAILED;

    // In a prologue or an epilogue, the register has the caller's frame pointer and the slot may
    // not.
    uint64_t record = frame_record(sp, place->stack_delta);
    bool has_record =
        place->stack_delta && (!frame->interrupted || registers->values[REGISTER_FP] == record);
    registers->known &= has_record ? 0 : BIT(REGISTER_FP);
    uint64_t fp;
    if (has_record && stack_read(copy, record, &fp))
        register_set(registers, REGISTER_FP, fp);
    register_set(registers, REGISTER_SP, caller_sp);
    register_set(registers, REGISTER_PC, pc);
    frame->interrupted = false;
    return STEP_DONE;
}

static bool try_stack_pointer(struct runtime *runtime, const struct go_place *place, uint64_t sp,
                              const struct stack_memory *copy, struct frame_state *frame)
{
    struct frame_state caller = *frame;
    if (step_from(runtime, place, sp, copy, &caller) != STEP_DONE)
        return false;
    uint64_t return_address = caller.registers.values[REGISTER_PC] - runtime->bias;
    if (go_code_callee(go_reader_code(runtime), return_address) != place->start)
        return false;
    *frame = caller;
    return true;
}

// The function may have left its stack pointer alone so far, or aligned it, or gone to another
// stack. A step is right if it leads to just after a call to this very function.
static enum step_result step_from_moved_stack(struct runtime *runtime, const struct go_place *place,
                                              const struct stack_memory *copy,
                                              struct frame_state *frame)
{
    const struct registers *registers = &frame->registers;
    uint64_t sp = registers->values[REGISTER_SP];
    uint64_t unaligned = registers->values[REGISTER_FP] - frame_record(0, place->stack_delta);
    bool may_be_aligned = place->stack_delta && register_is_known(registers, REGISTER_FP) &&
                          unaligned - sp < MAX_ALIGNMENT_BYTES;
    if ((may_be_aligned && try_stack_pointer(runtime, place, unaligned, copy, frame)) ||
        try_stack_pointer(runtime, place, sp, copy, frame))
        return STEP_DONE;
    return STEP_FAILED;
}

static enum step_result return_to_interrupted(const struct stack_memory *copy,
                                              struct frame_state *frame)
{
    frame->interrupted = true;
    if (!HAS_LINK_REGISTER)
        return STEP_DONE;
    struct registers *registers = &frame->registers;
    uint64_t sp = registers->values[REGISTER_SP];
    uint64_t link;
    if (!stack_read(copy, sp, &link))
        return step_past_copy(frame, sp);
    register_set(registers, REGISTER_LINK % REGISTER_COUNT, link);
    register_set(registers, REGISTER_SP, sp + INJECTED_FRAME_BYTES);
    return STEP_DONE;
}

// A return address that was made up may be a function's first byte, with no call before it.
static void enter_function(struct runtime *runtime, struct frame_state *frame)
{
    uint64_t *pc = &frame->registers.values[REGISTER_PC];
    *pc += go_reader_place(runtime, *pc).start + runtime->bias == *pc;
}

enum step_result go_step(struct runtime *runtime, const struct stack_memory *copy,
                         struct frame_state *frame)
{
    uint64_t address = frame_state_address(frame);
    struct go_place place = go_reader_place(runtime, address);
    if (!place.is_go || place.stack_delta < 0)
        return STEP_FAILED;
    if (place.role == GO_OUTERMOST || place.role == GO_LEAVES_GOROUTINE)
        return STEP_ROOT;
    if (place.role == GO_SIGNAL_RETURN) {
        enum step_result result = signal_frame_step(copy, frame);
        frame->token = address;
        return result;
    }
    // That one makes a frame of the same size on both stacks.
    if (place.sets_stack && place.role != GO_CALLED_FROM_C && place.role != GO_SIGNAL_ENTRY)
        return step_from_moved_stack(runtime, &place, copy, frame);

    if (place.role == GO_STANDS_FOR_C)
        frame->token = token_table_marker(runtime->tokens, "[C code]");
    else if (place.role == GO_INJECTED)
        frame->token = address; // or the walker would take it for a signal's trampoline
    else if (place.is_wrapper && !frame->interrupted)
        frame->token = address | WORD_IS_HIDDEN;
    enum step_result result =
        step_from(runtime, &place, frame->registers.values[REGISTER_SP], copy, frame);
    if (result == STEP_DONE && place.role == GO_INJECTED)
        return return_to_interrupted(copy, frame);
    if (result == STEP_DONE && (place.role == GO_SIGNAL_ENTRY || place.role == GO_CALLED_FROM_C))
        enter_function(runtime, frame);
    return result;
}

enum stack_ending go_walk_live(struct runtime *runtime, struct frame_state frame, size_t size,
                               struct walk_trace *trace)
{
    uint64_t sp = frame.registers.values[REGISTER_SP];
    SCOPED(memory) uint8_t *bytes = memory_resize(NULL, size, 1);
    struct stack_memory copy = {bytes, sp, runtime->memory.read(&runtime->memory, sp, bytes, size)};
    enum step_result result = STEP_DONE;
    while (result == STEP_DONE && trace->count < trace->capacity) {
        uint64_t address = frame_state_address(&frame);
        if (!go_reader_place(runtime, address).is_go || (address & WORD_TAG_MASK))
            return STACK_CUT_NO_RULE;
        frame.token = 0;
        result = go_step(runtime, &copy, &frame);
        walk_trace_add(trace, frame.token ?: address, 0);
    }
    return result == STEP_ROOT     ? STACK_WHOLE
           : result == STEP_FAILED ? STACK_CUT_NO_RULE
                                   : STACK_CUT_DEPTH;
}
