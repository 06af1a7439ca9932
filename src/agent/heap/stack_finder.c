#include "agent/heap/stack_finder.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "agent/calls/return_stubs.h"
#include "agent/heap/memo.h"
#include "agent/heap/other_stack.h"
#include "agent/heap/own_registers.h"
#include "agent/link.h"
#include "agent/readable.h"
#include "agent/syscalls.h"
#include "model/core_events.h"

enum {
    RULE_SETS = 1 << 13,
    RULE_WAYS = 4,
    MAX_OWN_FRAMES = 16,
    WORK_STACK_BYTES = 32 << 10,
};

struct kept_frame {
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

struct stack_finder {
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
    struct kept_frame frames[HEAP_MAX_FRAMES]; // outermost first
    struct stack_check checks[2 * HEAP_MAX_FRAMES];
    union {
        struct step steps[HEAP_MAX_FRAMES];
        uint64_t scratch[STACK_SCRATCH_WORDS]; // the general walker's stack pointers
    };
    uint64_t addresses[MAX_OWN_FRAMES + HEAP_MAX_FRAMES];
    struct rule_cache general_rules;
    uint64_t frame_hashes[HEAP_MAX_FRAMES]; // of the stack down to each of `frames`
    uint64_t memo_hashes[HEAP_MAX_STACK_NUMBER + 1];
    size_t spelled_depth;     // how many of `frames` have not changed since they were spelled
    bool had_blocked_signals; // when `work_stack` was last used

