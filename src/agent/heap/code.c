#include "agent/heap/code.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>

#include "agent/readable.h"

enum {
    MAX_ANNOUNCED = 4096,
    FIRST_FRAME_BYTES = 96,
};

struct code_span code_of_loader;
struct code_span code_of_first_frame;
_Atomic uint32_t code_unload_count;

// Takes no lock, unlike dl_iterate_phdr(). It came with glibc 2.35.
static int (*find_object)(void *address, struct dl_find_object *found);
// Identities, with the visit in their top bits; those from the start have none.
static _Atomic uint64_t announced[MAX_ANNOUNCED];
static _Atomic size_t announced_count;

static void describe(struct loaded_code *code, const uint8_t *header)
{
    struct cfi_section *section = &code->unwind.eh_frame;
    uint64_t address = (uintptr_t)header;
    if (header && address < code->end &&
        cfi_read_header(header, code->end - address, address, section) &&
        section->address >= code->start && section->address < code->end) {
        section->data = header + (section->address - address);
        section->size = code->end - section->address;
    } else {
        section->index_count = 0;
    }
    code->unwind.serial = (uint32_t)(code->start >> 12) * 2 + (code_unload_count << 20) + 1;
}

static const uint8_t *span_segments(const struct dl_phdr_info *library, struct loaded_code *code)
{
    const uint8_t *headers = (const uint8_t *)library->dlpi_phdr;
    const uint8_t *unwind_header = NULL;
    *code = (struct loaded_code){.start = UINT64_MAX, .identity = library->dlpi_name};
    for (size_t i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uint64_t start = library->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_GNU_EH_FRAME)
            unwind_header = headers + (start - (uintptr_t)headers);
        if (segment->p_type == PT_LOAD) {
            code->start = min_u64(code->start, start);
            code->end = max_u64(code->end, start + segment->p_memsz);
        }
    }
    return unwind_header;
}

struct search {
    uint64_t address;
    struct loaded_code *code;
};

static int search_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    const struct search *search = argument;
    const uint8_t *unwind_header = span_segments(library, search->code);
    if (search->address < search->code->start || search->address >= search->code->end)
        return 0;
    describe(search->code, unwind_header);
    return 1;
}

bool code_find(uint64_t address, struct loaded_code *code)
{
    if (!find_object)
        return dl_iterate_phdr(search_library, &(struct search){address, code});
    struct dl_find_object found;
    if (find_object((void *)address, &found) < 0)
        return false;
    *code = (struct loaded_code){(uintptr_t)found.dlfo_map_start, (uintptr_t)found.dlfo_map_end,
                                 found.dlfo_link_map->l_name};
    // Of a program with gaps between its segments, only the one that was asked about is given.
    if ((uintptr_t)found.dlfo_eh_frame >= code->end ||
        (uintptr_t)found.dlfo_eh_frame < code->start) {
        struct loaded_code whole = {0, UINT64_MAX / 2};
        describe(&whole, found.dlfo_eh_frame);
        code->unwind = whole.unwind;
        code->unwind.serial = (uint32_t)(code->start >> 12) * 2 + 1;
    } else {
        describe(code, found.dlfo_eh_frame);
    }
    return true;
}

struct code_span code_span_of(const void *address)
{
    struct loaded_code code;
    return code_find((uintptr_t)address, &code)
               ? (struct code_span){code.start, code.end - code.start}
               : (struct code_span){0};
}

