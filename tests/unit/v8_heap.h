// A made-up V8 heap of one page, for the unit test and the fuzzer of Node's reader.
#pragma once

#include "runtimes/node/frames.h"
#include "runtimes/node/heaps.h"

enum {
    FAKE_PAGE = 0x40000000,
    FAKE_BYTES = 8192,
    FAKE_HEAP = FAKE_PAGE + 0x100,
    FAKE_SPACES = FAKE_PAGE + 0x380,
    FAKE_OBJECTS = FAKE_PAGE + 0x400,
    FAKE_BUILTINS = 0x10000,
    FAKE_CODE_BYTES = 64,
    FAKE_STRING_TYPE = 40,
    FAKE_ARRAY_TYPE = 300,
};

struct fake_heap {
    uint8_t bytes[FAKE_BYTES];
    uint64_t next;
    v8_value map_of_maps;
    bool is_gone;
    uint8_t builtins[512];
    uint8_t bytecode_sizes[3 * 8];
    struct v8_file file;
    struct target_memory memory;
    struct token_table tokens;
    struct v8_frames frames;
};

struct fake_function {
    v8_value function;
    v8_value closure;
    v8_value bytecode;
};

static size_t fake_read(const struct target_memory *memory, uint64_t address, void *data,
                        size_t size)
{
    const struct fake_heap *heap = memory->context;
    if (heap->is_gone || address - FAKE_PAGE >= FAKE_BYTES)
        return 0;
    size = min_u64(size, FAKE_PAGE + FAKE_BYTES - address);
    memcpy(data, heap->bytes + (address - FAKE_PAGE), size);
    return size;
}

static void fake_write(struct fake_heap *heap, uint64_t address, uint64_t value, size_t size)
{
    memcpy(heap->bytes + (address - FAKE_PAGE), &value, size);
}

static void fake_set(struct fake_heap *heap, v8_value object, uint64_t offset, uint64_t value)
{
    fake_write(heap, object - 1 + offset, value, sizeof value);
}

static v8_value fake_integer(uint64_t number)
{
    return number << 32;
}

// Its map comes just before it. Both are aligned as code must be.
static v8_value fake_object(struct fake_heap *heap, uint32_t type, size_t size)
{
    v8_value map = heap->next + 1;
    v8_value object = map + 32 + (32 - heap->file.layout->stream_header);
    heap->next = (object + size + 30) & -UINT64_C(32);
    fake_set(heap, map, 0, heap->map_of_maps);
    fake_set(heap, map, 8, fake_integer(type));
    fake_set(heap, object, 0, map);
    return object;
}

static v8_value fake_bytes(struct fake_heap *heap, uint32_t type, size_t header, const void *bytes,
                           size_t size)
{
    v8_value array = fake_object(heap, type, header + size);
    fake_set(heap, array, 8, fake_integer(size));
    memcpy(heap->bytes + (array - 1 + header - FAKE_PAGE), bytes, size);
    return array;
}

static v8_value fake_string(struct fake_heap *heap, const char *text)
{
    return fake_bytes(heap, FAKE_STRING_TYPE, 16, text, strlen(text));
}

// A table with one source position, for all the code.
static v8_value fake_positions(struct fake_heap *heap, uint64_t position, uint64_t inlining)
{
    uint8_t table[1 + VARINT_MAX_BYTES] = {0};
    uint8_t *end = varint_write(table + 1, 2 * ((position + 1) << 1 | inlining << 31));
    return fake_bytes(heap, FAKE_ARRAY_TYPE, 16, table, (size_t)(end - table));
}

// It starts in line 2 of a script of its own, and all its bytecode is of line 3.
static struct fake_function fake_function(struct fake_heap *heap, const char *name,
                                          uint64_t script_id)
{
    const struct v8_layout *layout = heap->file.layout;
    const struct v8_types *types = &heap->file.types;
    v8_value script = fake_object(heap, types->script, 120);
    fake_set(heap, script, 8, fake_string(heap, "one\r\ntwo\nthree"));
    fake_set(heap, script, 16, fake_string(heap, "file:///my%20app.mjs"));
    fake_set(heap, script, 64, fake_integer(script_id));

    bool is_first = layout->scope_starts_with_position;
    v8_value scope = fake_object(heap, types->scope, 64);
    fake_set(heap, scope, 8, is_first ? BIT(12) : fake_integer(BIT(12)));
    fake_set(heap, scope, is_first ? 48 : 32, fake_string(heap, name));
    fake_set(heap, scope, is_first ? 32 : 48, fake_integer(5));

    struct fake_function made = {
        fake_object(heap, types->function, 48), fake_object(heap, 2066, 40),
        fake_bytes(heap, types->bytecode, layout->bytecode_header, "\4\4\1\4\4\4", 6)};
    fake_set(heap, made.bytecode, layout->bytecode_positions, fake_positions(heap, 9, 0));
    fake_set(heap, made.function, 8, made.bytecode);
    fake_set(heap, made.function, layout->function_scope, scope);
    fake_set(heap, made.function, layout->function_script, script);
    fake_set(heap, made.closure, layout->closure_function, made.function);
    return made;
}

