#include "unwind/unwind_table.h"

#define MAX_SECTION_BYTES MIB(1024)

static int compare_index_entries(const void *left, const void *right)
{
    return COMPARE(((const struct cfi_index_entry *)left)->start,
                   ((const struct cfi_index_entry *)right)->start);
}

struct cfi_index_entry *cfi_build_index(struct cfi_section *section)
{
    VECTOR(struct cfi_index_entry) index = {0};
    struct cfi_entry entry;
    for (size_t offset = 0, entry_offset;
         cfi_next_entry(section, &offset, &entry_offset, &entry);) {
        // Linkers leave the entries of discarded functions at address 0.
        if (!entry.start)
            continue;
        if (!index.count)
            section->start_base = entry.start;
        int64_t start = (int64_t)(entry.start - section->start_base);
        if (start >= INT32_MIN && start <= INT32_MAX)
            vector_push(&index, (struct cfi_index_entry){(int32_t)start, (int32_t)entry_offset});
    }
    vector_sort(&index, compare_index_entries);
    section->index = index.items;
    section->index_count = index.count;
    section->entry_base = 0;
    return index.items;
}

// Reads up to `*size` bytes, no further than the segment goes.
static const uint8_t *read_block(struct unwind_table *table, uint64_t address, size_t *size)
{
    const struct segment *segment = binary_segment_at(table->binary, address);
    size_t available = segment ? segment->address + segment->file_bytes - address : 0;
    *size = min_u64(min_u64(*size, available), MAX_SECTION_BYTES);
    void *block = memory_resize(NULL, *size, 1);
    vector_push(&table->blocks, block);
    *size = binary_read(table->binary, address, block, *size);
    return block;
}

static void load_eh_frame(struct unwind_table *table, Elf *elf)
{
    struct cfi_section *section = &table->module.eh_frame;
    const struct segment *header = &table->binary->eh_frame_header;
    size_t header_size = header->file_bytes;
    const uint8_t *header_data = read_block(table, header->address, &header_size);
    bool has_header = cfi_read_header(header_data, header_size, header->address, section);

    GElf_Shdr listed;
    if (section_find(elf, ".eh_frame", &listed) &&
        (!has_header || listed.sh_addr == section->address)) {
        section->address = listed.sh_addr;
        section->size = listed.sh_size;
    } else if (has_header) {
        section->size = SIZE_MAX;
    } else {
        return;
    }
    section->data = read_block(table, section->address, &section->size);
    if (!section->index_count)
        vector_push(&table->blocks, cfi_build_index(section));
}

static void load_debug_frame(struct unwind_table *table, Elf *elf)
{
    const Elf_Data *contents = section_contents(elf, ".debug_frame");
    if (!contents || contents->d_size > MAX_SECTION_BYTES)
        return;
    void *block = memory_copy(contents->d_buf, contents->d_size);
    vector_push(&table->blocks, block);
    struct cfi_section *section = &table->module.debug_frame;
    *section =
        (struct cfi_section){.data = block, .size = contents->d_size, .is_debug_frame = true};
    vector_push(&table->blocks, cfi_build_index(section));
}

struct unwind_table *unwind_table_load(struct binary *binary, uint32_t serial)
{
    struct unwind_table *table = NEW(struct unwind_table);
    table->binary = binary_share(binary);
    // With no serial it is not for a walk, and where functions are can be read for any CPU.
    if ((binary->machine == NATIVE_ELF_MACHINE || !serial) && binary->is_64_bit) {
        SCOPED(elf) Elf *elf = binary_begin_elf(binary);
        load_eh_frame(table, elf);
        load_debug_frame(table, elf);
        table->is_go = section_find(elf, ".go.buildinfo", NULL) != NULL;
    }
    if (!binary_is_unchanged(binary))
        table->module = (struct unwind_module){0};
    table->module.serial = serial;
    return table;
}

void unwind_table_destroy(struct unwind_table *table)
{
    VECTOR_EACH(block, &table->blocks)
        free(*block);
    vector_free(&table->blocks);
    binary_destroy(table->binary);
    free(table);
}
