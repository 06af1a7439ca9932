#include "runtimes/java/layout.h"

#include <stdio.h>

#include "base/map.h"
#include "base/text.h"
#include "elf/linking.h"
#include "runtimes/memory_cache.h"

enum {
    MAX_ENTRIES = 4096,
    MAX_ENTRY_BYTES = 128,
    MAX_OFFSET = 1 << 16,
    LAST_BYTE_BELOW = 192,
};

static const struct fact {
    size_t place; // in struct vm_layout
    const char *names;
    bool is_needed;
} facts[] = {
#define NEEDED(member, names) {offsetof(struct vm_layout, member), names, true},
#define OPTIONAL(member, names) {offsetof(struct vm_layout, member), names, false},
    VM_FACTS(NEEDED, OPTIONAL)
#undef NEEDED
#undef OPTIONAL
};

struct search {
    const struct target_memory *memory;
    struct vm_layout *layout;
    struct string_pool names; // those of the facts come first
    u32_vector fact_of_name;  // by its id: the index of the fact, plus 1
    bool is_found[COUNT_OF(facts)];
};

static struct search search_start(const struct target_memory *memory, struct vm_layout *layout)
{
    struct search search = {memory, layout};
    for (uint32_t i = 0; i < COUNT_OF(facts); i++) {
        SCOPED(memory) char *names = string_copy(facts[i].names);
        for (char *rest = names; rest;) {
            uint32_t id = string_pool_intern(&search.names, strsep(&rest, "|"));
            vector_extend(&search.fact_of_name, (size_t)id + 1);
            search.fact_of_name.items[id] = i + 1;
        }
    }
    return search;
}

static void search_cleanup(struct search *search)
{
    string_pool_cleanup(&search->names);
    vector_free(&search->fact_of_name);
}

// Where the value of the fact with these two parts to its name goes; NULL if none has that name.
static uint64_t *claim_fact(struct search *search, const char *prefix, const char *name)
{
    char whole[3 * sizeof(struct vm_name)];
    snprintf(whole, sizeof whole, "%s%s", prefix, name);
    uint32_t id = string_pool_intern(&search->names, whole);
    if (!id || id >= search->fact_of_name.count)
        return NULL;
    size_t index = search->fact_of_name.items[id] - 1;
    search->is_found[index] = true;
    return (uint64_t *)((char *)search->layout + facts[index].place);
}

struct vm_name vm_name_at(const struct target_memory *memory, uint64_t address)
{
    struct vm_name name = {0};
    memory->read(memory, address, name.text, sizeof name.text - 1);
    return name;
}

// Empty past the end of what can be read.
static struct cursor read_entry(const struct target_memory *memory, uint64_t table, uint64_t stride,
                                size_t index, uint8_t bytes[MAX_ENTRY_BYTES])
{
    bool is_read = index < MAX_ENTRIES && stride && stride <= MAX_ENTRY_BYTES &&
                   target_read(memory, table + index * stride, bytes, stride);
    return cursor_over(bytes, is_read ? stride : 0);
}

static void read_fields(struct search *search, const struct vm_exports *tables)
{
    uint8_t bytes[MAX_ENTRY_BYTES];
    char prefix[sizeof(struct vm_name) + 2] = "";
    for (uint64_t i = 0, last_type = 0;; i++) {
        struct cursor entry =
            read_entry(search->memory, tables->fields, tables->field_stride, i, bytes);
        uint64_t type = vm_field(entry, tables->field_type, 8);
        if (!type)
            return;
        if (type != last_type)
            snprintf(prefix, sizeof prefix, "%s::", vm_name_at(search->memory, type).text);
        last_type = type;
        struct vm_name name = vm_name_at(search->memory, vm_field(entry, tables->field_name, 8));
        uint64_t *value = claim_fact(search, prefix, name.text);
        if (value && vm_field(entry, tables->field_is_static, 4))
            *value = vm_field(entry, tables->field_address, 8);
        else if (value)
            *value = vm_field(entry, tables->field_offset, 8) % MAX_OFFSET;
    }
}

static void read_types(struct search *search, const struct vm_exports *tables)
{
    uint8_t bytes[MAX_ENTRY_BYTES];
    for (size_t i = 0;; i++) {
        struct cursor entry =
            read_entry(search->memory, tables->types, tables->type_stride, i, bytes);
        uint64_t name = vm_field(entry, tables->type_name, 8);
        if (!name)
            return;
        uint64_t *value = claim_fact(search, "", vm_name_at(search->memory, name).text);
        if (value)
            *value = vm_field(entry, tables->type_size, 8) % MAX_OFFSET;
    }
}

bool vm_exports_find(Elf *elf, struct vm_exports *addresses)
{
    GElf_Sym symbol;
#define FIND(member, name)                    \
    if (!elf_find_export(elf, name, &symbol)) \
        return false;                         \
    addresses->member = symbol.st_value;
    VM_EXPORTS(FIND)
#undef FIND
    return true;
}

enum layout_result vm_layout_read(const struct runtime *runtime, struct vm_layout *layout)
{
    const struct vm_exports *addresses = runtime->file;
    struct vm_exports tables;
#define READ(member, name) \
    tables.member = target_word(&runtime->memory, addresses->member + runtime->bias);
    VM_EXPORTS(READ)
#undef READ
    // The library's constructors fill in the tables first, and then these.
    if (!tables.field_stride || !tables.type_stride)
        return LAYOUT_NOT_YET;
    SCOPED(memory_cache) struct memory_cache cache = {0};
    SCOPED(search)
    struct search search = search_start(memory_cache_clear(&cache, &runtime->memory), layout);
    read_fields(&search, &tables);
    read_types(&search, &tables);
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        if (facts[i].is_needed && !search.is_found[i])
            return LAYOUT_INCOMPLETE;
    }
    return LAYOUT_COMPLETE;
}

void vm_layout_read_flags(const struct target_memory *source, struct vm_layout *layout)
{
    SCOPED(memory_cache) struct memory_cache cache = {0};
    const struct target_memory *memory = memory_cache_clear(&cache, source);
    SCOPED(search) struct search search = search_start(memory, layout);
    uint64_t table = target_word(memory, layout->flags);
    uint64_t count = min_u64(target_word(memory, layout->flag_count), MAX_ENTRIES);
    uint8_t bytes[MAX_ENTRY_BYTES];
    for (size_t i = 0; i < count; i++) {
        struct cursor entry = read_entry(memory, table, layout->flag_bytes, i, bytes);
        struct vm_name name = vm_name_at(memory, vm_field(entry, layout->flag_name, 8));
        uint64_t *value = claim_fact(&search, "-XX:", name.text);
        if (value)
            *value = target_number(memory, vm_field(entry, layout->flag_address, 8), 1);
    }
}

uint32_t vm_compressed(struct cursor *in, unsigned version)
{
    uint32_t sum = 0;
    for (unsigned shift = 0; shift < 30; shift += 6) {
        uint32_t byte = cursor_u8(in);
        sum += (byte - (version >= 20)) << shift;
        if (byte < LAST_BYTE_BELOW)
            break;
    }
    return sum;
}
