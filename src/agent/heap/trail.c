#include "agent/heap/trail.h"

#include "agent/calls/return_stubs.h"
#include "agent/heap/memo.h"
#include "agent/heap/own_registers.h"
#include "agent/link.h"
#include "agent/readable.h"
#include "model/core_events.h"

enum {
    RULE_SETS = 1 << 13,
    RULE_WAYS = 4,
    MAX_OWN_FRAMES = 16,
};

struct trail_frame {
    uint64_t sp;
    uint64_t pc;
    uint64_t fp;
    uint32_t check_count; // those that bear on the frames outside it
    bool needs_fp;        // so does `fp`
};

// A frame that is being walked.
struct step {
    struct caller at;
    struct unwind_rule rule;
    uint64_t cfa;
};

struct trail {
    size_t depth;
    unsigned ending;
    uint64_t era; // of the rules that it was walked by
    uint32_t visit;
    struct readable stack;
    struct loaded_code code;
    bool is_unannounced;
    size_t first_guess;
    struct walk_trace trace;
    struct memo memo;
    struct trail_frame frames[HEAP_MAX_FRAMES]; // outermost first
    struct stack_check checks[2 * HEAP_MAX_FRAMES];
    struct step steps[HEAP_MAX_FRAMES];
    uint64_t addresses[MAX_OWN_FRAMES + HEAP_MAX_FRAMES];
    struct rule_cache general_rules;
};

// All threads share these. A key is mixed with its rule, so a torn entry matches nothing.
static _Alignas(64) struct shared_rule {
    _Atomic uint64_t mixed_key;
    _Atomic uint64_t rule;
} rules[RULE_SETS][RULE_WAYS];

union rule_bits {
    struct unwind_rule rule;
    uint64_t bits;
};
_Static_assert(sizeof(union rule_bits) == sizeof(uint64_t), "a rule is one word");

static inline uint64_t scramble(uint64_t bits)
{
    return bits * UINT64_C(0x9e3779b97f4a7c15);
}

struct trail *trail_create(void)
{
    return link_private_memory(sizeof(struct trail));
}

void trail_forget(struct trail *trail)
{
    trail->depth = 0;
    memo_forget(&trail->memo);
}

static bool find_announced(struct trail *trail, uint64_t address)
{
    bool found = code_find(address, &trail->code);
    trail->is_unannounced = found && !code_is_announced(&trail->code, trail->visit);
    return found;
}

__attribute__((noinline)) static struct unwind_rule learn_rule(struct trail *trail, uint64_t pc,
                                                               struct shared_rule *ways)
{
    union rule_bits found = {{.kind = RULE_GENERAL}};
    // Generated code may give way to a library at any time, so nothing is kept of it.
    if (!find_announced(trail, pc - 1) || trail->is_unannounced)
        return found.rule;
    found.rule = unwind_rule_compile(&trail->code.unwind, pc - 1);
    if (found.rule.kind == RULE_NONE && code_span_has(code_of_first_frame, pc - 1))
        found.rule.kind = RULE_ROOT;
    for (size_t way = RULE_WAYS - 1; way > 0; way--) {
        atomic_store_explicit(&ways[way].mixed_key, ways[way - 1].mixed_key, memory_order_relaxed);
        atomic_store_explicit(&ways[way].rule, ways[way - 1].rule, memory_order_relaxed);
    }
    atomic_store_explicit(&ways[0].mixed_key, pc ^ trail->era ^ scramble(found.bits),
                          memory_order_relaxed);
    atomic_store_explicit(&ways[0].rule, found.bits, memory_order_relaxed);
    return found.rule;
}

static inline struct unwind_rule find_rule(struct trail *trail, uint64_t pc)
{
    struct shared_rule *ways = rules[(scramble(pc) >> 40) % RULE_SETS];
    for (size_t way = 0; way < RULE_WAYS; way++) {
        union rule_bits found = {.bits =
                                     atomic_load_explicit(&ways[way].rule, memory_order_relaxed)};
        if (LIKELY((atomic_load_explicit(&ways[way].mixed_key, memory_order_relaxed) ^
                    scramble(found.bits)) == (pc ^ trail->era)))
            return found.rule;
    }
    return learn_rule(trail, pc, ways);
}

static inline const uint64_t *slot_at(struct trail *trail, uint64_t address)
{
    return LIKELY(readable_has(&trail->stack, address)) || readable_reach(&trail->stack, address)
               ? memory_at(address)
               : NULL;
}

