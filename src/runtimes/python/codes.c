// Names frames by their code objects, each of which is read once.
#include "base/text.h"
#include "runtimes/python/line_table.h"
#include "runtimes/python/module_name.h"
#include "runtimes/python/python.h"

// A program that keeps compiling code would fill any amount of memory.
enum {
    MAX_KEPT_CODES = 1 << 17
};

struct python_code {
    const char *name;
    const char *file;
    const char *module;
    uint32_t first_line;
    size_t table_bytes;
    uint8_t line_table[];
};

void python_forget_codes(struct python *python)
{
    MAP_EACH(entry, &python->codes)
        free(entry->value.pointer);
    map_cleanup(&python->codes);
    map_cleanup(&python->tokens);
    memset(python->recent_tokens, 0, sizeof python->recent_tokens);
    map_cleanup(&python->modules);
    string_pool_cleanup(&python->strings);
}

static const char *module_of(struct python *python, const char *file)
{
    struct string_pool *strings = &python->strings;
    uint64_t *id = &map_put(&python->modules, string_pool_intern(strings, file))->number;
    if (!*id) {
        SCOPED(memory) char *name = python_module_name(file, python->runtime.binary->root);
        *id = string_pool_intern(strings, name);
    }
    return string_pool_get(strings, (uint32_t)*id);
}

// The caller frees `*name` and `*file`, even if it fails. The result lacks its strings.
static struct python_code *read_parts(const struct python_layout *layout,
                                      const struct target_memory *memory, uint64_t address,
                                      char **name, char **file)
{
    *name = python_string(layout, memory, target_word(memory, address + layout->code.name));
    *file = python_string(layout, memory, target_word(memory, address + layout->code.file));
    uint64_t table = target_word(memory, address + layout->code.line_table) + layout->header_bytes;
    uint64_t size = target_word(memory, table + PYTHON_SIZE);
    if (!*name || !*file || size > MAX_PYTHON_LINE_TABLE_BYTES)
        return NULL;
    SCOPED(memory) struct python_code *code = memory_resize(NULL, sizeof *code + size, 1);
    *code = (struct python_code){
        .first_line =
            (uint32_t)target_number(memory, address + layout->code.first_line, sizeof(uint32_t)),
        .table_bytes = size,
    };
    return target_read(memory, table + PYTHON_BYTES_DATA, code->line_table, size) ? MOVE(code)
                                                                                  : NULL;
}

static struct python_code *read_code(struct python *python, const struct target_memory *memory,
                                     uint64_t address)
{
    SCOPED(memory) char *name = NULL;
    SCOPED(memory) char *file = NULL;
    struct python_code *code = read_parts(&python->layout, memory, address, &name, &file);
    if (!code)
        return NULL;
    code->name = string_pool_keep(&python->strings, name);
    code->file = string_pool_keep(&python->strings, file);
    code->module = module_of(python, file);
    return code;
}

bool python_learn_code(struct python *python, const struct target_memory *memory,
                       const struct python_item *frame)
{
    if (frame->identity == UINT64_MAX || !python_layout(python))
        return false;
    if (map_find(&python->codes, frame->identity))
        return true;
    if (python->codes.count >= MAX_KEPT_CODES)
        python_forget_codes(python);
    struct python_code *code = read_code(python, memory, frame->code);
    if (code)
        map_put(&python->codes, frame->identity)->pointer = code;
    return code != NULL;
}

// A copy that was cut short by a loss may come first, so later pieces count over earlier ones.
static size_t read_pieces(const struct target_memory *memory, uint64_t address, void *data,
                          size_t size)
{
    size_t done = 0;
    for (struct cursor in = *(const struct cursor *)memory->context; cursor_left(&in);) {
        uint64_t start = cursor_u64(&in);
        uint64_t length = cursor_u64(&in);
        const uint8_t *bytes = cursor_bytes(&in, length);
        size_t at = address - start < length ? 0 : done;
        uint64_t offset = address + at - start;
        if (!bytes || offset >= length)
            continue;
        size_t part = min_u64(size - at, length - offset);
        memcpy((char *)data + at, bytes + offset, part);
        done = at + part;
    }
    return done;
}

void python_learn_pieces(struct python *python, struct cursor pieces,
                         const struct python_item *frame)
{
    python_learn_code(python, &(struct target_memory){.read = read_pieces, .context = &pieces},
                      frame);
}

struct copying {
    const struct target_memory *source;
    struct buffer *pieces;
};

static size_t read_and_copy(const struct target_memory *memory, uint64_t address, void *data,
                            size_t size)
{
    const struct copying *copying = memory->context;
    uint64_t length = copying->source->read(copying->source, address, data, size);
    buffer_append(copying->pieces, &address, sizeof address);
    buffer_append(copying->pieces, &length, sizeof length);
    buffer_append(copying->pieces, data, length);
    return length;
}

bool python_copy_code(struct python *python, const struct python_item *frame, struct buffer *pieces)
{
    struct copying copying = {memory_cache_clear(&python->cache, &python->runtime.memory), pieces};
    struct target_memory memory = {.read = read_and_copy, .context = &copying};
    SCOPED(memory) char *name = NULL;
    SCOPED(memory) char *file = NULL;
    SCOPED(memory)
    struct python_code *code = read_parts(&python->layout, &memory, frame->code, &name, &file);
    return code && python_code_is(python, frame->code, frame->identity);
}

// The object must still be there after all of it has been read.
static const struct python_code *find_code(struct python *python, const struct python_item *frame)
{
    const struct python_code *code = map_pointer(&python->codes, frame->identity);
    if (code || !python_learn_code(python, &python->cache.memory, frame))
        return code;
    if (python_code_is(python, frame->code, frame->identity))
        return map_pointer(&python->codes, frame->identity);
    free(map_pointer(&python->codes, frame->identity));
    map_remove(&python->codes, frame->identity);
    return NULL;
}

bool python_find_token(struct python *python, const struct python_item *frame, frame_token *token)
{
    if (frame->identity == UINT64_MAX)
        return false;
    uint64_t key = hash_u64(frame->identity + hash_u64((uint64_t)frame->offset)) >> 1;
    const union map_value *known = map_find(&python->tokens, key);
    const struct python_code *code = known ? NULL : find_code(python, frame);
    *token = known ? known->number : 0;
    if (!code)
        return known != NULL;
    uint32_t minor = python->layout.minor;
    struct source_frame source = {
        .kind = FRAME_PYTHON,
        .function = code->name,
        .module = code->module,
        .file = code->file,
        .line = python_line_at(minor, cursor_over(code->line_table, code->table_bytes),
                               code->first_line, frame->offset),
        .first_line = minor < 11 ? code->first_line : 0,
    };
    // From 3.13, a frame of this name checks what a class's __init__ returns.
    if (!text_equals(code->file, "__init__"))
        *token = token_table_add(python->runtime.tokens, 0, &source);
    map_put(&python->tokens, key)->number = *token;
    return true;
}
