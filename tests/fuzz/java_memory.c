// A JVM whose memory is a small, sound image that the input damages: its code heap, a compiled
// method, the interpreter, a stub, a class, a thread and an object. The rest of the input is the
// registers and the stack of a sample.
#include "fuzz.h"
#include "runtimes/java/java.h"
#include "runtimes/java/jvm.h"

// Where things are in the image.
enum {
    STATICS = 0x40,
    CODE_HEAP = 0x100,
    SEGMENT_MAP = 0x180,
    METHOD = 0x1c0,
    BODY = 0x200,
    CONSTANTS = 0x280,
    CLASSES = 0x300, // each is a subclass of the next
    FIELDS = 0x400,
    THREAD = 0x480,
    OBJECT = 0x500,
    TEXTS = 0x580,
    CODE = 0x800, // three blocks
    BLOCK_BYTES = 0x200,
    IMAGE_BYTES = 0x1000,
    STACK = 0x1000,
    STACK_WORDS = 96,
};

static const struct vm_layout layout = {
    .call_stub_return = STATICS,
    .code_heaps = STATICS + 8,
    .java_heap = STATICS + 16,
    .thread_list = STATICS + 24,
    .interpreter_queue = STATICS + 32,
    .list_items = 8,
    .heap_memory = 24,
    .space_end = 8,
    .heap_segment_map = 40,
    .heap_segment_shift = 48,
    .block_bytes = 8,
    .blob_size = 8,
    .blob_frame_words = 12,
    .blob_code = 16,
    .blob_code_end = 24,
    .blob_frame_complete = 28,
    .compiled_method = 32,
    .compiled_id = 40,
    .compiled_state = 44,
    .compiled_stubs = 24,
    .compiled_metadata = 48,
    .compiled_places = 52,
    .compiled_scopes = 56,
    .compiled_dependencies = 64,
    .compiled_deopt = 72,
    .place_bytes = 8,
    .place_scope = 4,
    .queue_end = 8,
    .codelet_description = 8,
    .body_words = 8,
    .body_flags = 12,
    .body_code_size = 14,
    .body_name = 16,
    .body_signature = 18,
    .body_bytes = 24,
    .constants_bytes = 8,
    .class_super = 8,
    .class_fields = 16,
    .class_constants = 24,
    .class_mirror = 32,
    .class_source = 40,
    .class_layout = 44,
    .symbol_text = 2,
    .thread_list_items = 8,
    .thread_native = 8,
    .native_tid = 16,
    .thread_object = 24,
    .thread_entering = 32,
    .thread_awaiting = 40,
    .monitor_owner = 8,
    .z_globals = STATICS + 16,
    .z_forwarding = 8,
    .z_heap_bytes = 128,
    .flags = STATICS + 16,
    .flag_count = THREAD,
    .flag_bytes = 16,
};

struct image {
    uint8_t bytes[IMAGE_BYTES];
    uint64_t texts_end;
};

static size_t read_image(const struct target_memory *memory, uint64_t address, void *data,
                         size_t size)
{
    const struct image *image = memory->context;
    size = address ? min_u64(size, excess_u64(IMAGE_BYTES, address)) : 0;
    if (size)
        memcpy(data, image->bytes + address, size);
    return size;
}

#define PUT(image, address, type, ...)                              \
    memcpy((image)->bytes + (address), (const type[]){__VA_ARGS__}, \
           sizeof((const type[]){__VA_ARGS__}))

// Two bytes on, it is a C string.
static uint64_t add_symbol(struct image *image, const char *text)
{
    uint64_t address = image->texts_end;
    PUT(image, address, uint16_t, (uint16_t)strlen(text));
    memcpy(image->bytes + address + 2, text, strlen(text) + 1);
    image->texts_end += strlen(text) + 3;
    return address;
}

static void add_code(struct image *image)
{
    static const char *const names[] = {"nmethod", "Interpreter", "I2C/C2I adapters"};
    PUT(image, STATICS, uint64_t, CODE + 2 * BLOCK_BYTES + 0x100, CODE_HEAP, OBJECT, THREAD);
    PUT(image, CODE_HEAP, uint64_t, 1, CODE_HEAP + 16, CODE_HEAP, CODE, CODE + 3 * BLOCK_BYTES,
        SEGMENT_MAP, 9);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t blob = CODE + i * BLOCK_BYTES + 8;
        PUT(image, blob - 8, uint64_t, 1, add_symbol(image, names[i]) + 2, 0x4000001f8, blob + 0x58,
            0x100000180, METHOD, 7, 0x1c000000180, blob + 0x190, 0x1d0, blob + 0x170);
        PUT(image, blob + 0x58, uint8_t, 0x55, 0x48, 0x83, 0xec, 0x10, 0xe8, 0, 0, 0, 0, 0x48, 0x83,
            0xc4, 0x10, 0x5d, 0xc3, 0xc9, 0x41, 0x5d, 0x48, 0x8b, 0xe3);
        PUT(image, blob + 0x180, uint64_t, METHOD, METHOD, 0x03010102010000);
        PUT(image, blob + 0x1c0, uint32_t, 10, 4, 0x100, 1);
    }
}

