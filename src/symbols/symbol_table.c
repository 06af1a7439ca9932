#include "symbols/symbol_table.h"

#include <ctype.h>
#include <xxhash.h>

#include "base/text.h"

// How far back to look for a symbol that encloses smaller ones.
enum {
    MAX_NESTING = 8
};

static uint8_t rank_of(const GElf_Sym *symbol, const char *name)
{
    // `malloc` is a better name than `__libc_malloc`, and `read` than `__GI___read`.
    int underscores = text_starts_with(name, "_Z") ? 0 : (int)min_u64(strspn(name, "_"), 3);
    bool exported = GELF_ST_BIND(symbol->st_info) != STB_LOCAL;
    bool old_version = strchr(name, '@') && !strstr(name, "@@");
    return (uint8_t)((symbol->st_size ? 32 : 0) + (exported && !old_version ? 16 : 0) +
                     (3 - underscores) * 2 + (GELF_ST_BIND(symbol->st_info) == STB_GLOBAL));
}

// The end of the executable section that holds the symbol, or 0.
static uint64_t code_section_end(Elf *elf, const GElf_Sym *symbol)
{
    GElf_Shdr header;
    if (symbol->st_shndx >= SHN_LORESERVE ||
        !gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &header))
        return 0;
    return header.sh_flags & SHF_EXECINSTR ? header.sh_addr + header.sh_size : 0;
}

static void add_symbols(struct symbol_table *table, Elf *elf, const GElf_Shdr *header,
                        Elf_Data *data)
{
    const char *unit = NULL;
    GElf_Sym symbol;
    for (int i = 1; gelf_getsym(data, i, &symbol); i++) {
        unsigned type = GELF_ST_TYPE(symbol.st_info);
        if (symbol.st_shndx == SHN_UNDEF ||
            (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE && type != STT_FILE &&
             !(type == STT_OBJECT && table->with_variables)))
            continue;
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        if (type == STT_FILE)
            unit = name;
        if (type == STT_FILE || !name || !*name || *name == '$' || *name == '.')
            continue;
        uint64_t end = symbol.st_value + symbol.st_size;
        // An exported symbol with no size says nothing about the unexported code behind it.
        if (!symbol.st_size && header->sh_type == SHT_SYMTAB)
            end = code_section_end(elf, &symbol);
        if (end <= symbol.st_value)
            continue;
        vector_push(&table->symbols,
                    (struct symbol){
                        .start = symbol.st_value,
                        .end = end,
                        .name = name,
                        .unit = GELF_ST_BIND(symbol.st_info) == STB_LOCAL ? unit : NULL,
                        .rank = rank_of(&symbol, name),
                        .type = (uint8_t)type,
                        .sized = symbol.st_size != 0,
                    });
    }
}

bool symbol_table_add_section(struct symbol_table *table, Elf *elf, unsigned type)
{
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != type)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        if (data)
            add_symbols(table, elf, &header, data);
        return data != NULL;
    }
    return false;
}

int symbol_compare(const void *left_item, const void *right_item)
{
    const struct symbol *left = left_item;
    const struct symbol *right = right_item;
    if (left->start != right->start)
        return COMPARE(left->start, right->start);
    if (left->rank != right->rank)
        return COMPARE(right->rank, left->rank);
    int longer = COMPARE(strlen(left->name), strlen(right->name));
    return longer ? longer : strcmp(left->name, right->name);
}

void symbol_table_finish(struct symbol_table *table)
{
    vector_sort(&table->symbols, symbol_compare);
    size_t kept = 0;
    VECTOR_EACH(symbol, &table->symbols) {
        struct symbol *last = kept ? &table->symbols.items[kept - 1] : NULL;
        bool is_inner_label = last && last->sized && !symbol->sized && symbol->start < last->end;
        if (is_inner_label || (last && last->start == symbol->start))
            continue;
        if (last && !last->sized)
            last->end = min_u64(last->end, symbol->start);
        table->symbols.items[kept++] = *symbol;
    }
    table->symbols.count = kept;
}

void symbol_table_cleanup(struct symbol_table *table)
{
    vector_free(&table->symbols);
    string_pool_cleanup(&table->made_names);
    map_cleanup(&table->name_counts);
}

const struct symbol *symbol_table_find(const struct symbol_table *table, uint64_t address)
{
    size_t rank = vector_rank(&table->symbols, address);
    for (size_t back = 1; back <= min_u64(rank, MAX_NESTING); back++) {
        if (address < table->symbols.items[rank - back].end)
            return &table->symbols.items[rank - back];
    }
    return NULL;
}

static uint64_t name_key(const struct symbol *symbol)
{
    return XXH3_64bits(symbol->name, strlen(symbol->name)) >> 1;
}

bool symbol_table_is_ambiguous(struct symbol_table *table, const struct symbol *symbol)
{
    if (!table->name_counts.count) {
        VECTOR_EACH(each, &table->symbols)
            map_put(&table->name_counts, name_key(each))->number++;
    }
    return map_put(&table->name_counts, name_key(symbol))->number > 1;
}

size_t symbol_source_length(const char *name)
{
    static const char *const numbered[] = {".part.",     ".isra.", ".constprop.", ".cold.",
                                           ".lto_priv.", ".llvm.", ".__uniq."};
    size_t length = text_ends_with(name, "@plt") ? strlen(name) : strcspn(name, "@");
    for (const char *dot = name; (dot = strchr(dot, '.')) && dot < name + length; dot++) {
        bool is_suffix = text_equals(dot, ".cold") || text_equals(dot, ".localalias");
        for (size_t i = 0; i < COUNT_OF(numbered); i++)
            is_suffix |= text_starts_with(dot, numbered[i]) &&
                         isxdigit((unsigned char)dot[strlen(numbered[i])]);
        if (is_suffix && dot > name)
            return (size_t)(dot - name);
    }
    return length;
}
