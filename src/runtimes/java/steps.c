#include "runtimes/java/steps.h"

#include "runtimes/java/machine.h"
#include "runtimes/java/scopes.h"

enum {
    MAX_SEARCH_BYTES = 1024,
    MAX_STUB_PUSHED_BYTES = 32,
    MAX_SAVED_STATE_BYTES = 4096,
    MAX_FRAME_BYTES = 1 << 20,
    CALL_STUB_REACH = 256, // its code is this close to the address that Java returns to
};

// Stands for the outer frames of a virtual thread that has been parked. The JVM puts them back on
// the stack only as it returns to them.
#define FRAMES_ON_HEAP "[frames on the heap]"

struct step {
    struct jvm *jvm;
    const struct stack_memory *copy;
    struct frame_state *frame;
    struct blob *blob; // that the frame is in
};

static uint64_t value_of(const struct frame_state *frame, unsigned number)
{
    return frame->registers.values[number];
}

static bool is_deoptimised(const struct blob *blob, uint64_t pc)
{
    return pc == blob->deopt_handlers[0] || pc == blob->deopt_handlers[1];
}

static bool is_listed_return(const struct jvm *jvm, const struct blob *blob, uint64_t pc)
{
    return is_deoptimised(blob, pc) || scopes_have_place(jvm, blob, pc);
}

// Whether an interpreted frame can have that frame pointer. What was not copied is believed.
static bool is_interpreted_frame(const struct step *step, uint64_t sp, uint64_t fp)
{
    uint64_t caller_sp;
    uint64_t returns_to;
    if (fp - sp > MAX_FRAME_BYTES || fp - sp < BYTECODE_BELOW_FP)
        return false;
    if (!stack_read(step->copy, fp - CALLER_SP_BELOW_FP, &caller_sp) ||
        !stack_read(step->copy, fp + 8, &returns_to))
        return true;
    return caller_sp - fp - 1 < MAX_FRAME_BYTES &&
           code_cache_has(&step->jvm->code, return_address_strip(returns_to));
}

// Whether generated code can be waiting for a call to return there. If so, sets `blob`.
static bool can_be_caller(const struct step *step, const struct frame_state *caller,
                          const struct blob **blob)
{
    uint64_t pc = value_of(caller, REGISTER_PC);
    uint64_t target;
    *blob = code_cache_find(step->jvm, pc - 1);
    if (!*blob)
        return false;
    if ((*blob)->kind == BLOB_INTERPRETER)
        return !register_is_known(&caller->registers, REGISTER_FP) ||
               is_interpreted_frame(step, value_of(caller, REGISTER_SP),
                                    value_of(caller, REGISTER_FP));
    return (*blob)->kind == BLOB_CONTINUATION || machine_follows_call(*blob, pc, &target) ||
           is_listed_return(step->jvm, *blob, pc);
}

// Whether the call that returns to `pc` is known to have been of the frame's own blob.
static bool is_called_from(const struct step *step, const struct blob *caller, uint64_t pc)
{
    uint64_t target;
    return machine_follows_call(caller, pc, &target) && target >= step->blob->code_start &&
           target < step->blob->code_end;
}

// Takes the step if the guess holds up.
static bool try_caller(const struct step *step, const struct frame_state *caller)
{
    const struct blob *blob;
    if (value_of(caller, REGISTER_SP) - value_of(step->frame, REGISTER_SP) > MAX_FRAME_BYTES ||
        !can_be_caller(step, caller, &blob))
        return false;
    uint64_t pc = value_of(caller, REGISTER_PC);
    uint64_t target;
    if (blob->kind == BLOB_METHOD && !is_listed_return(step->jvm, blob, pc)) {
        // Only calls of stubs are not listed.
        if ((step->blob->kind != BLOB_STUB && step->blob->kind != BLOB_CONTINUATION) ||
            (machine_follows_call(blob, pc, &target) && target && !is_called_from(step, blob, pc)))
            return false;
    } else if (blob->kind == BLOB_METHOD) {
        struct frame_state next = *caller;
        if (unwind_rule_step(whole_frame_rule(blob->frame_bytes), step->copy, &next) == STEP_DONE &&
            !can_be_caller(step, &next, &blob))
            return false;
    }
    step->frame->registers = caller->registers;
    step->frame->interrupted = false;
    return true;
}

