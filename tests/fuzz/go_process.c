// A Go process whose memory is the input: its goroutines, their stacks and waits, and its heap. Its
// program has the functions that the reader treats specially.
#include "base/cursor.h"
#include "fuzz.h"
#include "runtimes/go/go.h"
#include "runtimes/go/reader.h"

enum {
    MEMORY_WORDS = 256,
    TEXT = 1024, // in the upper half of the memory, so that its words lead to both
    FUNCTION_BYTES = 64,
    FRAMES = 32,
};

static const struct {
    const char *name;
    uint8_t flags;
} functions[] = {
    {"runtime.gopark"},         {"runtime.goexit", 1},
    {"runtime.systemstack", 2}, {"runtime.asmcgocall", 2},
    {"runtime.cgocallback", 2}, {"runtime.systemstack_switch"},
    {"runtime.asyncPreempt"},   {"runtime.sigtramp"},
    {"runtime.sigreturn"},      {"runtime.mcall", 2},
    {"runtime.gcBgMarkWorker"}, {"runtime.gcBgMarkWorker.func2"},
    {"runtime.selectgo"},       {"runtime.chanrecv"},
    {"sync.(*Mutex).Lock"},     {"main.main"},
};

static size_t read_bytes(const struct target_memory *memory, uint64_t address, void *data,
                         size_t size)
{
    const struct buffer *bytes = memory->context;
    size = min_u64(size, excess_u64(bytes->count, address));
    if (size)
        memcpy(data, bytes->items + address, size);
    return size;
}

// Each function's frame is one word.
static void write_table(struct buffer *out)
{
    SCOPED(buffer) struct buffer names = {0};
    SCOPED(buffer) struct buffer records = {0};
    buffer_append(&names, (const uint8_t[]){0, 18, FUNCTION_BYTES, 0}, 4);
    size_t count = COUNT_OF(functions);
    for (size_t i = 0; i <= count; i++)
        buffer_fixed(&records, (8 * (count + 1) + 44 * i) << 32 | i * FUNCTION_BYTES, 8);
    for (size_t i = 0; i < count; i++) {
        const uint32_t record[11] = {
            0, (uint32_t)names.count, 0, 0, 1, [10] = (uint32_t)functions[i].flags << 8};
        buffer_append(&records, record, sizeof record);
        buffer_append(&names, functions[i].name, strlen(functions[i].name) + 1);
    }
    const uint64_t header[] = {0x08010000fffffff1, count, 0, 0, 72, 72, 72, 72, 72 + names.count};
    buffer_append(out, header, sizeof header);
    buffer_append(out, names.items, names.count);
    buffer_append(out, records.items, records.count);
}

static void check_task(void *context, const struct runtime_task *task)
{
    assert(task->trace->count && task->wait.text.count && !task->wait.holders.count);
}

static void walk_thread(struct runtime *runtime, const struct buffer *memory, struct cursor *in)
{
    uint64_t addresses[FRAMES];
    uint64_t stack_pointers[FRAMES];
    struct walk_trace trace = {addresses, 0, FRAMES, stack_pointers};
    struct frame_state frame = {.interrupted = true};
    register_set(&frame.registers, REGISTER_SP, cursor_u8(in) * UINT64_C(8));
    register_set(&frame.registers, REGISTER_FP, cursor_u8(in) * UINT64_C(8));
    register_set(&frame.registers, REGISTER_PC, TEXT + cursor_u8(in) * UINT64_C(4));
    uint64_t call[CALL_PC + 1] = {[CALL_SP] = frame.registers.values[REGISTER_SP],
                                  frame.registers.values[REGISTER_PC]};
    SCOPED(runtime_wait) struct runtime_wait wait = {0};
    runtime_go.explain_wait(runtime, call, &wait);

    struct stack_memory copy = {memory->items, 0, memory->count};
    struct runtime_walk walk = {
        .trace = &trace,
        .ending = go_walk_live(runtime, frame, memory->count, &trace),
        .copy = &copy,
        .chain = {(const uint64_t *)memory->items, cursor_u8(in)},
        .is_still = cursor_u8(in) % 2,
    };
    runtime_go.finish_walk(runtime, &walk);
    assert(trace.count <= FRAMES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    SCOPED(buffer) struct buffer bytes = {0};
    write_table(&bytes);
    struct go_file file = {
        .program = {20, .table = {0, bytes.count},
                    .text = {TEXT, TEXT + COUNT_OF(functions) * FUNCTION_BYTES},
                    .variables = {{0, 64}, {64, 128}}},
        .is_known = true,
        .has_read_code = true,
        .has_layout = true,
    };
    buffer_append(&bytes, data, size); // its instructions
    file.code = go_code_create(
        go_table_create(&file.program, (struct target_memory){read_bytes, .context = &bytes}));
    for (size_t field = 0; field < GO_FIELD_COUNT; field++)
        file.layout.offsets[field] = (uint16_t)(8 * (field ? field + 1 : 0));

    // The input changes a process that has one goroutine, which waits for a channel.
    uint64_t words[MEMORY_WORDS] = {24, 1, 1, 256};
    const uint16_t *at = file.layout.offsets;
    uint64_t *task = words + 32;
    uint64_t *saved = task + at[GO_TASK_SAVED] / 8;
    task[1] = TEXT;
    task[at[GO_TASK_STATUS] / 8] = 4;
    saved[at[GO_SAVED_SP] / 8] = 512;
    saved[at[GO_SAVED_PC] / 8] = TEXT + 8;
    saved[at[GO_SAVED_TASK] / 8] = 256;
    words[65] = TEXT + 13 * FUNCTION_BYTES + 8;
    struct cursor changes = in;
    for (cursor_bytes(&changes, 5); cursor_left(&changes);) {
        uint8_t place = cursor_u8(&changes);
        uint8_t value = cursor_u8(&changes);
        words[place] = value == UINT8_MAX ? cursor_u64(&changes) : value * UINT64_C(8);
    }

    struct buffer memory = {(uint8_t *)words, sizeof words};
    SCOPED(token_table) struct token_table tokens = {0};
    SCOPED(string_list) string_list notes = {0};
    struct go_reader reader = {{.type = &runtime_go,
                                .file = &file,
                                .binary = &(struct binary){.fd = -1, .path = ""},
                                .tokens = &tokens,
                                .notes = &notes,
                                .memory = {read_bytes, .context = &memory}}};
    runtime_go.list_tasks(&reader.runtime, (struct task_visitor){NULL, check_task});
    walk_thread(&reader.runtime, &memory, &in);
    reader.span_list = size % 2 * sizeof *words;
    runtime_go.collected_heap_bytes(&reader.runtime);
    runtime_go.cleanup(&reader.runtime);
    go_code_destroy(file.code);
    return 0;
}
