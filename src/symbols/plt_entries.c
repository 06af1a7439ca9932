// Names the entries of the procedure linkage table. Linkers lay it out in different ways, but each
// entry jumps through a slot of the global offset table, and a relocation names that slot.
// A binary may be for another CPU than ours.
#include "base/cursor.h"
#include "elf/binary.h"
#include "symbols/symbol_table.h"

static uint64_t slot_on_x86_64(const uint8_t *entry, size_t size, uint64_t address)
{
    const uint8_t *jump = memmem(entry, size - 4, "\xff\x25", 2); // jmp *slot(%rip)
    if (!jump)
        return 0;
    struct cursor operand = cursor_over(jump + 2, 4);
    return address + (size_t)(jump - entry) + 6 + (uint64_t)(int32_t)cursor_u32(&operand);
}

// adrp x16, PAGE; ldr x17, [x16, OFFSET]
static uint64_t slot_on_aarch64(const uint8_t *entry, size_t size, uint64_t address)
{
    struct cursor in = cursor_over(entry, size);
    uint32_t page = cursor_u32(&in);
    uint64_t load = cursor_u32(&in);
    if ((page & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
        return 0;
    int64_t pages = (int32_t)((page & 0xffffe0) << 8) / (1 << 11);
    return (address & ~UINT64_C(0xfff)) + (uint64_t)(pages | (page >> 29 & 3)) * 4096 +
           (load >> 10 & 0xfff) * 8;
}

static const char *relocation_name(const struct symbol_table *table, Elf *elf,
                                   const GElf_Shdr *relocations, const GElf_Rela *relocation)
{
    if (GELF_R_TYPE(relocation->r_info) == R_X86_64_IRELATIVE ||
        GELF_R_TYPE(relocation->r_info) == R_AARCH64_IRELATIVE) {
        const struct symbol *resolver = symbol_table_find(table, (uint64_t)relocation->r_addend);
        return resolver ? resolver->name : NULL;
    }
    Elf_Scn *symbols = elf_getscn(elf, relocations->sh_link);
    GElf_Shdr header;
    GElf_Sym symbol;
    if (!gelf_getshdr(symbols, &header) ||
        !gelf_getsym(elf_getdata(symbols, NULL), (int)GELF_R_SYM(relocation->r_info), &symbol))
        return NULL;
    return elf_strptr(elf, header.sh_link, symbol.st_name);
}

// Maps each slot's address to the name of the function that goes in it.
static void read_slots(const struct symbol_table *table, Elf *elf, const char *name,
                       struct map *slots)
{
    GElf_Shdr header;
    Elf_Scn *section = section_find(elf, name, &header);
    Elf_Data *data = section && header.sh_type == SHT_RELA ? elf_getdata(section, NULL) : NULL;
    GElf_Rela relocation;
    for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
        uint64_t type = GELF_R_TYPE(relocation.r_info);
        if (relocation.r_offset != UINT64_MAX &&
            (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT ||
             type == R_X86_64_IRELATIVE || type == R_AARCH64_JUMP_SLOT ||
             type == R_AARCH64_IRELATIVE))
            map_put(slots, relocation.r_offset)->pointer =
                (void *)relocation_name(table, elf, &header, &relocation);
    }
}

static void add_entries(struct symbol_table *table, Elf *elf, const char *name,
                        const struct map *slots, bool is_arm)
{
    GElf_Shdr header;
    Elf_Scn *section = section_find(elf, name, &header);
    const Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    if (!data || !data->d_buf)
        return;
    size_t entry_size = header.sh_entsize == 8 ? 8 : 16;
    // On Arm, branch protection makes entries longer, so each instruction may start one.
    for (size_t offset = 0; offset + entry_size <= data->d_size;
         offset += is_arm ? 4 : entry_size) {
        const uint8_t *entry = (const uint8_t *)data->d_buf + offset;
        uint64_t start = header.sh_addr + offset;
        uint64_t slot = (is_arm ? slot_on_aarch64 : slot_on_x86_64)(entry, entry_size, start);
        const char *target = slot ? map_pointer(slots, slot) : NULL;
        if (!target || !*target)
            continue;
        SCOPED(memory) char *text = string_format("%.*s@plt", (int)strcspn(target, "@"), target);
        vector_push(&table->symbols,
                    (struct symbol){.start = start,
                                    .end = start + entry_size,
                                    .name = string_pool_keep(&table->made_names, text),
                                    .sized = true});
    }
}

void symbol_table_add_plt(struct symbol_table *table, Elf *elf)
{
    static const char *const sections[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    GElf_Ehdr header;
    if (!gelf_getehdr(elf, &header) ||
        (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
        return;
    SCOPED(map) struct map slots = {0};
    read_slots(table, elf, ".rela.plt", &slots);
    if (section_find(elf, ".plt.got", NULL) || section_find(elf, ".iplt", NULL))
        read_slots(table, elf, ".rela.dyn", &slots);
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        add_entries(table, elf, sections[i], &slots, header.e_machine == EM_AARCH64);
}