static bool try_rule(const struct step *step, struct unwind_rule rule)
{
    struct frame_state caller = *step->frame;
    return rule.kind != RULE_NONE && unwind_rule_step(rule, step->copy, &caller) == STEP_DONE &&
           try_caller(step, &caller);
}

static enum step_result try_guesses(const struct step *step, const struct caller_guesses *guesses)
{
    for (size_t i = 0; i < guesses->count; i++) {
        if (try_caller(step, &guesses->callers[i]))
            return STEP_DONE;
    }
    return STEP_FAILED;
}

// After guesses that have failed, perhaps only because the copy ends.
static enum step_result give_up(const struct step *step)
{
    uint64_t word;
    uint64_t end = value_of(step->frame, REGISTER_SP) + max_u64(step->blob->frame_bytes, 16) - 8;
    return stack_read(step->copy, end, &word) ? STEP_FAILED : step_past_copy(step->frame, end);
}

static void hide(const struct step *step)
{
    step->frame->token = WORD_IS_HIDDEN | step->blob->code_start;
}

static enum step_result step_from_listed_return(const struct step *step)
{
    struct frame_state *frame = step->frame;
    uint64_t pc = value_of(frame, REGISTER_PC);
    uint64_t slot = value_of(frame, REGISTER_SP) + step->blob->original_pc_offset;
    if (is_deoptimised(step->blob, pc) && !stack_read(step->copy, slot, &pc))
        return step_past_copy(frame, slot);
    if (pc > step->blob->code_start && pc <= step->blob->code_end)
        frame->token = scopes_token(step->jvm, step->blob, pc);
    enum step_result result =
        unwind_rule_step(whole_frame_rule(step->blob->frame_bytes), step->copy, frame);
    return result != STEP_DONE || code_cache_has(&step->jvm->code, value_of(frame, REGISTER_PC))
               ? result
               : STEP_FAILED;
}

static enum step_result step_from_compiled(const struct step *step)
{
    struct frame_state *frame = step->frame;
    struct blob *blob = step->blob;
    uint64_t pc = value_of(frame, REGISTER_PC);
    uint64_t target;
    if (!frame->interrupted && is_listed_return(step->jvm, blob, pc))
        return step_from_listed_return(step);
    if (!frame->interrupted && !machine_follows_call(blob, pc, &target))
        return STEP_FAILED;
    // A method has stubs at its end, which it calls to reach interpreted or distant code.
    if (frame->interrupted && pc >= blob->stubs_start && blob->places.size) {
        hide(step);
        if (try_rule(step, NO_FRAME_RULE))
            return STEP_DONE;
    }
    frame->token = scopes_token(step->jvm, blob, pc);
    struct unwind_rule edge = machine_edge_rule(blob, pc);
    if (frame->interrupted && edge.kind != RULE_NONE && try_rule(step, edge))
        return STEP_DONE;
    // Slow paths push registers on top of the frame, and a poll's runs after it is gone.
    if (try_rule(step, whole_frame_rule(blob->frame_bytes + machine_pushed_bytes(blob, pc))) ||
        (frame->interrupted && try_rule(step, NO_FRAME_RULE)))
        return STEP_DONE;
    for (uint32_t pushed = 8; !step->jvm->history.has_ended && pushed < MAX_SEARCH_BYTES;
         pushed += 8) {
        if (try_rule(step, whole_frame_rule(blob->frame_bytes + pushed)))
            return STEP_DONE;
    }
    return give_up(step);
}

// Takes a step by the rule if that comes to a call of the frame's own blob.
static bool try_direct_caller(const struct step *step, struct unwind_rule rule)
{
    struct frame_state caller = *step->frame;
    if (unwind_rule_step(rule, step->copy, &caller) != STEP_DONE)
        return false;
    uint64_t pc = value_of(&caller, REGISTER_PC);
    const struct blob *blob = code_cache_find(step->jvm, pc - 1);
    return blob && is_called_from(step, blob, pc) && try_caller(step, &caller);
}

