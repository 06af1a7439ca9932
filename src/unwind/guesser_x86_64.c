#include <sys/ucontext.h>

#include "base/map.h"
#include "base/pool.h"
#include "unwind/guesser.h"
#include "unwind/infer.h"
#include "unwind/unwind_table.h"

enum {
    MAX_CACHED_FACTS = 1 << 18,
    ENTRY_CODE_BYTES = 96, // enough for the _start of glibc, musl and their dynamic linkers
    STARTUP_FRAME_WORDS = 32,
    PUSHED_ARGUMENT_BYTES = 64,
    MAX_GUESSED_FRAME_BYTES = 1 << 20,
};

// What the code around an address says.
struct facts {
    bool follows_call;
    bool is_outermost;
    bool is_signal_return;
    bool has_rule; // `rule` has been looked for
    struct unwind_rule rule;
    int32_t call_distance;  // from the address to what a direct call before it calls, or 0
    uint64_t function;      // with the rule: the link-time start of its unwind entry, or 0
    struct frame_size size; // of that function
};

struct fact_key {
    uint64_t address;
    uint32_t owner; // a module's serial, or a pid
    uint32_t interrupted;
};

struct fact_cache {
    struct pool keys;
    VECTOR(struct facts) facts;
};

struct guesser {
    struct fact_cache files;
    struct fact_cache generated;
    pid_t pid;
    pid_t tid;
};

static void cache_reset(struct fact_cache *cache)
{
    pool_cleanup(&cache->keys);
    pool_init(&cache->keys, sizeof(struct fact_key));
    cache->facts.count = 0;
    vector_extend(&cache->facts, 1);
}

struct guesser *guesser_create(void)
{
    struct guesser *guesser = NEW(struct guesser);
    cache_reset(&guesser->files);
    cache_reset(&guesser->generated);
    return guesser;
}

void guesser_destroy(struct guesser *guesser)
{
    pool_cleanup(&guesser->files.keys);
    pool_cleanup(&guesser->generated.keys);
    vector_free(&guesser->files.facts);
    vector_free(&guesser->generated.facts);
    free(guesser);
}

void guesser_forget_generated_code(struct guesser *guesser)
{
    cache_reset(&guesser->generated);
}

// The code on both sides of an address; zeros where there is none.
struct surroundings {
    uint8_t before[32];
    uint8_t after[16];
};

static struct surroundings read_surroundings(struct code_reader *reader, uint64_t pc)
{
    struct surroundings code = {0};
    size_t size = min_u64(sizeof code.before, excess_u64(pc, reader->code->start));
    struct cursor before = code_read(reader, pc - size, size);
    if (cursor_left(&before) == size)
        memcpy(code.before + sizeof code.before - size, before.at, size);
    struct cursor after = code_read(reader, pc, sizeof code.after);
    memcpy(code.after, after.at, cursor_left(&after));
    return code;
}

// The length of an instruction with opcode FF, from its ModRM and SIB bytes.
static size_t indirect_length(uint8_t modrm, uint8_t sib)
{
    static const size_t displacement_bytes[] = {0, 1, 4, 0};
    unsigned mode = modrm >> 6;
    bool has_sib = mode != 3 && (modrm & 7) == 4;
    bool has_no_base = mode == 0 && (has_sib ? sib & 7 : modrm & 7) == 5;
    return 2 + has_sib + (has_no_base ? 4 : displacement_bytes[mode]);
}

static bool ends_with_call(const struct surroundings *code)
{
    const uint8_t *end = code->before + sizeof code->before;
    for (size_t length = 2; length <= 7; length++) {
        const uint8_t *at = end - length;
        if (at[0] == 0xff && (at[1] >> 3 & 7) == 2 &&
            indirect_length(at[1], length > 2 ? at[2] : 0) == length)
            return true;
    }
    return end[-5] == 0xe8;
}

#define CONTAINS(bytes, text) (memmem(bytes, sizeof(bytes), text, sizeof(text) - 1) != NULL)

