#include "elf/linking.h"

#include "base/text.h"

const char *elf_interpreter(Elf *elf)
{
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(elf, i, &header); i++) {
        Elf_Data *data =
            header.p_type == PT_INTERP
                ? elf_getdata_rawchunk(elf, (int64_t)header.p_offset, header.p_filesz, ELF_T_BYTE)
                : NULL;
        if (data && memchr(data->d_buf, 0, data->d_size))
            return data->d_buf;
    }
    return NULL;
}

static bool find_dynamic_entry(Elf *elf, int64_t tag, GElf_Dyn *entry)
{
    Elf_Data *data = section_contents(elf, ".dynamic");
    for (int i = 0; data && gelf_getdyn(data, i, entry); i++) {
        if (entry->d_tag == tag)
            return true;
    }
    return false;
}

bool elf_is_static(Elf *elf)
{
    GElf_Dyn entry;
    return !elf_interpreter(elf) && !find_dynamic_entry(elf, DT_SONAME, &entry);
}

bool elf_has_text_relocations(Elf *elf)
{
    GElf_Dyn entry;
    return find_dynamic_entry(elf, DT_TEXTREL, &entry) ||
           (find_dynamic_entry(elf, DT_FLAGS, &entry) && (entry.d_un.d_val & DF_TEXTREL));
}

const char *elf_symbol(Elf *elf, size_t table, size_t number, GElf_Sym *symbol)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_getscn(elf, table);
    if (!gelf_getshdr(section, &header) ||
        !gelf_getsym(elf_getdata(section, NULL), (int)number, symbol))
        return NULL;
    return elf_strptr(elf, header.sh_link, symbol->st_name) ?: "";
}

size_t elf_dynamic_symbols(Elf *elf)
{
    return elf_ndxscn(section_find(elf, ".dynsym", NULL));
}

// Every mapped file is searched for runtimes, so a quick look at the names comes first.
bool elf_find_export(Elf *elf, const char *name, GElf_Sym *symbol)
{
    GElf_Shdr header;
    Elf_Scn *section = section_find(elf, ".dynsym", &header);
    Elf_Data *symbols = elf_getdata(section, NULL);
    Elf_Data *names = section ? elf_getdata(elf_getscn(elf, header.sh_link), NULL) : NULL;
    size_t size = strlen(name) + 1;
    if (!names || !names->d_buf || !memmem(names->d_buf, names->d_size, name, size))
        return false;
    for (int i = 1; gelf_getsym(symbols, i, symbol); i++) {
        if (symbol->st_shndx != SHN_UNDEF && symbol->st_name + size <= names->d_size &&
            memcmp((const char *)names->d_buf + symbol->st_name, name, size) == 0)
            return true;
    }
    return false;
}

uint64_t elf_find_address_slot(Elf *elf, const char *name)
{
    GElf_Shdr header;
    Elf_Data *relocations = elf_getdata(section_find(elf, ".rela.dyn", &header), NULL);
    GElf_Rela relocation;
    for (int i = 0; gelf_getrela(relocations, i, &relocation); i++) {
        GElf_Sym symbol;
        uint64_t type = GELF_R_TYPE(relocation.r_info);
        if ((type == R_X86_64_GLOB_DAT || type == R_AARCH64_GLOB_DAT) &&
            text_equals(elf_symbol(elf, header.sh_link, GELF_R_SYM(relocation.r_info), &symbol)
                            ?: "",
                        name))
            return relocation.r_offset;
    }
    return 0;
}

static bool has_dynamic_symbol(Elf *elf, const char *const *globs, bool is_defined)
{
    size_t table = elf_dynamic_symbols(elf);
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 1; (name = elf_symbol(elf, table, i, &symbol)); i++) {
        for (const char *const *glob = globs; (symbol.st_shndx != SHN_UNDEF) == is_defined && *glob;
             glob++) {
            if (text_matches(*glob, name))
                return true;
        }
    }
    return false;
}

bool elf_imports(Elf *elf, const char *const *globs)
{
    return has_dynamic_symbol(elf, globs, false);
}

bool elf_exports(Elf *elf, const char *const *globs)
{
    return has_dynamic_symbol(elf, globs, true);
}
