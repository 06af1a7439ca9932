// A Python process whose memory is the input: its threads, frames, code objects and line tables, in
// each layout. The input also serves as a reading, and as a version's description of itself.
#include "fuzz.h"
#include "runtimes/python/late.h"
#include "runtimes/python/line_table.h"
#include "runtimes/python/python.h"

enum {
    NATIVE_FRAMES = 8,
    MEMORY_BYTES = 2048 // addresses wrap at this, so that most pointers lead somewhere
};

static size_t read_input(const struct target_memory *memory, uint64_t address, void *data,
                         size_t size)
{
    if (address >= KIB(64) || size > KIB(64))
        return 0;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)data)[i] = ((const uint8_t *)memory->context)[(address + i) % MEMORY_BYTES];
    return size;
}

static bool find_any_code(void *context, uint64_t address, struct code_range *range)
{
    *range = (struct code_range){0, UINT64_MAX};
    return true;
}

// With a `base`, the thread is running, and has to be matched with a late reading.
static void walk_once(struct python *python, struct cursor *in, struct cursor reading,
                      uint64_t base)
{
    uint64_t addresses[2 * NATIVE_FRAMES];
    uint64_t stack_pointers[2 * NATIVE_FRAMES];
    struct walk_trace trace = {addresses, 0, COUNT_OF(addresses), stack_pointers};
    for (size_t count = cursor_u8(in) % NATIVE_FRAMES; count; count--)
        walk_trace_add(&trace, cursor_u8(in), base + 256 * (NATIVE_FRAMES - count));
    struct registers registers = {0};
    for (unsigned number = 0; base && number < REGISTER_COUNT; number++)
        register_set(&registers, number, base + 8 * (uint64_t)cursor_u8(in));
    register_set(&registers, REGISTER_SP, trace.count ? stack_pointers[0] : 0);
    const uint8_t *memory = python->runtime.memory.context;
    struct runtime_walk walk = {
        .trace = &trace,
        .ending = cursor_u8(in) % 2 ? STACK_CUT_DEPTH : STACK_WHOLE,
        .registers = &registers,
        .copy = &(struct stack_memory){memory, base, MEMORY_BYTES},
        .walker = &(struct walker){.find_code = find_any_code},
        .is_still = !base,
        .reading = reading,
    };
    runtime_python.finish_walk(&python->runtime, &walk);
    assert(trace.count <= trace.capacity);
}

// A late reading of few frames, whose code is known.
static void walk_with_late_reading(struct python *python, struct cursor *in, uint64_t base)
{
    SCOPED(buffer) struct buffer reading = {0};
    struct python_reading_head head = {PYTHON_READING_IS_LATE, cursor_u8(in) % NATIVE_FRAMES};
    buffer_append(&reading, &head, sizeof head);
    for (uint32_t i = 0; i < head.count; i++) {
        struct python_item item = {.address = base + 8 * (uint64_t)cursor_u8(in)};
        item.code = item.identity = 8 * (uint64_t)cursor_u8(in);
        item.offset = cursor_u8(in);
        python_learn_code(python, &python->runtime.memory, &item);
        buffer_append(&reading, &item, sizeof item);
    }
    python->runtime.time_ns = cursor_u8(in) + 1U;
    buffer_fixed(&reading, cursor_u8(in), sizeof(uint64_t));
    for (uint32_t i = 0; i < head.count; i++)
        buffer_append(&reading, &(struct python_bytecode){base, 8 * (uint64_t)cursor_u8(in)},
                      sizeof(struct python_bytecode));
    size_t copied = cursor_u8(in); // bytes that are taken for copies of code
    const uint8_t *copies = cursor_bytes(in, copied);
    if (copies)
        buffer_append(&reading, copies, copied);
    walk_once(python, in, cursor_over(reading.items, reading.count), base);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    uint64_t base = size % 2 ? KIB(4) : 0; // a late reading takes nothing from the first page
    struct python_build build = {.is_known = true, .runtime = {base + 8}, .code_type = {base + 8}};
    build.code.end = 200;
    build.evaluation[0].end = 100;
    uint64_t words[100] = {0, 0x030000f0 | (OLDEST_PYTHON_MINOR + cursor_u8(&in) % 7U) << 16};
    memcpy(words, "xdebugpy", sizeof *words);
    for (size_t i = 2; words[1] >= 0x030d0000 && i < COUNT_OF(words); i++)
        words[i] = cursor_u8(&in);
    if (!python_layout_find(words[1], words, COUNT_OF(words), &build.layout))
        return 0;
    assert(python_line_at(build.layout.minor, in, 1, (int64_t)size));

    // Each byte is a word, in eights.
    uint64_t memory[MEMORY_BYTES / sizeof(uint64_t)];
    struct cursor contents = in;
    for (size_t i = 0; i < COUNT_OF(memory); i++) {
        memory[i] = (uint64_t)cursor_u8(&contents) * 8;
        memory[i] += memory[i] ? base : 0;
    }
    SCOPED(token_table) struct token_table tokens = {0};
    SCOPED(string_list) string_list notes = {0};
    struct python python = {{&runtime_python,
                             &build,
                             &(struct binary){.path = ""},
                             0,
                             &tokens,
                             &notes,
                             {read_input, .context = memory}}};
    walk_once(&python, &in, (struct cursor){0}, base);
    walk_once(&python, &in, contents, base);
    for (int i = 0; base && i < 2; i++)
        walk_with_late_reading(&python, &in, base);
    python_learn_pieces(&python, contents, &(struct python_item){.code = memory[0], .identity = 2});
    SCOPED(vector) python_threads threads = {0};
    python_list_threads(&python, &threads);
    assert(threads.count <= MAX_PYTHON_THREADS);
    frame_token token;
    struct python_item frame = {.code = memory[0], .identity = 1, .offset = (int64_t)memory[1]};
    if (python_learn_code(&python, &python.runtime.memory, &frame))
        assert(python_token(&python, &frame, &token));
    runtime_python.cleanup(&python.runtime);
    return 0;
}
