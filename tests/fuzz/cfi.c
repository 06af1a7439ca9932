// The input is a section of call frame information, and also the stack that is walked with it.
#include "fuzz.h"
#include "unwind/unwind_table.h"

static bool find_code(void *module, uint64_t address, struct code_range *range)
{
    *range = (struct code_range){0, UINT64_MAX, 0, module};
    return true;
}

static void walk_section(struct cfi_section section)
{
    static struct rule_cache cache;
    static uint32_t serial;
    struct unwind_module module = {.eh_frame = section, .serial = ++serial};
    struct walker walker = {&cache, &module, find_code};
    struct stack_memory memory = {section.data, 0x1000, section.size};
    struct cfi_entry entry;
    for (size_t offset = 0, unused, n = 0;
         n < 8 && cfi_next_entry(&section, &offset, &unused, &entry); n++) {
        struct frame_state frame = {.registers.known = ALL_REGISTERS, .interrupted = true};
        for (size_t i = 0; i < REGISTER_COUNT; i++)
            frame.registers.values[i] = memory.address + 8 * i;
        frame.registers.values[REGISTER_PC] = entry.start + (entry.end - entry.start) / 2;
        uint64_t addresses[16];
        struct walk_trace trace = {addresses, 0, COUNT_OF(addresses)};
        walker_walk(&walker, &memory, &frame, &trace);
        assert(trace.count >= 1 && trace.count <= COUNT_OF(addresses));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int is_debug_frame = 0; is_debug_frame <= 1; is_debug_frame++) {
        struct cfi_section section = {data, size, 0x100000, is_debug_frame};
        struct cfi_index_entry *index = cfi_build_index(&section);
        walk_section(section);
        free(index);
    }
    struct cfi_section indexed = {data, size};
    if (cfi_read_header(data, size, 0x100000, &indexed))
        walk_section(indexed);
    return 0;
}
