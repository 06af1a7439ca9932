#include "unwind/cfi.h"

#include <dwarf.h>

uint64_t cfi_read_pointer(struct cursor *in, uint8_t encoding, const struct cfi_section *section)
{
    uint64_t base = 0;
    if ((encoding & 0x70) == DW_EH_PE_pcrel)
        base = section->address + ((uintptr_t)in->at - (uintptr_t)section->data);
    else if (encoding & 0x70)
        cursor_fail(in);
    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return base + cursor_u64(in);
    case DW_EH_PE_uleb128:
        return base + cursor_varint(in);
    case DW_EH_PE_sleb128:
        return base + (uint64_t)cursor_signed_varint(in);
    case DW_EH_PE_udata2:
        return base + cursor_u16(in);
    case DW_EH_PE_sdata2:
        return base + (uint64_t)(int16_t)cursor_u16(in);
    case DW_EH_PE_udata4:
        return base + cursor_u32(in);
    case DW_EH_PE_sdata4:
        return base + (uint64_t)(int32_t)cursor_u32(in);
    default:
        cursor_fail(in);
        return 0;
    }
}

bool cfi_read_header(const uint8_t *data, size_t size, uint64_t address,
                     struct cfi_section *section)
{
    const struct cfi_section header = {.data = data, .size = size, .address = address};
    struct cursor in = cursor_over(data, size);
    uint8_t version = cursor_u8(&in);
    uint8_t address_encoding = cursor_u8(&in);
    uint8_t count_encoding = cursor_u8(&in);
    uint8_t table_encoding = cursor_u8(&in);
    section->address = cfi_read_pointer(&in, address_encoding, &header);
    if (version != 1 || in.overrun)
        return false;

    uint64_t count = cfi_read_pointer(&in, count_encoding, &header);
    if (!in.overrun && table_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4) &&
        count <= cursor_left(&in) / sizeof *section->index && (uintptr_t)in.at % 4 == 0) {
        section->index = (const void *)in.at;
        section->index_count = count;
        section->start_base = address;
        section->entry_base = address - section->address;
    }
    return true;
}

// A CIE, which holds what entries have in common, or an entry.
struct record {
    struct cursor body;
    bool is_common;
    uint64_t common_offset;
    size_t next_offset;
};

static bool read_record(const struct cfi_section *section, uint64_t offset, struct record *record)
{
    struct cursor in = cursor_over(section->data, section->size);
    cursor_bytes(&in, offset);
    uint64_t length = cursor_u32(&in);
    bool wide = length == UINT32_MAX;
    if (wide)
        length = cursor_u64(&in);
    size_t body_offset = section->size - cursor_left(&in);
    record->body = cursor_slice(&in, length);
    record->next_offset = section->size - cursor_left(&in);
    if (section->is_debug_frame) {
        record->common_offset = cursor_fixed(&record->body, wide ? 8 : 4);
        record->is_common = record->common_offset == (wide ? UINT64_MAX : UINT32_MAX);
    } else {
        uint32_t distance = cursor_u32(&record->body);
        record->common_offset = body_offset - distance;
        record->is_common = distance == 0;
    }
    return !record->body.overrun;
}

static bool read_augmentation(struct cursor in, const char *letters,
                              const struct cfi_section *section, struct cfi_entry *entry)
{
    for (; *letters && !in.overrun; letters++) {
        if (*letters == 'R')
            entry->pointer_encoding = cursor_u8(&in);
        else if (*letters == 'P')
            cfi_read_pointer(&in, cursor_u8(&in) & 0x0f, section);
        else if (*letters == 'L')
            cursor_u8(&in);
        else if (*letters == 'S')
            entry->is_signal_frame = true;
        else
            break; // the data has a length, so the rest can be skipped
    }
    return !in.overrun;
}

static bool read_common(const struct cfi_section *section, uint64_t offset, struct cfi_entry *entry,
                        bool *augmented)
{
    struct record record;
    if (!read_record(section, offset, &record) || !record.is_common)
        return false;
    struct cursor *in = &record.body;
    uint8_t version = cursor_u8(in);
    const char *augmentation = cursor_string(in);
    *augmented = augmentation[0] == 'z';
    if ((version != 1 && version != 3 && version != 4) || (*augmentation && !*augmented))
        return false;
    // Version 4 states the sizes of an address and of a segment selector.
    if (version == 4 && cursor_u16(in) != sizeof(uint64_t))
        return false;
    *entry = (struct cfi_entry){.pointer_encoding = DW_EH_PE_absptr};
    entry->code_factor = cursor_varint(in);
    entry->data_factor = cursor_signed_varint(in);
    entry->return_register = version == 1 ? cursor_u8(in) : cursor_varint(in);
    if (*augmented &&
        !read_augmentation(cursor_slice(in, cursor_varint(in)), augmentation + 1, section, entry))
        return false;
    entry->initial_program = *in;
    return !in->overrun;
}

static bool read_entry(const struct cfi_section *section, struct record *record,
                       struct cfi_entry *entry)
{
    bool augmented;
    if (record->is_common || !read_common(section, record->common_offset, entry, &augmented))
        return false;
    struct cursor *in = &record->body;
    entry->start = cfi_read_pointer(in, entry->pointer_encoding, section);
    entry->end = entry->start + cfi_read_pointer(in, entry->pointer_encoding & 0x0f, section);
    if (augmented)
        cursor_bytes(in, cursor_varint(in));
    entry->program = *in;
    return !in->overrun && entry->start < entry->end;
}

bool cfi_next_entry(const struct cfi_section *section, size_t *offset, size_t *entry_offset,
                    struct cfi_entry *entry)
{
    for (struct record record; read_record(section, *offset, &record);) {
        *entry_offset = *offset;
        *offset = record.next_offset;
        if (read_entry(section, &record, entry))
            return true;
    }
    return false;
}

bool cfi_find_entry(const struct cfi_section *section, uint64_t address, struct cfi_entry *entry)
{
    int64_t wanted = (int64_t)(address - section->start_base);
    size_t low = 0;
    size_t high = section->index_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (section->index[middle].start <= wanted)
            low = middle + 1;
        else
            high = middle;
    }
    struct record record;
    return low &&
           read_record(section, section->entry_base + (uint64_t)section->index[low - 1].entry,
                       &record) &&
           read_entry(section, &record, entry) && address >= entry->start && address < entry->end;
}