static void add_objects(struct image *image)
{
    static const char *const classes[] = {"[B", "java/lang/String", "java/lang/Thread",
                                          "java/util/concurrent/locks/AbstractOwnableSynchronizer"};
    static const char *const constants[] = {
        "run",         "([ILjava/lang/String;)V", "value",        "name",
        "parkBlocker", "exclusiveOwnerThread",    "threadStatus", "eetop"};
    PUT(image, METHOD, uint64_t, BODY);
    PUT(image, BODY, uint64_t, CONSTANTS, 0x0008000100000006, 0x10000, 0, 0x0a0204ff09);
    PUT(image, CONSTANTS, uint64_t, CLASSES);
    PUT(image, FIELDS, uint32_t, 6 * COUNT_OF(constants));
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        PUT(image, CONSTANTS + 8 + 8 * i, uint64_t, add_symbol(image, constants[i]));
        PUT(image, FIELDS + 4 + 12 * i, uint16_t, 0, (uint16_t)i, 0, 0, (uint16_t)(32 * (i + 2)));
        PUT(image, OBJECT + 8 * (i + 2), uint64_t, i == 0 ? 8 : i == 6 ? 0x291 : OBJECT);
    }
    for (uint64_t i = 0; i < COUNT_OF(classes); i++)
        PUT(image, CLASSES + 64 * i, uint64_t, add_symbol(image, classes[i]),
            i + 1 < COUNT_OF(classes) ? CLASSES + 64 * (i + 1) : 0, FIELDS, CONSTANTS, OBJECT, 2);
    PUT(image, OBJECT, uint64_t, OBJECT, CLASSES);
    PUT(image, THREAD, uint64_t, 1, THREAD + 8, 0, OBJECT);
}

// Most are addresses in the code or on the stack.
static uint64_t next_word(struct cursor *in)
{
    uint64_t number = cursor_u16(in);
    const uint64_t kinds[] = {CODE + number / 4 % 3 * BLOCK_BYTES + 0x60 + number / 16 % 24,
                              STACK + number / 4 % STACK_WORDS * 8, METHOD, number / 4};
    return kinds[number % 4];
}

static void walk(struct runtime *runtime, struct cursor *in)
{
    struct frame_state frame = {.interrupted = cursor_u8(in) % 2};
    for (unsigned number = REGISTER_COUNT; number--;)
        register_set(&frame.registers, number, next_word(in));
    register_set(&frame.registers, REGISTER_SP, STACK);
    if (cursor_u8(in) % 4 == 1)
        frame.registers.known = BIT(REGISTER_SP) | BIT(REGISTER_PC);
    uint64_t words[STACK_WORDS];
    for (size_t i = 0; i < STACK_WORDS; i++)
        words[i] = next_word(in);
    struct stack_memory copy = {(const uint8_t *)words, STACK, sizeof words};
    for (size_t steps = 0; steps < STACK_WORDS; steps++) {
        uint64_t sp = frame.registers.values[REGISTER_SP];
        if (!runtime_java.owns_code(runtime, frame_state_address(&frame),
                                    &(struct code_range){0}) ||
            runtime_java.step(runtime, &copy, &frame) != STEP_DONE)
            break;
        assert(frame.registers.values[REGISTER_SP] >= sp);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned versions[] = {17, 11, 21, 25};
    struct cursor in = cursor_over(data, size);
    struct image image = {.texts_end = TEXTS};
    add_code(&image);
    add_objects(&image);
    uint8_t choices = cursor_u8(&in);
    for (size_t count = cursor_u8(&in) % 16; count; count--) {
        size_t place = cursor_u16(&in) % IMAGE_BYTES;
        image.bytes[place] = cursor_u8(&in);
    }

    SCOPED(token_table) struct token_table tokens = {0};
    SCOPED(string_list) string_list notes = {0};
    struct vm_exports exports = {
        .fields = CONSTANTS, .field_stride = BODY + 32, .type_stride = THREAD};
    struct jvm jvm = {
        {&runtime_java,
         &exports,
         &(struct binary){0},
         0,
         &tokens,
         &notes,
         {read_image, .context = &image}},
        .version = versions[choices % 4],
        .at = layout,
    };
    jvm.at.uses_z = choices >> 2 & 1;
    jvm.at.uses_serial = choices >> 3 & 1;
    jvm.at.has_narrow_references = jvm.at.has_narrow_classes = choices >> 4 & 1;
    if (choices >> 5 == 7) {
        PUT(&image, BODY + 32, uint64_t, cursor_u8(&in));
        vm_layout_read(&jvm.runtime, &(struct vm_layout){0});
        vm_layout_read_flags(&jvm.runtime.memory, &jvm.at);
    }
    if (code_cache_open(&jvm)) {
        jvm.state = JVM_READABLE;
        walk(&jvm.runtime, &in);
        size_t place = cursor_u16(&in) % IMAGE_BYTES;
        image.bytes[place] ^= cursor_u8(&in);
        walk(&jvm.runtime, &in);
        free(runtime_java.thread_name(&jvm.runtime));
        SCOPED(runtime_wait) struct runtime_wait wait = {0};
        runtime_java.explain_wait(&jvm.runtime, (const uint64_t[7]){0}, &wait);
        runtime_java.collected_heap_bytes(&jvm.runtime);
    }
    runtime_java.cleanup(&jvm.runtime);
    return 0;
}