static bool try_library_caller(const struct step *step, struct unwind_rule rule)
{
    struct frame_state caller = *step->frame;
    if (unwind_rule_step(rule, step->copy, &caller) != STEP_DONE ||
        !jvm_library_has(step->jvm, value_of(&caller, REGISTER_PC)))
        return false;
    *step->frame = caller;
    return true;
}

// For a return address that far up the stack, under which the frame pointer was not saved.
static struct unwind_rule pushed_rule(uint32_t pushed_bytes)
{
    return (struct unwind_rule){(int32_t)pushed_bytes + 8, 0, -8, RULE_FROM_SP};
}

static bool guess_from_stub(const struct step *step)
{
    const struct frame_state *frame = step->frame;
    const struct blob *blob = step->blob;
    struct unwind_rule edge = machine_edge_rule(blob, value_of(frame, REGISTER_PC));
    if (frame->interrupted && blob->kind == BLOB_DISPATCH && try_rule(step, NO_FRAME_RULE))
        return true;
    if (frame->interrupted && edge.kind != RULE_NONE &&
        (try_rule(step, edge) || try_library_caller(step, edge)))
        return true;
    // A stub builds its frame bit by bit, so only at a call is it known to be whole. Elsewhere a
    // return address may be left from earlier calls, and counts only if it is from this stub's.
    struct unwind_rule whole = whole_frame_rule(blob->frame_bytes);
    if ((!frame->interrupted && blob->frame_bytes && try_rule(step, whole)) ||
        try_direct_caller(step, FRAME_POINTER_RULE) ||
        (blob->frame_bytes && try_direct_caller(step, whole)))
        return true;
    if (frame->interrupted && (try_direct_caller(step, NO_FRAME_RULE) ||
                               (!blob->frame_bytes && try_library_caller(step, NO_FRAME_RULE))))
        return true;
    uint64_t fp = value_of(frame, REGISTER_FP);
    if (fp - value_of(frame, REGISTER_SP) <= MAX_STUB_PUSHED_BYTES &&
        try_library_caller(step, FRAME_POINTER_RULE))
        return true;
    for (uint32_t pushed = 0;
         !HAS_LINK_REGISTER && !blob->frame_bytes && pushed <= MAX_STUB_PUSHED_BYTES; pushed += 8) {
        if (try_direct_caller(step, pushed_rule(pushed)))
            return true;
    }
    // A stub that another has jumped to, or the one through which the JVM calls Java.
    uint64_t from_call_stub = value_of(frame, REGISTER_PC) - step->jvm->code.call_stub_return;
    if (from_call_stub + CALL_STUB_REACH < 2 * (uint64_t)CALL_STUB_REACH)
        return try_library_caller(step, FRAME_POINTER_RULE);
    return !frame->interrupted && fp - value_of(frame, REGISTER_SP) < MAX_SAVED_STATE_BYTES &&
           blob->frame_bytes && try_rule(step, FRAME_POINTER_RULE);
}

static enum step_result step_from_stub(const struct step *step)
{
    struct frame_state *frame = step->frame;
    uint64_t pc = value_of(frame, REGISTER_PC);
    uint64_t target;
    hide(step);
    if (!frame->interrupted) {
        if (pc == step->jvm->code.call_stub_return || step->blob->kind == BLOB_UPCALL)
            return unwind_rule_step(FRAME_POINTER_RULE, step->copy, frame);
        // The frame pointer that goes with this made-up return address is that of the frame in
        // which the carrier entered the virtual thread.
        if (step->blob->kind == BLOB_CONTINUATION &&
            !machine_follows_call(step->blob, pc, &target)) {
            frame->token = token_table_marker(step->jvm->runtime.tokens, FRAMES_ON_HEAP);
            return try_rule(step, FRAME_POINTER_RULE) ? STEP_DONE : give_up(step);
        }
    }
    return guess_from_stub(step) ? STEP_DONE : give_up(step);
}

