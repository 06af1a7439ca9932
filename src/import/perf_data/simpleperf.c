// What simpleperf adds to perf.data: the symbols that were sampled, and facts (AOSP,
// system/extras/simpleperf/record_file_format.h).
#include "base/text.h"
#include "import/perf_data/reader.h"
#include "import/protobuf.h"

#if SONDE_HAS_PROTOBUF
#include <simpleperf.pb-c.h>
#endif

enum file_type {
    TYPE_KERNEL = 0,
    TYPE_KERNEL_MODULE = 1,
    TYPE_ELF = 2,
    TYPE_DEX = 3,
    TYPE_SYMBOL_MAP = 4,
};

static struct embedded_file *add_file(struct perf_reader *reader, const char *path, uint32_t type,
                                      uint64_t min_address)
{
    union map_value *slot = map_put(&reader->embedded, string_pool_intern(&reader->strings, path));
    if (!slot->pointer)
        slot->pointer = NEW(struct embedded_file);
    struct embedded_file *file = slot->pointer;
    file->symbols.count = 0;
    file->type = type;
    file->min_address = min_address;
    file->min_offset = UINT64_MAX;
    return file;
}

static void read_file(struct perf_reader *reader, struct cursor in)
{
    const char *path = cursor_string(&in);
    uint32_t type = cursor_u32(&in);
    struct embedded_file *file = add_file(reader, path, type, cursor_u64(&in));
    for (uint32_t count = cursor_u32(&in); count-- && !in.overrun;) {
        struct embedded_symbol symbol = {.start = cursor_u64(&in)};
        symbol.size = cursor_u32(&in);
        symbol.name = cursor_string(&in);
        vector_push(&file->symbols, symbol);
    }
    if ((type == TYPE_ELF || type == TYPE_KERNEL_MODULE) && cursor_left(&in) >= 8)
        file->min_offset = cursor_u64(&in);
}

static void read_file_2(struct perf_reader *reader, struct cursor in)
{
#if SONDE_HAS_PROTOBUF
    SCOPED(protobuf) Simpleperf__File *message = NULL;
    if (error_discard(protobuf_unpack(&simpleperf__file__descriptor, in, &message)))
        return;
    struct embedded_file *file =
        add_file(reader, message->path, message->type, message->min_address);
    for (size_t i = 0; i < message->n_symbols; i++) {
        const Simpleperf__Symbol *symbol = message->symbols[i];
        vector_push(&file->symbols,
                    (struct embedded_symbol){symbol->start, symbol->size,
                                             string_pool_keep(&reader->strings, symbol->name)});
    }
    const Simpleperf__Offset *offset = message->elf_file ?: message->kernel_module;
    if (offset)
        file->min_offset = offset->of_min_address;
#endif
}

void simpleperf_read_symbols(struct perf_reader *reader)
{
    for (struct cursor in = reader->file.features[FEATURE_SIMPLEPERF_FILES]; cursor_left(&in);)
        read_file(reader, cursor_slice(&in, cursor_u32(&in)));
    struct cursor in = reader->file.features[FEATURE_SIMPLEPERF_FILES_2];
    if (!SONDE_HAS_PROTOBUF && cursor_left(&in))
        import_note(reader->import, "This sonde was built without libprotobuf-c-dev, so it cannot "
                                    "read the symbols that simpleperf stored.");
    while (cursor_left(&in))
        read_file_2(reader, cursor_slice(&in, cursor_u32(&in)));
    MAP_EACH(entry, &reader->embedded)
        vector_sort(&((struct embedded_file *)entry->value.pointer)->symbols, compare_leading_u64);
}

static uint64_t address_in_file(const struct mapping *mapping, uint64_t address)
{
    const struct embedded_file *file = code_of(mapping)->embedded;
    uint64_t inside = address - mapping->start;
    if (code_of(mapping)->by_address || file->type == TYPE_KERNEL || file->type == TYPE_SYMBOL_MAP)
        return address;
    if (file->type == TYPE_DEX)
        return inside + mapping->file_offset;
    if (file->type == TYPE_KERNEL_MODULE)
        return file->min_offset == UINT64_MAX ? address
                                              : inside - file->min_offset + file->min_address;
    if (file->min_offset == UINT64_MAX)
        return inside + file->min_address;
    return inside + mapping->file_offset - file->min_offset + file->min_address;
}

const char *simpleperf_find_symbol(const struct mapping *mapping, uint64_t address)
{
    const struct embedded_file *file = code_of(mapping)->embedded;
    address = address_in_file(mapping, address);
    size_t rank = vector_rank(&file->symbols, address);
    const struct embedded_symbol *symbol = rank ? &file->symbols.items[rank - 1] : NULL;
    return symbol && address - symbol->start < symbol->size && *symbol->name ? symbol->name : NULL;
}

const char *simpleperf_fact(const struct perf_reader *reader, const char *key)
{
    for (struct cursor in = reader->file.features[FEATURE_SIMPLEPERF_FACTS]; cursor_left(&in);) {
        const char *found = cursor_string(&in);
        const char *value = cursor_string(&in);
        if (text_equals(found, key))
            return value;
    }
    return NULL;
}

void simpleperf_cleanup(struct perf_reader *reader)
{
    MAP_EACH(entry, &reader->embedded) {
        struct embedded_file *file = entry->value.pointer;
        vector_free(&file->symbols);
        free(file);
    }
    map_cleanup(&reader->embedded);
}
