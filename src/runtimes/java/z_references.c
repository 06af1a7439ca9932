#include "runtimes/java/z_references.h"

enum {
    GRANULE_SHIFT = 21,
    MAX_TRIED_ENTRIES = 256,
    MAX_HEAP_STRUCTURE_BYTES = 32 << 10,
    // An entry has a bit that says it is in use, the new offset, and then the old index.
    NEW_OFFSET_BITS = 45,
    // With generations, four bits of a reference say in which phase of each it was last mended.
    PHASES_SHIFT = 12,
    YOUNG = 0,
    OLD = 1,
};

bool jvm_has_generational_z(const struct jvm *jvm)
{
    return jvm->at.uses_z && (jvm->version > 21 || jvm->at.z_has_generations);
}

// Thomas Wang's hash of 32 bits.
static uint32_t hash_index(uint32_t key)
{
    key = key * 32767 - 1;
    key = (key ^ key >> 12) * 5;
    key = (key ^ key >> 4) * 2057;
    return key ^ key >> 16;
}

// `pages` has a pointer for each granule of the heap. Gives the address itself if nothing has
// moved.
static uint64_t forward(const struct jvm *jvm, uint64_t pages, uint64_t address,
                        uint64_t offset_mask)
{
    const struct vm_layout *at = &jvm->at;
    bool is_x = at->x_globals && !jvm_has_generational_z(jvm);
    uint64_t offset = address & offset_mask;
    uint64_t table = jvm_word(jvm, pages + 8 * (offset >> GRANULE_SHIFT));
    if (!table)
        return address;
    uint64_t length = jvm_word(jvm, table + at->z_table_length);
    uint64_t index = (offset - jvm_word(jvm, table + at->z_table_page)) >>
                     jvm_word(jvm, table + at->z_table_shift) % 64;
    uint64_t entries = table + (is_x ? at->x_table_bytes : at->z_table_bytes);
    for (uint32_t tried = 0; tried < MAX_TRIED_ENTRIES; tried++) {
        uint64_t slot = (hash_index((uint32_t)index) + tried) & (length - 1);
        uint64_t entry = jvm_word(jvm, entries + 8 * slot);
        if (!(entry & 1))
            return address; // it has yet to be moved
        if (entry >> (1 + NEW_OFFSET_BITS) == index)
            return (address - offset) | (entry >> 1 & (BIT(NEW_OFFSET_BITS) - 1));
    }
    return 0;
}

// The JVM does not describe a generation, but each starts with its number, the addresses of the
// heap's allocator and table of pages, and then its own table.
static void find_generations(struct jvm *jvm)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t heap = jvm_word(jvm, at->java_heap) + at->z_heap;
    SCOPED(memory) uint8_t *room = memory_resize(NULL, MAX_HEAP_STRUCTURE_BYTES, 1);
    struct cursor in =
        jvm_copy(jvm, heap, room, min_u64(at->z_heap_bytes, MAX_HEAP_STRUCTURE_BYTES));
    for (; cursor_left(&in); cursor_u64(&in)) {
        uint64_t number = vm_field(in, 0, 1);
        if (number <= OLD && vm_field(in, 8, 8) == heap + at->z_allocator &&
            vm_field(in, 16, 8) == heap + at->z_page_table)
            jvm->objects.z_pages[number] = vm_field(in, 24 + at->z_granules, 8);
    }
}

static uint64_t forward_in(struct jvm *jvm, unsigned generation, uint64_t address)
{
    uint64_t globals = jvm_word(jvm, jvm->at.z_globals);
    uint64_t offset_mask = jvm_word(jvm, jvm_word(jvm, globals + jvm->at.z_offset_mask));
    if (!jvm->objects.z_pages[generation])
        find_generations(jvm);
    uint64_t pages = jvm->objects.z_pages[generation];
    return pages ? forward(jvm, pages, address, offset_mask) : 0;
}

bool z_address_leads_to(struct jvm *jvm, uint64_t address, uint64_t object)
{
    return forward_in(jvm, YOUNG, address) == object || forward_in(jvm, OLD, address) == object;
}

// Bit YOUNG and bit OLD of the result are those generations' phases.
static unsigned phases_of(uint64_t bits)
{
    return (unsigned)__builtin_ctzll(bits >> PHASES_SHIFT | 8);
}

static uint64_t follow_with_generations(struct jvm *jvm, uint64_t reference)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t globals = jvm_word(jvm, at->z_globals);
    uint64_t stale_mask = jvm_word(jvm, jvm_word(jvm, globals + at->z_stale_mask));
    // On x86-64 the address starts just above the one of the four bits that is set.
    bool is_x86 = NATIVE_ELF_MACHINE == EM_X86_64;
    uint64_t address = reference >> (is_x86 ? PHASES_SHIFT + 1 + phases_of(reference) : 16);
    if (!is_x86 || !address || !(reference & stale_mask))
        return reference & stale_mask ? 0 : address;

    unsigned missed = phases_of(reference) ^ phases_of(~stale_mask);
    uint64_t young = missed & BIT(YOUNG) ? forward_in(jvm, YOUNG, address) : address;
    uint64_t old = missed & BIT(OLD) ? forward_in(jvm, OLD, address) : address;
    return young == address ? old : old == address ? young : 0;
}

uint64_t z_reference_follow(struct jvm *jvm, uint64_t reference)
{
    const struct vm_layout *at = &jvm->at;
    if (jvm_has_generational_z(jvm))
        return follow_with_generations(jvm, reference);
    // Here the heap is mapped once for each colour, so a reference is an address.
    bool is_x = at->x_globals;
    uint64_t globals = jvm_word(jvm, is_x ? at->x_globals : at->z_globals);
    uint64_t stale_mask = jvm_word(jvm, globals + (is_x ? at->x_stale_mask : at->z_stale_mask));
    if (!(reference & jvm_word(jvm, stale_mask)))
        return reference;
    if (!at->z_forwarding)
        return 0;
    uint64_t heap = jvm_word(jvm, at->java_heap) + (is_x ? at->x_heap : at->z_heap);
    uint64_t offset_mask = jvm_word(jvm, globals + (is_x ? at->x_offset_mask : at->z_offset_mask));
    return forward(jvm, jvm_word(jvm, heap + at->z_forwarding + at->z_granules), reference,
                   jvm_word(jvm, offset_mask));
}