static bool is_outermost(const struct unwind_table *table, uint64_t address,
                         const struct surroundings *code)
{
    // Every goroutine returns into the second instruction of runtime.goexit: nop; call; nop.
    if (table->is_go && code->before[sizeof code->before - 1] == 0x90 && code->after[0] == 0xe8 &&
        code->after[5] == 0x90 && code->before[sizeof code->before - 2] == 0xcc)
        return true;
    uint64_t entry = table->binary->entry_address;
    struct cfi_entry covering;
    if (!table->is_go && entry && address - entry < ENTRY_CODE_BYTES &&
        !unwind_module_find(&table->module, address - 1, &covering) &&
        (address - entry < 16 || ends_with_call(code)))
        return true;
    // A thread's first frame: the ABI has it clear %ebp, and it exits when its call returns.
    return CONTAINS(code->before, "\x31\xed") && ends_with_call(code) &&
           CONTAINS(code->after, "\x0f\x05\xf4");
}

static struct facts read_facts(struct code_reader *reader, uint64_t pc)
{
    static const char sigreturn[] = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"; // mov $15, %rax; syscall
    const struct unwind_table *table = (const struct unwind_table *)reader->code->module;
    struct surroundings code = read_surroundings(reader, pc);
    struct cursor call = cursor_over(code.before + sizeof code.before - 5, 5);
    return (struct facts){
        .call_distance = cursor_u8(&call) == 0xe8 ? (int32_t)cursor_u32(&call) : 0,
        .follows_call = ends_with_call(&code),
        .is_outermost = table && is_outermost(table, pc - reader->code->bias, &code),
        .is_signal_return = memcmp(code.after, sigreturn, sizeof sigreturn - 1) == 0,
    };
}

static struct facts find_facts(struct guesser *guesser, const struct code_range *code,
                               const struct frame_state *frame, bool with_rule)
{
    uint64_t pc = frame->registers.values[REGISTER_PC];
    struct fact_cache *cache = code->module ? &guesser->files : &guesser->generated;
    if (cache->facts.count > MAX_CACHED_FACTS)
        cache_reset(cache);
    struct fact_key key = {pc - code->bias,
                           code->module ? code->module->serial : (uint32_t)guesser->pid,
                           frame->interrupted};
    uint32_t id = pool_intern(&cache->keys, &key);
    if (id < cache->facts.count && (!with_rule || cache->facts.items[id].has_rule))
        return cache->facts.items[id];

    struct code_reader reader = {.code = code, .tid = guesser->tid};
    struct facts facts = read_facts(&reader, pc);
    facts.has_rule = with_rule;
    if (with_rule)
        facts.rule = rule_infer(&reader, pc, !frame->interrupted);
    struct cfi_entry entry;
    if (with_rule && code->module &&
        unwind_module_find(code->module, frame_state_address(frame) - code->bias, &entry)) {
        facts.function = entry.start;
        facts.size = frame_size_infer(&reader, entry.start + code->bias, entry.end + code->bias);
    }
    vector_extend(&cache->facts, (size_t)id + 1);
    cache->facts.items[id] = facts;
    return facts;
}

enum landing {
    LANDS_NOWHERE,
    LANDS_IN_GENERATED_CODE,
    LANDS_AFTER_CALL,
    LANDS_AT_ROOT
};

static enum landing find_landing(struct guesser *guesser, const struct walker *walker,
                                 const struct frame_state *caller)
{
    struct code_range code;
    if (!walker->find_code(walker->context, frame_state_address(caller), &code))
        return LANDS_NOWHERE;
    // Runtimes make up return addresses in their own code, so no call need come before one.
    if (!code.module)
        return LANDS_IN_GENERATED_CODE;
    struct facts facts = find_facts(guesser, &code, caller, false);
    if (facts.is_outermost)
        return LANDS_AT_ROOT;
    return facts.follows_call || facts.is_signal_return ? LANDS_AFTER_CALL : LANDS_NOWHERE;
}

static enum step_result try_rule(struct guesser *guesser, const struct walker *walker,
                                 struct unwind_rule rule, enum landing least,
                                 const struct stack_memory *memory, struct frame_state *frame)
{
    struct frame_state caller = *frame;
    enum step_result result = unwind_rule_step(rule, memory, &caller);
    uint64_t reach = caller.wanted_address - frame->registers.values[REGISTER_SP];
    if (result == STEP_PAST_COPY && reach < MAX_GUESSED_FRAME_BYTES)
        return step_past_copy(frame, caller.wanted_address);
    if (result != STEP_DONE || find_landing(guesser, walker, &caller) < least)
        return STEP_FAILED;
    *frame = caller;
    return STEP_DONE;
}