static enum step_result step_from_adapter(const struct step *step)
{
    struct caller_guesses guesses = {0};
    hide(step);
    if (!machine_guess_in_adapter(step->blob, step->copy, step->frame, &guesses))
        return STEP_NEEDS_REGISTER;
    return try_guesses(step, &guesses);
}

// 0 if the method is not known, or the address is not of its bytecodes.
static frame_token interpreted_token(const struct step *step, uint64_t address, uint64_t bytecode)
{
    struct jvm *jvm = step->jvm;
    struct java_method *method = java_method_find(jvm, address);
    if (!method || !java_method_was_there(jvm, method))
        return 0;
    const struct frame_state *frame = step->frame;
    if (frame->interrupted && register_is_known(&frame->registers, BYTECODE_REGISTER) &&
        value_of(frame, BYTECODE_REGISTER) - method->code_start < method->code_size)
        bytecode = value_of(frame, BYTECODE_REGISTER);
    uint64_t index = bytecode && method->code_size ? bytecode - method->code_start : 0;
    return index <= method->code_size ? java_method_token(jvm, method, (uint32_t)index, 0) : 0;
}

// Of a blocked thread only the stack pointer is known, until a frame has saved the frame pointer.
static bool find_frame_pointer(const struct step *step)
{
    uint64_t sp = value_of(step->frame, REGISTER_SP);
    uint64_t method;
    for (uint64_t fp = sp + BYTECODE_BELOW_FP;
         fp < sp + MAX_SEARCH_BYTES && stack_read(step->copy, fp - METHOD_BELOW_FP, &method);
         fp += 8) {
        if (is_interpreted_frame(step, sp, fp) && java_method_find(step->jvm, method)) {
            register_set(&step->frame->registers, REGISTER_FP, fp);
            return true;
        }
    }
    return false;
}

static enum step_result step_from_interpreted(const struct step *step)
{
    struct frame_state *frame = step->frame;
    const struct code_cache *cache = &step->jvm->code;
    struct caller_guesses guesses = {0};
    if (frame->interrupted &&
        machine_guess_in_interpreter(cache, step->blob, step->copy, frame, &guesses)) {
        hide(step);
        frame->token = interpreted_token(step, guesses.method, 0) ?: frame->token;
        return try_guesses(step, &guesses);
    }
    if (!register_is_known(&frame->registers, REGISTER_FP) && !find_frame_pointer(step))
        return STEP_FAILED;
    uint64_t fp = value_of(frame, REGISTER_FP);
    if (!is_interpreted_frame(step, value_of(frame, REGISTER_SP), fp))
        return STEP_FAILED;

    uint64_t bytecode;
    uint64_t method;
    uint64_t caller_sp;
    if (!stack_read(step->copy, fp - BYTECODE_BELOW_FP, &bytecode) ||
        !stack_read(step->copy, fp - METHOD_BELOW_FP, &method) ||
        !stack_read(step->copy, fp - CALLER_SP_BELOW_FP, &caller_sp))
        return step_past_copy(frame, fp + 8);
    frame->token = interpreted_token(step, method, bytecode);
    enum step_result result = unwind_rule_step(FRAME_POINTER_RULE, step->copy, frame);
    if (result == STEP_DONE)
        register_set(&frame->registers, REGISTER_SP, caller_sp);
    return result;
}

enum step_result java_step(struct jvm *jvm, const struct stack_memory *copy,
                           struct frame_state *frame)
{
    struct step step = {jvm, copy, frame, code_cache_find(jvm, frame_state_address(frame))};
    if (!step.blob)
        return jvm->at.keeps_frame_pointers ? unwind_rule_step(FRAME_POINTER_RULE, copy, frame)
                                            : STEP_FAILED;
    switch (step.blob->kind) {
    case BLOB_METHOD:
        return step_from_compiled(&step);
    case BLOB_INTERPRETER:
        return step_from_interpreted(&step);
    case BLOB_ADAPTER:
        return step_from_adapter(&step);
    default:
        return step_from_stub(&step);
    }
}