// Four at a time, with no branch on what is read. Callers that differ are mostly near the leaf.
static inline bool all_hold(const struct stack_check *checks, size_t count)
{
    const struct stack_check *check = checks + count;
    uint64_t differences = 0;
    for (; !differences && check - checks >= 4; check -= 4)
        differences = (*check[-1].slot ^ check[-1].value) | (*check[-2].slot ^ check[-2].value) |
                      (*check[-3].slot ^ check[-3].value) | (*check[-4].slot ^ check[-4].value);
    if (count >= 3)
        return !(differences | (*checks[0].slot ^ checks[0].value) |
                 (*checks[1].slot ^ checks[1].value) | (*checks[2].slot ^ checks[2].value));
    return false;
}

// Whether the rest of the stack is the last one's first `*candidates` frames. Drops those that it
// can no longer be.
static inline bool rejoins(const struct trail *trail, const struct caller *at, size_t *candidates)
{
    const struct trail_frame *frames = trail->frames;
    size_t count = *candidates;
    while (count && frames[count - 1].sp < at->sp)
        count--;
    *candidates = count;
    if (!count || frames[count - 1].sp != at->sp || frames[count - 1].pc != at->pc ||
        (frames[count - 1].needs_fp && frames[count - 1].fp != at->fp))
        return false;
    // From the inside out, these are the words that a walk would read.
    size_t unchecked = frames[count - 1].check_count;
    if (LIKELY(unchecked && readable_has(&trail->stack, (uintptr_t)trail->checks[0].slot) &&
               all_hold(trail->checks, unchecked)))
        return true;
    while (unchecked && *trail->checks[unchecked - 1].slot == trail->checks[unchecked - 1].value)
        unchecked--;
    while (unchecked && *candidates && frames[*candidates - 1].check_count >= unchecked)
        --*candidates;
    return !unchecked;
}

static inline void keep_step(struct trail *trail, const struct step *step)
{
    struct trail_frame *frame = &trail->frames[trail->depth];
    *frame = (struct trail_frame){step->at.sp, step->at.pc, step->at.fp};
    if (!trail->depth++)
        return;
    const struct trail_frame *outer = frame - 1;
    struct stack_check *check = &trail->checks[outer->check_count];
    if (step->rule.fp_offset && outer->needs_fp)
        *check++ =
            (struct stack_check){memory_at(step->cfa + (uint64_t)step->rule.fp_offset), outer->fp};
    const uint64_t *return_slot = memory_at(unwind_rule_return_slot(step->rule, step->cfa));
    *check++ = (struct stack_check){return_slot, HAS_LINK_REGISTER ? *return_slot
                                                                   : outer->pc}; // it may be signed
    frame->check_count = (uint32_t)(check - trail->checks);
    frame->needs_fp = step->rule.kind == RULE_FROM_FP || (!step->rule.fp_offset && outer->needs_fp);
}

// False where the general walker is needed.
static inline bool walk_simply(struct trail *trail, struct caller at, uint64_t *addresses,
                               struct trail_result *result)
{
    size_t shared = trail->depth;
    size_t count = 0;
    while (!rejoins(trail, &at, &shared)) {
        struct unwind_rule rule = find_rule(trail, at.pc);
        uint64_t cfa = (rule.kind == RULE_FROM_SP ? at.sp : at.fp) + (uint64_t)rule.cfa_offset;
        if (UNLIKELY(count == HEAP_MAX_FRAMES || rule.kind == RULE_GENERAL))
            return false;
        addresses[count] = at.pc - 1;
        trail->steps[count++] = (struct step){at, rule, cfa};
        if (UNLIKELY(rule.kind == RULE_ROOT || rule.kind == RULE_NONE)) {
            trail->ending = rule.kind == RULE_ROOT ? STACK_WHOLE : STACK_CUT_NO_RULE;
            shared = 0;
            break;
        }
        const uint64_t *return_slot = slot_at(trail, unwind_rule_return_slot(rule, cfa));
        const uint64_t *fp_slot =
            rule.fp_offset ? slot_at(trail, cfa + (uint64_t)rule.fp_offset) : &at.fp;
        if (UNLIKELY(!return_slot || !fp_slot || cfa <= at.sp || !*return_slot ||
                     (HAS_LINK_REGISTER && !rule.return_offset)))
            return false;
        at = (struct caller){return_address_strip(*return_slot), cfa, *fp_slot};
    }
    if (UNLIKELY(shared + count > HEAP_MAX_FRAMES))
        return false;
    *result = (struct trail_result){{.ending = trail->ending, .shared = shared}, count};
    trail->depth = shared;
    while (count)
        keep_step(trail, &trail->steps[--count]);
    return true;
}

static bool find_code(void *context, uint64_t address, struct code_range *range)
{
    struct trail *trail = context;
    if (trail->is_unannounced)
        return false;
    *range = find_announced(trail, address)
                 ? (struct code_range){trail->code.start, trail->code.end, 0, &trail->code.unwind}
                 : (struct code_range){address, address + 1};
    return !trail->is_unannounced;
}