// At the signal trampoline, the stack pointer is at the kernel's ucontext_t.
enum step_result signal_frame_step(const struct stack_memory *memory, struct frame_state *frame)
{
    static const int places[REGISTER_COUNT] = {
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    };
    uint64_t saved = frame->registers.values[REGISTER_SP] + offsetof(ucontext_t, uc_mcontext.gregs);
    struct registers registers = {.known = ALL_REGISTERS};
    for (size_t number = 0; number < REGISTER_COUNT; number++) {
        uint64_t slot = saved + sizeof(greg_t) * (size_t)places[number];
        if (!stack_read(memory, slot, &registers.values[number]))
            return step_past_copy(frame, slot);
    }
    frame->registers = registers;
    frame->interrupted = true;
    return STEP_DONE;
}

static struct unwind_rule frame_of_words(int32_t words)
{
    return (struct unwind_rule){8 * words, 0, -8, RULE_FROM_SP};
}

// /proc gives only the stack pointer and pc of a blocked thread. A function whose frame is found
// from the frame pointer has it at a distance that its prologue shows, give or take pushed
// arguments. If the distance varies, only a return address from a call to this very function will
// do.
static enum step_result step_without_fp(struct guesser *guesser, const struct walker *walker,
                                        const struct code_range *code, struct facts facts,
                                        const struct stack_memory *memory,
                                        struct frame_state *frame)
{
    uint64_t lowest = frame->registers.values[REGISTER_SP] + facts.size.bytes;
    for (uint64_t fp = lowest; fp - lowest < MAX_GUESSED_FRAME_BYTES; fp += 8) {
        struct frame_state caller = *frame;
        struct code_range home;
        register_set(&caller.registers, REGISTER_FP, fp);
        if (unwind_rule_step(FRAME_POINTER_RULE, memory, &caller) != STEP_DONE)
            return step_past_copy(frame, fp + 8);
        if (!walker->find_code(walker->context, frame_state_address(&caller), &home))
            continue;
        struct facts landing = find_facts(guesser, &home, &caller, false);
        uint64_t called = caller.registers.values[REGISTER_PC] + (uint64_t)landing.call_distance;
        bool in_place = facts.size.is_fixed && fp - lowest <= PUSHED_ARGUMENT_BYTES &&
                        (landing.follows_call || landing.is_signal_return);
        if (in_place || (landing.call_distance && called == facts.function + code->bias)) {
            *frame = caller;
            return STEP_DONE;
        }
    }
    return STEP_FAILED;
}

enum step_result guesser_step(struct guesser *guesser, pid_t pid, pid_t tid,
                              const struct walker *walker, const struct code_range *code,
                              const struct stack_memory *memory, struct frame_state *frame)
{
    guesser->pid = pid;
    guesser->tid = tid;
    struct facts facts = find_facts(guesser, code, frame, true);
    if (facts.is_signal_return)
        return signal_frame_step(memory, frame);
    if (facts.is_outermost)
        return STEP_ROOT;
    if (facts.function && facts.rule.kind != RULE_FROM_SP &&
        !register_is_known(&frame->registers, REGISTER_FP))
        return step_without_fp(guesser, walker, code, facts, memory, frame);

    enum step_result result = STEP_FAILED;
    if (facts.rule.kind != RULE_NONE)
        result = try_rule(guesser, walker, facts.rule, LANDS_IN_GENERATED_CODE, memory, frame);
    else if (frame->interrupted && !code->module) // a leaf whose process is gone, perhaps
        result = try_rule(guesser, walker, frame_of_words(1), LANDS_AFTER_CALL, memory, frame);
    // Start-up code never returns, and has nothing above it but the first frame.
    for (int32_t words = 1; result == STEP_FAILED && facts.rule.kind == RULE_NONE && code->module &&
                            !frame->interrupted && words <= STARTUP_FRAME_WORDS;
         words++) {
        struct frame_state caller = *frame;
        if (unwind_rule_step(frame_of_words(words), memory, &caller) != STEP_DONE)
            break;
        enum landing landing = find_landing(guesser, walker, &caller);
        if (landing == LANDS_AT_ROOT) {
            *frame = caller;
            return STEP_DONE;
        }
        if (landing != LANDS_NOWHERE)
            break;
    }
    if (result == STEP_FAILED)
        result =
            try_rule(guesser, walker, FRAME_POINTER_RULE, LANDS_IN_GENERATED_CODE, memory, frame);
    return result;
}
