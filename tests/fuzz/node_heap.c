// A Node process that the input has damaged. It overwrites parts of a sound heap, gives a stack and
// registers, and has a step taken; and so on, with collections in between.
#include "base/clock.h"
#include "fuzz.h"
#include "v8_heap.h"

enum {
    STACK = 0x7000000,
    STACK_WORDS = 12,
    FP_WORD = 8,
    MAX_ROUNDS = 8,
};

struct known_words {
    v8_value closure;
    v8_value bytecode;
    uint64_t items[16];
};

// Mostly a word that means something here.
static uint64_t take_word(struct cursor *in, const struct known_words *known)
{
    uint8_t choice = cursor_u8(in);
    switch (choice >> 5) {
    case 0:
    case 1:
    case 2:
        return known->items[choice % COUNT_OF(known->items)];
    case 3:
        return known->items[choice % COUNT_OF(known->items)] + cursor_u8(in);
    case 4:
        return fake_integer(cursor_u8(in));
    case 5:
        return FAKE_PAGE + 1 + 16 * (uint64_t)(cursor_u16(in) % (FAKE_BYTES / 16));
    case 6:
        return cursor_u8(in);
    default:
        return cursor_u64(in);
    }
}

static void damage(struct fake_heap *heap, struct cursor *in, const struct known_words *known)
{
    for (size_t count = cursor_u8(in) % 8; count; count--) {
        uint64_t at = cursor_u16(in) % (heap->next - FAKE_PAGE);
        if (cursor_u8(in) % 2)
            heap->bytes[at] = cursor_u8(in);
        else
            fake_write(heap, FAKE_PAGE + at / 8 * 8, take_word(in, known), 8);
    }
}

static void take_steps(struct fake_heap *heap, struct cursor *in, const struct known_words *known,
                       uint64_t time_ns)
{
    // It starts as an interpreted frame.
    uint64_t stack[STACK_WORDS] = {[FP_WORD - 1] = known->closure,
                                   [FP_WORD - 2] = known->closure,
                                   [FP_WORD - 4] = known->bytecode,
                                   [FP_WORD - 5] =
                                       fake_integer(heap->file.layout->bytecode_header)};
    for (size_t count = cursor_u8(in) % STACK_WORDS; count; count--) {
        size_t at = cursor_u8(in) % STACK_WORDS;
        stack[at] = take_word(in, known);
    }
    struct stack_memory copy = {(const uint8_t *)stack, STACK, sizeof stack};
    struct frame_state frame = {.registers.known = ALL_REGISTERS, .interrupted = cursor_u8(in) % 2};
    for (int i = 0; i < 3; i++) {
        unsigned number = cursor_u8(in) % REGISTER_COUNT;
        frame.registers.values[number] = take_word(in, known);
    }
    register_set(&frame.registers, REGISTER_PC, take_word(in, known));
    register_set(&frame.registers, REGISTER_SP, STACK);
    register_set(&frame.registers, REGISTER_FP, STACK + 8 * FP_WORD);
    // Only the first step may stay where it is on the stack, so a walk ends.
    for (size_t steps = 0;
         v8_region_find(&heap->frames.regions, frame_state_address(&frame), time_ns).kind &&
         v8_frames_step(&heap->frames, &copy, &frame, time_ns) == STEP_DONE;
         steps++) {
        assert(steps <= STACK_WORDS);
        assert(!word_is_token(frame.token) ||
               *token_table_get(&heap->tokens, frame.token).function);
        frame.token = 0;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    SCOPED(fake_heap)
    struct fake_heap *heap = fake_heap_create(cursor_u8(&in) % COUNT_OF(fake_versions));
    struct fake_function outer = fake_function(heap, "outer", 1);
    struct fake_function inner = fake_function(heap, "inner", 2);
    uint64_t baseline = fake_code(heap, 0, inner.bytecode,
                                  fake_bytes(heap, FAKE_ARRAY_TYPE, 16, "\x10\x10\x10\x10", 4));
    uint64_t maglev = fake_optimised_code(heap, 1, outer, inner);
    memcpy(heap->builtins + 64, "\x55\x48\x89\xe5\x6a", 5); // on x86-64, a stub's prologue
    const struct known_words known = {inner.closure,
                                      inner.bytecode,
                                      {
                                          maglev + 8,
                                          outer.closure,
                                          outer.bytecode,
                                          inner.closure,
                                          inner.bytecode,
                                          inner.function,
                                          baseline + 8,
                                          baseline + 40,
                                          maglev + 20,
                                          FAKE_BUILTINS + 8,
                                          FAKE_BUILTINS + 100,
                                          fake_integer(64),
                                          STACK + 64,
                                          2 * (uint64_t)heap->file.types.regexp_frame,
                                          fake_string(heap, "text"),
                                          0,
                                      }};
    uint64_t earlier_ns = clock_now_ns();
    for (uint32_t round = 0; round < MAX_ROUNDS && cursor_left(&in); round++) {
        uint8_t choice = cursor_u8(&in);
        if (choice & 1)
            fake_count_collections(heap, round);
        heap->is_gone = choice == 0xff;
        damage(heap, &in, &known);
        uint64_t now_ns = clock_now_ns();
        take_steps(heap, &in, &known, choice & 2 ? earlier_ns : choice & 4 ? now_ns : 0);
        v8_heap_used_bytes(&heap->frames.objects, FAKE_HEAP);
        earlier_ns = now_ns;
    }
    return 0;
}
