#include "runtimes/go/program.h"

#include "base/cursor.h"

#define MAX_DATA_BYTES MIB(256)

enum {
    BUILD_INFO_FLAGS = 15, // offsets in its header
    BUILD_INFO_STRINGS = 32,
    HAS_INLINE_STRINGS = 2, // a flag, set from 1.18
    MAX_VERSION_BYTES = 256,
};

// The words of the runtime's `moduledata`. A slice is an address, a length and a capacity.
enum module_word {
    MODULE_HEADER = 0,
    MODULE_FIRST_SLICE = 1, // of the parts of the table
    MODULE_LAST_PART = 13,
    MODULE_LAST_SLICE = 16,
    MODULE_LOWEST_PC = 20,
    MODULE_HIGHEST_PC = 21,
    MODULE_TEXT = 22,
    MODULE_VARIABLES = 28,
    // From 1.20, these come two words later.
    MODULE_TYPES = 35,
    MODULE_FUNCTION_DATA = 38,
    MODULE_WORDS = 41,
};

bool elf_is_go(Elf *elf)
{
    return section_find(elf, ".go.buildinfo", NULL);
}

static unsigned read_minor(Elf *elf)
{
    const Elf_Data *data = section_contents(elf, ".go.buildinfo");
    struct cursor in = cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0);
    const uint8_t *header = cursor_bytes(&in, BUILD_INFO_STRINGS);
    if (!header || !(header[BUILD_INFO_FLAGS] & HAS_INLINE_STRINGS))
        return 0;
    struct cursor text = cursor_slice(&in, min_u64(cursor_varint(&in), MAX_VERSION_BYTES));
    SCOPED(memory) char *version = string_copy_part((const char *)text.at, cursor_left(&text));
    const char *number = strstr(version, "go1."); // as in "devel go1.21-abc"
    return number ? (unsigned)strtoul(number + strlen("go1."), NULL, 10) : 0;
}

static bool is_known(unsigned minor)
{
    return minor >= GO_OLDEST_MINOR && minor <= GO_NEWEST_MINOR;
}

static bool needs_library(Elf *elf)
{
    Elf_Data *data = section_contents(elf, ".dynamic");
    GElf_Dyn entry;
    for (int i = 0; data && gelf_getdyn(data, i, &entry); i++) {
        if (entry.d_tag == DT_NEEDED)
            return true;
    }
    return false;
}

// Only a linker for C writes an .eh_frame.
bool elf_is_pure_go(Elf *elf)
{
    return is_known(read_minor(elf)) && !needs_library(elf) &&
           !section_find(elf, ".eh_frame", NULL);
}

// Some linkers leave zeros where the loader is to put an address.
static void relocate(Elf *elf, uint64_t address, uint64_t *words, size_t count)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA ||
            !(header.sh_flags & SHF_ALLOC))
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        GElf_Rela entry;
        for (int i = 0; data && gelf_getrela(data, i, &entry); i++) {
            uint64_t index = (entry.r_offset - address) / sizeof *words;
            if (index < count && !GELF_R_SYM(entry.r_info))
                words[index] = (uint64_t)entry.r_addend;
        }
    }
}

// It starts with the table's address and its parts, which are full slices in rising order.
static bool is_module(const uint64_t *words)
{
    uint64_t previous = words[MODULE_HEADER];
    for (size_t i = MODULE_FIRST_SLICE; i <= MODULE_LAST_SLICE; i += 3) {
        if (words[i] < previous || !words[i + 1] || words[i + 1] != words[i + 2])
            return false;
        previous = words[i];
    }
    return words[MODULE_LAST_PART] == words[MODULE_LAST_SLICE] &&
           words[MODULE_TEXT] <= words[MODULE_LOWEST_PC] &&
           words[MODULE_LOWEST_PC] < words[MODULE_HIGHEST_PC];
}

static void take_module(const uint64_t *words, struct go_program *program)
{
    const uint64_t *later = words + (program->minor >= 20 ? 2 : 0);
    program->table = (struct go_span){words[MODULE_HEADER],
                                      words[MODULE_LAST_PART] + words[MODULE_LAST_PART + 1]};
    program->text = (struct go_span){words[MODULE_TEXT], words[MODULE_HIGHEST_PC]};
    memcpy(program->variables, words + MODULE_VARIABLES, sizeof program->variables);
    program->types = (struct go_span){later[MODULE_TYPES], later[MODULE_TYPES + 1]};
    program->function_data = later[MODULE_FUNCTION_DATA];
}

bool go_program_read(Elf *elf, struct go_program *program)
{
    *program = (struct go_program){.minor = read_minor(elf)};
    const char *name = section_find(elf, ".go.module", NULL) ? ".go.module" : ".noptrdata";
    GElf_Shdr header;
    if (!is_known(program->minor) || gelf_getclass(elf) != ELFCLASS64 ||
        !section_find(elf, name, &header) || header.sh_size > MAX_DATA_BYTES)
        return false;
    const Elf_Data *data = section_contents(elf, name);
    size_t count = data ? data->d_size / sizeof(uint64_t) : 0;
    if (count < MODULE_WORDS)
        return false;
    SCOPED(memory) uint64_t *words = memory_copy(data->d_buf, data->d_size);
    relocate(elf, header.sh_addr, words, count);
    for (size_t i = 0; i + MODULE_WORDS <= count; i++) {
        if (is_module(words + i)) {
            take_module(words + i, program);
            return true;
        }
    }
    return false;
}
