#include "runtimes/go/variables.h"

#include <inttypes.h>

#include "elf/linking.h"

#define MAX_SEARCHED_BYTES MIB(4)

static bool could_be_slice(struct go_slice slice)
{
    return slice.items && slice.items % sizeof(uint64_t) == 0 && slice.count &&
           slice.count <= slice.capacity && slice.capacity <= UINT32_MAX;
}

uint64_t go_find_slice(struct runtime *runtime,
                       bool (*is_wanted)(struct runtime *runtime, struct go_slice slice))
{
    const struct go_program *program = &((const struct go_file *)runtime->file)->program;
    for (size_t kind = 0; kind < COUNT_OF(program->variables); kind++) {
        struct go_span span = program->variables[kind];
        uint64_t start = span.start + runtime->bias;
        size_t size = min_u64(excess_u64(span.end, span.start), MAX_SEARCHED_BYTES);
        SCOPED(memory) uint64_t *words = memory_resize(NULL, size + 1, 1);
        size_t count = runtime->memory.read(&runtime->memory, start, words, size) / sizeof *words;
        for (size_t i = 0; i + 2 < count; i++) {
            struct go_slice slice = {words[i], words[i + 1], words[i + 2]};
            if (could_be_slice(slice) && is_wanted(runtime, slice))
                return start + i * sizeof *words;
        }
    }
    return 0;
}

uint64_t go_read_slice(struct runtime *runtime, uint64_t address, size_t limit, u64_vector *words)
{
    struct go_slice slice;
    if (!address || !target_read(&runtime->memory, address, &slice, sizeof slice) ||
        !could_be_slice(slice))
        return 0;
    size_t count = min_u64(slice.count, limit);
    vector_reserve(words, count);
    if (!target_read(&runtime->memory, slice.items, words->items + words->count,
                     count * sizeof *words->items))
        return 0;
    words->count += count;
    return slice.count;
}

static bool append_symbol(const struct binary *binary, uint64_t address, struct buffer *out)
{
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    size_t table = elf_ndxscn(section_find(elf, ".symtab", NULL));
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 1; (name = elf_symbol(elf, table, i, &symbol)); i++) {
        uint64_t offset = address - symbol.st_value;
        if (*name && GELF_ST_TYPE(symbol.st_info) == STT_OBJECT && offset < symbol.st_size) {
            buffer_format(out, offset ? "%s+%" PRIu64 : "%s", name, offset);
            return true;
        }
    }
    return false;
}

void go_append_variable(struct runtime *runtime, uint64_t address, struct buffer *out)
{
    const struct go_program *program = &((const struct go_file *)runtime->file)->program;
    uint64_t linked = address - runtime->bias;
    bool is_in_program = linked > program->text.end && linked < program->variables[1].end;
    if (!is_in_program || !append_symbol(runtime->binary, linked, out))
        buffer_format(out, "0x%" PRIx64, address);
}