// Returns where its instructions start. `tier` is 0 for baseline code, 1 for Maglev's and 2 for
// TurboFan's.
static uint64_t fake_code(struct fake_heap *heap, uint32_t tier, v8_value data, v8_value positions)
{
    const struct v8_layout *layout = heap->file.layout;
    v8_value code = fake_object(heap, heap->file.types.code, 64);
    v8_value stream = fake_object(heap, FAKE_ARRAY_TYPE, 2 * (size_t)FAKE_CODE_BYTES);
    uint64_t start = stream - 1 + layout->stream_header;
    fake_set(heap, stream, 8, code);
    fake_set(heap, code, layout->code_data, data);
    fake_set(heap, code, layout->code_positions, positions);
    fake_set(heap, code, 40, start);
    fake_write(heap, code - 1 + layout->code_flags, heap->file.types.baseline_kind + tier, 4);
    fake_write(heap, code - 1 + layout->code_size, FAKE_CODE_BYTES, 4);
    return start;
}

// All of it is of `inner`, inlined at line 3 of `outer`. It has one call, which returns to
// offset 8.
static uint64_t fake_optimised_code(struct fake_heap *heap, uint32_t tier,
                                    struct fake_function outer, struct fake_function inner)
{
    const struct v8_layout *layout = heap->file.layout;
    v8_value literals = fake_object(heap, FAKE_ARRAY_TYPE, 32);
    fake_set(heap, literals, 8, fake_integer(2));
    fake_set(heap, literals, 16, inner.function);
    fake_set(heap, literals, 24, outer.function);
    const uint64_t inlining[2] = {(9 + 1) << 1, 0};
    const uint8_t translation[] = {14, 0, 4, 4, 1, 0, 2, 0, 0, 37, 1, 0, 0, 0, 0};
    v8_value data = fake_object(heap, FAKE_ARRAY_TYPE, 16 + 8 * 15);
    fake_set(heap, data, 8, fake_integer(15));
    fake_set(heap, data, 16,
             fake_bytes(heap, FAKE_ARRAY_TYPE, 16, translation, sizeof translation));
    fake_set(heap, data, 16 + 8 * layout->literals_index, literals);
    fake_set(heap, data, 16 + 8 * layout->function_index, outer.function);
    fake_set(heap, data, 24 + 8 * layout->function_index,
             fake_bytes(heap, FAKE_ARRAY_TYPE, 16, inlining, sizeof inlining));
    uint64_t start = fake_code(heap, tier, data, fake_positions(heap, 9, 1));
    fake_write(heap, start + FAKE_CODE_BYTES + 4, key_pair(1 | 1 << 4 | 1 << 7, 1), 8);
    fake_write(heap, start + FAKE_CODE_BYTES + 16, 8 | 1 << 8, 4);
    return start;
}

static void fake_count_collections(struct fake_heap *heap, uint32_t count)
{
    fake_write(heap, FAKE_HEAP + heap->file.layout->heap_state + 24, key_pair(count, count), 8);
}

static const uint32_t fake_versions[][2] = {{11, 3}, {12, 4}, {13, 6}, {14, 6}};

static struct fake_heap *fake_heap_create(size_t version)
{
    struct fake_heap *heap = NEW(struct fake_heap);
    const struct v8_layout *layout =
        v8_layout_find(fake_versions[version][0], fake_versions[version][1]);
    memset(heap->bytecode_sizes, 1, sizeof heap->bytecode_sizes);
    heap->file = (struct v8_file){
        .layout = layout,
        .types = {.bytecode = 200,
                  .code = 201,
                  .debug_info = 202,
                  .function = 203,
                  .function_wrapper = 204,
                  .interpreter_data = 205,
                  .scope = 206,
                  .script = 207,
                  .baseline_kind = 10,
                  .regexp_frame = 27,
                  .entry_frame = 1},
        .builtins_address = FAKE_BUILTINS,
        .builtins = {heap->builtins, sizeof heap->builtins},
        .bytecode_sizes = {heap->bytecode_sizes, sizeof heap->bytecode_sizes},
    };
    heap->memory = (struct target_memory){fake_read, .context = heap};
    v8_frames_init(&heap->frames, &heap->file, 0, &heap->memory, &heap->tokens);

    fake_write(heap, FAKE_PAGE + 8, FAKE_PAGE, 8);
    fake_write(heap, FAKE_PAGE + layout->page_heap, FAKE_HEAP, 8);
    fake_write(heap, FAKE_PAGE + layout->page_heap + 8, FAKE_OBJECTS, 8);
    for (uint64_t number = 2; number <= 3; number++) { // the spaces of old objects and of code
        uint64_t space = FAKE_SPACES + 32 * (number - 2);
        fake_write(heap, FAKE_HEAP + layout->heap_spaces + 8 * number, space, 8);
        fake_write(heap, space + 8, FAKE_HEAP, 8);
        fake_write(heap, space + 16, number, 8);
        fake_write(heap, FAKE_PAGE + layout->page_space, space, 8);
    }
    heap->map_of_maps = FAKE_OBJECTS + 1;
    fake_set(heap, heap->map_of_maps, 0, heap->map_of_maps);
    heap->next = FAKE_OBJECTS + 32;
    return heap;
}

static void fake_heap_destroy(struct fake_heap *heap)
{
    v8_frames_cleanup(&heap->frames);
    token_table_cleanup(&heap->tokens);
    free(heap);
}
DEFINE_SCOPED(fake_heap)