// glibc adds the library's base to the addresses in its dynamic section, and musl does not.
static const void *find_table(const struct dl_phdr_info *library, ElfW(Sxword) tag)
{
    for (size_t i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const ElfW(Dyn) *entry = memory_at(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        while (entry->d_tag != DT_NULL && entry->d_tag != tag)
            entry++;
        uint64_t address = entry->d_un.d_ptr;
        if (entry->d_tag == tag)
            return memory_at(address + (address < library->dlpi_addr ? library->dlpi_addr : 0));
    }
    return NULL;
}

struct gnu_hash_table {
    uint32_t bucket_count;
    uint32_t first_symbol;
    uint32_t filter_words;
    uint32_t filter_shift;
    ElfW(Addr) filter[]; // the buckets follow, and then a word for each symbol
};

struct export_search {
    uint64_t address;
    const char *name;
    void *found;
};

static int search_exports(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct export_search *search = argument;
    struct loaded_code code;
    span_segments(library, &code);
    if (search->address < code.start || search->address >= code.end)
        return 0;
    const struct gnu_hash_table *table = find_table(library, DT_GNU_HASH);
    const ElfW(Sym) *symbols = find_table(library, DT_SYMTAB);
    const char *names = find_table(library, DT_STRTAB);
    if (!table || !symbols || !names || !table->bucket_count)
        return 1;
    uint32_t hash = 5381;
    for (const char *letter = search->name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    const uint32_t *buckets = (const uint32_t *)(table->filter + table->filter_words);
    // The low bit of a symbol's word ends its bucket.
    for (uint32_t i = buckets[hash % table->bucket_count]; i;
         i = buckets[table->bucket_count + i - table->first_symbol] & 1 ? 0 : i + 1) {
        if (symbols[i].st_shndx != SHN_UNDEF && !strcmp(names + symbols[i].st_name, search->name))
            search->found = (void *)memory_at(library->dlpi_addr + symbols[i].st_value);
    }
    return 1;
}

void *code_find_export(uint64_t address, const char *name)
{
    struct export_search search = {address, name};
    dl_iterate_phdr(search_exports, &search);
    return search.found;
}

static uint64_t mark_of(const void *identity, uint32_t visit)
{
    return (uintptr_t)identity ^ (uint64_t)visit << 48;
}

bool code_is_announced(const struct loaded_code *code, uint32_t visit)
{
    for (size_t i = 0, count = announced_count; i < count; i++) {
        uint64_t mark = atomic_load_explicit(&announced[i], memory_order_acquire);
        if (mark == mark_of(code->identity, 0) || mark == mark_of(code->identity, visit))
            return true;
    }
    return false;
}

// With more libraries than there is room for, the rest are announced again and again.
void code_mark_announced(const struct loaded_code *code, uint32_t visit)
{
    for (size_t i = 0; i < MAX_ANNOUNCED; i++) {
        uint64_t mark = announced[i];
        bool is_stale = mark >> 48 && mark >> 48 != (uint16_t)visit;
        if ((mark && !is_stale) ||
            !atomic_compare_exchange_strong(&announced[i], &mark, mark_of(code->identity, visit)))
            continue;
        for (size_t count = announced_count;
             count <= i && !atomic_compare_exchange_weak(&announced_count, &count, i + 1);)
            continue;
        return;
    }
}

void code_note_loader_free(const void *block, uint32_t visit)
{
    for (size_t i = 0, count = announced_count; block && i < count; i++) {
        if (announced[i] == mark_of(block, visit) || announced[i] == mark_of(block, 0)) {
            announced[i] = 0;
            code_unload_count++;
        }
    }
}

static int mark_initial(struct dl_phdr_info *library, size_t size, void *unused)
{
    code_mark_announced(&(struct loaded_code){.identity = library->dlpi_name}, 0);
    struct loaded_code code;
    span_segments(library, &code);
    if (library->dlpi_addr == getauxval(AT_BASE) && library->dlpi_addr) {
        code_of_loader = (struct code_span){code.start, code.end - code.start};
        const ElfW(Ehdr) *header = memory_at(code.start);
        code_of_first_frame =
            (struct code_span){library->dlpi_addr + header->e_entry, FIRST_FRAME_BYTES};
    }
    return 0;
}

void code_init(void)
{
    dl_iterate_phdr(mark_initial, NULL);
    find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
}