    // The arguments and results of what runs on `work_stack`.
    uint64_t learned_pc;
    struct unwind_rule learned_rule;
    struct frame_state frame;
    enum walk_end walk_end;
    _Alignas(16) char work_stack[WORK_STACK_BYTES];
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

struct stack_finder *stack_finder_create(void)
{
    return link_private_memory(sizeof(struct stack_finder));
}

struct stack_finder *stack_finder_spare(void)
{
    static struct stack_finder spare;
    return &spare;
}

void stack_finder_forget(struct stack_finder *finder)
{
    finder->depth = 0;
    memo_forget(&finder->memo);
}

static bool find_announced(struct stack_finder *finder, uint64_t address)
{
    bool found = code_find(address, &finder->code);
    finder->is_unannounced = found && !code_is_announced(&finder->code, finder->visit);
    return found;
}

// Reading unwind information takes some KiB of stack, which the thread may not have to spare.
// Signals are held off meanwhile, since a handler may need more, or expect to be on its thread's
// stack.
__attribute__((noinline)) static void run_on_work_stack(struct stack_finder *finder,
                                                        void (*work)(void *))
{
    int saved = errno;
    uint64_t mask = UINT64_MAX;
    if (own_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &mask, sizeof mask) == 0) {
        call_on_stack(finder, work, finder->work_stack + sizeof finder->work_stack);
        syscall_unchecked(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof mask, 0, 0);
    } else {
        work(finder);
    }
    finder->had_blocked_signals = mask;
    errno = saved;
}

static void compile_rule(void *context)
{
    struct stack_finder *finder = context;
    finder->learned_rule = unwind_rule_compile(&finder->code.unwind, finder->learned_pc - 1);
}

__attribute__((noinline)) static struct unwind_rule
learn_rule(struct stack_finder *finder, uint64_t pc, struct shared_rule *ways)
{
    union rule_bits found = {{.kind = RULE_GENERAL}};
    // Generated code may give way to a library at any time, so nothing is kept of it.
    if (!find_announced(finder, pc - 1) || finder->is_unannounced)
        return found.rule;
    finder->learned_pc = pc;
    run_on_work_stack(finder, compile_rule);
    found.rule = finder->learned_rule;
    if (found.rule.kind == RULE_NONE && code_span_has(code_of_first_frame, pc - 1))
        found.rule.kind = RULE_ROOT;
    for (size_t way = RULE_WAYS - 1; way > 0; way--) {
        atomic_store_explicit(&ways[way].mixed_key, ways[way - 1].mixed_key, memory_order_relaxed);
        atomic_store_explicit(&ways[way].rule, ways[way - 1].rule, memory_order_relaxed);
    }
    atomic_store_explicit(&ways[0].mixed_key, pc ^ finder->era ^ scramble(found.bits),
                          memory_order_relaxed);
    atomic_store_explicit(&ways[0].rule, found.bits, memory_order_relaxed);
    return found.rule;
}

static inline struct unwind_rule find_rule(struct stack_finder *finder, uint64_t pc)
{
    struct shared_rule *ways = rules[(scramble(pc) >> 40) % RULE_SETS];
    for (size_t way = 0; way < RULE_WAYS; way++) {
        union rule_bits found = {.bits =
                                     atomic_load_explicit(&ways[way].rule, memory_order_relaxed)};
        if (LIKELY((atomic_load_explicit(&ways[way].mixed_key, memory_order_relaxed) ^
                    scramble(found.bits)) == (pc ^ finder->era)))
            return found.rule;
    }
    return learn_rule(finder, pc, ways);
}

static inline const uint64_t *slot_at(struct stack_finder *finder, uint64_t address)
{
    return LIKELY(readable_has(&finder->stack, address)) || readable_reach(&finder->stack, address)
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
static inline bool rejoins(const struct stack_finder *finder, const struct caller *at,
                           size_t *candidates)
{
    const struct kept_frame *frames = finder->frames;
    size_t count = *candidates;
    while (count && frames[count - 1].sp < at->sp)
        count--;
    *candidates = count;
    if (!count || frames[count - 1].sp != at->sp || frames[count - 1].pc != at->pc ||
        (frames[count - 1].needs_fp && frames[count - 1].fp != at->fp))
        return false;
    // From the inside out, these are the words that a walk would read.
    size_t unchecked = frames[count - 1].check_count;
    if (LIKELY(unchecked && readable_has(&finder->stack, (uintptr_t)finder->checks[0].slot) &&
               all_hold(finder->checks, unchecked)))
        return true;
    while (unchecked && *finder->checks[unchecked - 1].slot == finder->checks[unchecked - 1].value)
        unchecked--;
    while (unchecked && *candidates && frames[*candidates - 1].check_count >= unchecked)
        --*candidates;
    return !unchecked;
}

static inline void keep_step(struct stack_finder *finder, const struct step *step)
{
    struct kept_frame *frame = &finder->frames[finder->depth];
    *frame = (struct kept_frame){step->at.sp, step->at.pc, step->at.fp};
    if (!finder->depth++)
        return;
    const struct kept_frame *outer = frame - 1;
    struct stack_check *check = &finder->checks[outer->check_count];
    if (step->rule.fp_offset && outer->needs_fp)
        *check++ =
            (struct stack_check){memory_at(step->cfa + (uint64_t)step->rule.fp_offset), outer->fp};
    const uint64_t *return_slot = memory_at(unwind_rule_return_slot(step->rule, step->cfa));
    *check++ = (struct stack_check){return_slot, HAS_LINK_REGISTER ? *return_slot
                                                                   : outer->pc}; // it may be signed
    frame->check_count = (uint32_t)(check - finder->checks);
    frame->needs_fp = step->rule.kind == RULE_FROM_FP || (!step->rule.fp_offset && outer->needs_fp);
}

// False where the general walker is needed.
static inline bool walk_simply(struct stack_finder *finder, struct caller at,
                               struct found_stack *result)
{
    size_t shared = finder->depth;
    size_t count = 0;
    while (!rejoins(finder, &at, &shared)) {
        struct unwind_rule rule = find_rule(finder, at.pc);
        uint64_t cfa = (rule.kind == RULE_FROM_SP ? at.sp : at.fp) + (uint64_t)rule.cfa_offset;
        if (UNLIKELY(count == HEAP_MAX_FRAMES || rule.kind == RULE_GENERAL))
            return false;
        finder->addresses[count] = at.pc - 1;
        finder->steps[count++] = (struct step){at, rule, cfa};
        if (UNLIKELY(rule.kind == RULE_ROOT || rule.kind == RULE_NONE)) {
            finder->ending = rule.kind == RULE_ROOT ? STACK_WHOLE : STACK_CUT_NO_RULE;
            shared = 0;
            break;
        }
        const uint64_t *return_slot = slot_at(finder, unwind_rule_return_slot(rule, cfa));
        const uint64_t *fp_slot =
            rule.fp_offset ? slot_at(finder, cfa + (uint64_t)rule.fp_offset) : &at.fp;
        if (UNLIKELY(!return_slot || !fp_slot || cfa <= at.sp || !*return_slot ||
                     (HAS_LINK_REGISTER && !rule.return_offset)))
            return false;
        at = (struct caller){return_address_strip(*return_slot), cfa, *fp_slot};
    }
    if (UNLIKELY(shared + count > HEAP_MAX_FRAMES))
        return false;
    *result = (struct found_stack){
        {.ending = finder->ending, .shared = shared}, count, finder->addresses};
    finder->depth = shared;
    while (count)
        keep_step(finder, &finder->steps[--count]);
    return true;
}

static bool find_code(void *context, uint64_t address, struct code_range *range)
{
    struct stack_finder *finder = context;
    if (finder->is_unannounced)
        return false;
    *range =
        find_announced(finder, address)
            ? (struct code_range){finder->code.start, finder->code.end, 0, &finder->code.unwind}
            : (struct code_range){address, address + 1};
    return !finder->is_unannounced;
}

// Generated code keeps frame pointers if it keeps anything. A compiled function without unwind
// information may not, and following them would skip its caller.
static enum step_result guess_step(const struct walker *walker, const struct code_range *code,
                                   const struct stack_memory *memory, struct frame_state *frame)
{
    struct stack_finder *finder = walker->context;
    if (code_span_has(code_of_first_frame, frame_state_address(frame)))
        return STEP_ROOT;
    if (code->module)
        return STEP_FAILED;
    finder->first_guess = min_u64(finder->first_guess, finder->trace.count);
    return unwind_rule_step(FRAME_POINTER_RULE, memory, frame);
}

static enum walk_end walk_stacks(struct stack_finder *finder, struct frame_state *frame)
{
    const struct walker walker = {&finder->general_rules, finder, find_code, guess_step,
                                  return_stub_resolve};
    for (uint64_t last_wanted = 0;; finder->trace.count--) {
        const struct readable *stack = &finder->stack;
        struct stack_memory memory = {memory_at(stack->start), stack->start,
                                      stack->end - stack->start};
        enum walk_end end = walker_walk(&walker, &memory, frame, &finder->trace);
        uint64_t wanted = frame->wanted_address;
        if (end != WALK_PAST_COPY)
            return end;
        if (wanted == last_wanted ||
            (!readable_reach(&finder->stack, wanted) &&
             !(readable_jump(&finder->stack, frame->registers.values[REGISTER_SP]) &&
               readable_reach(&finder->stack, wanted))))
            return WALK_NO_RULE;
        last_wanted = wanted;
    }
}

static void walk_from_frame(void *context)
{
    struct stack_finder *finder = context;
    finder->walk_end = walk_stacks(finder, &finder->frame);
}

__attribute__((noinline)) static struct found_stack walk_generally(struct stack_finder *finder,
                                                                   const struct caller *caller)
{
    finder->frame = (struct frame_state){.registers.known = CALLEE_SAVED_REGISTERS |
                                                            BIT(REGISTER_SP) | BIT(REGISTER_PC)};
    own_registers_read(finder->frame.registers.values);
    readable_start_at(&finder->stack, finder->frame.registers.values[REGISTER_SP]);
    finder->trace =
        (struct walk_trace){finder->addresses, 0, COUNT_OF(finder->addresses), finder->scratch};
    finder->first_guess = SIZE_MAX;
    run_on_work_stack(finder, walk_from_frame);
    enum walk_end end = finder->walk_end;
    if (finder->is_unannounced)
        return (struct found_stack){.unannounced = &finder->code};

    // Guesses count only if they led to the first frame.
    size_t count =
        end == WALK_ROOT ? finder->trace.count : min_u64(finder->trace.count, finder->first_guess);
    size_t own = 0;
    while (own < count && finder->addresses[own] != return_stub_resolve(NULL, caller->pc, 0) - 1)
        own++;
    struct found_stack result = {.count = min_u64(count - own, HEAP_MAX_FRAMES)};
    result.origin.ending = end == WALK_FULL || result.count < count - own ? STACK_CUT_DEPTH
                           : end == WALK_ROOT && result.count             ? STACK_WHOLE
                                                                          : STACK_CUT_NO_RULE;
    result.addresses = finder->addresses + (result.count ? own : 0);
    if (!result.count)
        finder->addresses[result.count++] = caller->pc - 1;
    finder->depth = 0;
    return result;
}

// Libraries come and go unseen between visits. What was learned without hashes is of no use with.
static inline void enter_era(struct stack_finder *finder, uint32_t visit, bool with_hashes)
{
    uint64_t era = scramble((uint64_t)visit << 32 ^ (uint64_t)with_hashes << 31 ^
                            atomic_load_explicit(&code_unload_count, memory_order_acquire));
    if (UNLIKELY(era != finder->era)) {
        finder->era = era;
        finder->visit = visit;
        stack_finder_forget(finder);
    }
}

uint32_t stack_finder_recall(struct stack_finder *finder, enum heap_function function,
                             const struct caller *caller, uint32_t visit)
{
    enter_era(finder, visit, false);
    return memo_find(&finder->memo, function, caller);
}

uint64_t stack_finder_recall_hash(struct stack_finder *finder, const struct caller *caller,
                                  uint32_t visit)
{
    enter_era(finder, visit, true);
    return finder->memo_hashes[memo_find(&finder->memo, HEAP_MALLOC, caller)];
}

static struct found_stack walk(struct stack_finder *finder, enum heap_function function,
                               const struct caller *caller, bool is_in_memo)
{
    if (UNLIKELY(!readable_has(&finder->stack, caller->sp)))
        readable_start_at(&finder->stack, caller->sp);
    finder->is_unannounced = false;
    struct found_stack result;
    if (LIKELY(walk_simply(finder, *caller, &result))) {
        const struct kept_frame *leaf = &finder->frames[finder->depth - 1];
        struct stack_proof proof = {finder->checks, leaf->check_count, leaf->needs_fp};
        result.origin.number = is_in_memo ? 0 : memo_add(&finder->memo, function, caller, proof);
    } else {
        result = finder->is_unannounced ? (struct found_stack){.unannounced = &finder->code}
                                        : walk_generally(finder, caller);
    }
    result.origin.function = function;
    return result;
}

struct found_stack stack_finder_walk(struct stack_finder *finder, enum heap_function function,
                                     const struct caller *caller)
{
    return walk(finder, function, caller, false);
}

struct hashed_stack stack_finder_walk_and_hash(struct stack_finder *finder,
                                               const struct caller *caller, bool is_known)
{
    struct found_stack found = walk(finder, HEAP_MALLOC, caller, is_known);
    if (found.unannounced)
        return (struct hashed_stack){.unannounced = found.unannounced};
    size_t shared = found.origin.shared;
    size_t count = shared + found.count;
    bool is_general = !finder->depth;
    finder->spelled_depth = min_u64(finder->spelled_depth, shared);
    for (size_t i = 0; is_general && i < count; i++)
        finder->frames[count - 1 - i] =
            (struct kept_frame){finder->scratch[found.addresses - finder->addresses + (ptrdiff_t)i],
                                found.addresses[i] + 1};
    uint64_t hash = shared ? finder->frame_hashes[shared - 1] : found.origin.ending;
    for (size_t i = shared; i < count; i++)
        hash = finder->frame_hashes[i] = stack_hash_mix(hash, finder->frames[i].pc);
    if (found.origin.number)
        finder->memo_hashes[found.origin.number] = hash;
    return (struct hashed_stack){hash, count, found.origin.ending, is_general,
                                 is_general && finder->had_blocked_signals};
}

size_t stack_finder_shared(const struct stack_finder *finder, uint64_t address)
{
    size_t depth = finder->spelled_depth;
    return depth && finder->frames[depth - 1].sp <= address ? depth : 0;
}

uint64_t *stack_finder_spell(struct stack_finder *finder, size_t count, size_t shared)
{
    size_t fresh = count - shared;
    finder->spelled_depth = count;
    for (size_t i = 0; i < fresh; i++) {
        finder->scratch[i] = finder->frames[count - 1 - i].pc - 1;
        finder->scratch[fresh + i] = finder->frames[count - 1 - i].sp;
    }
    return finder->scratch;
}