// Generated code keeps frame pointers if it keeps anything. A compiled function without unwind
// information may not, and following them would skip its caller.
static enum step_result guess_step(const struct walker *walker, const struct code_range *code,
                                   const struct stack_memory *memory, struct frame_state *frame)
{
    struct trail *trail = walker->context;
    if (code_span_has(code_of_first_frame, frame_state_address(frame)))
        return STEP_ROOT;
    if (code->module)
        return STEP_FAILED;
    trail->first_guess = min_u64(trail->first_guess, trail->trace.count);
    return unwind_rule_step(FRAME_POINTER_RULE, memory, frame);
}

static enum walk_end walk_stacks(struct trail *trail, struct frame_state *frame)
{
    const struct walker walker = {&trail->general_rules, trail, find_code, guess_step,
                                  return_stub_resolve};
    for (uint64_t last_wanted = 0;; trail->trace.count--) {
        const struct readable *stack = &trail->stack;
        struct stack_memory memory = {memory_at(stack->start), stack->start,
                                      stack->end - stack->start};
        enum walk_end end = walker_walk(&walker, &memory, frame, &trail->trace);
        uint64_t wanted = frame->wanted_address;
        if (end != WALK_PAST_COPY)
            return end;
        if (wanted == last_wanted ||
            (!readable_reach(&trail->stack, wanted) &&
             !(readable_jump(&trail->stack, frame->registers.values[REGISTER_SP]) &&
               readable_reach(&trail->stack, wanted))))
            return WALK_NO_RULE;
        last_wanted = wanted;
    }
}

__attribute__((noinline)) static struct trail_result
walk_generally(struct trail *trail, const struct caller *caller, uint64_t *addresses)
{
    struct frame_state frame = {.registers.known =
                                    CALLEE_SAVED_REGISTERS | BIT(REGISTER_SP) | BIT(REGISTER_PC)};
    own_registers_read(frame.registers.values);
    readable_start_at(&trail->stack, frame.registers.values[REGISTER_SP]);
    trail->trace = (struct walk_trace){trail->addresses, 0, COUNT_OF(trail->addresses)};
    trail->first_guess = SIZE_MAX;
    enum walk_end end = walk_stacks(trail, &frame);
    if (trail->is_unannounced)
        return (struct trail_result){.unannounced = &trail->code};

    // Guesses count only if they led to the first frame.
    size_t count =
        end == WALK_ROOT ? trail->trace.count : min_u64(trail->trace.count, trail->first_guess);
    size_t own = 0;
    while (own < count && trail->addresses[own] != return_stub_resolve(NULL, caller->pc, 0) - 1)
        own++;
    struct trail_result result = {.count = min_u64(count - own, HEAP_MAX_FRAMES)};
    result.origin.ending = end == WALK_FULL || result.count < count - own ? STACK_CUT_DEPTH
                           : end == WALK_ROOT && result.count             ? STACK_WHOLE
                                                                          : STACK_CUT_NO_RULE;
    memcpy(addresses, trail->addresses + own, result.count * sizeof *addresses);
    if (!result.count)
        addresses[result.count++] = caller->pc - 1;
    trail->depth = 0;
    return result;
}

uint32_t trail_recall(struct trail *trail, enum heap_function function, const struct caller *caller,
                      uint32_t visit)
{
    // Libraries come and go unseen between visits.
    uint64_t era = scramble((uint64_t)visit << 32 ^
                            atomic_load_explicit(&code_unload_count, memory_order_acquire));
    if (UNLIKELY(era != trail->era)) {
        trail->era = era;
        trail->visit = visit;
        trail_forget(trail);
    }
    return memo_find(&trail->memo, function, caller);
}

struct trail_result trail_walk(struct trail *trail, enum heap_function function,
                               const struct caller *caller, uint64_t *addresses)
{
    if (UNLIKELY(!readable_has(&trail->stack, caller->sp)))
        readable_start_at(&trail->stack, caller->sp);
    trail->is_unannounced = false;
    struct trail_result result;
    if (LIKELY(walk_simply(trail, *caller, addresses, &result))) {
        const struct trail_frame *leaf = &trail->frames[trail->depth - 1];
        result.origin.number =
            memo_add(&trail->memo, function, caller,
                     (struct stack_proof){trail->checks, leaf->check_count, leaf->needs_fp});
    } else {
        result = trail->is_unannounced ? (struct trail_result){.unannounced = &trail->code}
                                       : walk_generally(trail, caller, addresses);
    }
    result.origin.function = function;
    return result;
}
