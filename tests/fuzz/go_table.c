// A Go program's file: the sections that lead to its table, and that table, in both formats. The
// headers are sound more often than chance would have them, so that the rest is reached.
#include "base/cursor.h"
#include "fuzz.h"
#include "runtimes/go/code.h"
#include "runtimes/go/layout.h"

enum {
    HEADER_BYTES = 72,
    TEXT_BYTES = 256,
    FUNCTIONS = 3,
    RECORD_WORDS = 24,
};

static size_t read_file(const struct target_memory *file, uint64_t address, void *data, size_t size)
{
    const struct buffer *bytes = file->context;
    size = min_u64(size, excess_u64(bytes->count, address));
    if (size)
        memcpy(data, bytes->items + address, size);
    return size;
}

static void add_section(struct buffer *headers, struct buffer *file, Elf64_Shdr header,
                        const void *contents)
{
    vector_extend(file, (file->count + 7) / 8 * 8);
    header.sh_offset = file->count;
    buffer_append(file, contents, header.sh_size);
    buffer_append(headers, &header, sizeof header);
}

static void read_sections(struct cursor in)
{
    static const char names[] = "\0.go.buildinfo\0.noptrdata";
    SCOPED(buffer) struct buffer info = {0};
    vector_extend(&info, 32);
    info.items[15] = 2;
    uint8_t length = cursor_u8(&in) % 8;
    buffer_format(&info, "%cgo1.%02u", length ?: 6, 17 + cursor_u8(&in) % 11U);
    uint64_t words[48];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = cursor_left(&in) ? cursor_u8(&in) : 1 + i / 21;

    SCOPED(buffer) struct buffer file = {0};
    SCOPED(buffer) struct buffer headers = {0};
    vector_extend(&file, sizeof(Elf64_Ehdr));
    vector_extend(&headers, sizeof(Elf64_Shdr));
    add_section(&headers, &file, (Elf64_Shdr){0, SHT_STRTAB, .sh_size = sizeof names}, names);
    add_section(&headers, &file, (Elf64_Shdr){1, SHT_PROGBITS, .sh_size = info.count}, info.items);
    add_section(&headers, &file, (Elf64_Shdr){15, SHT_PROGBITS, .sh_size = sizeof words}, words);
    add_section(&headers, &file, (Elf64_Shdr){0, SHT_RELA, SHF_ALLOC, .sh_size = cursor_left(&in)},
                in.at);
    vector_extend(&file, (file.count + 7) / 8 * 8);
    Elf64_Ehdr header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         .e_shoff = file.count,
                         .e_shentsize = sizeof(Elf64_Shdr),
                         .e_shnum = 5,
                         .e_shstrndx = 1};
    memcpy(file.items, &header, sizeof header);
    buffer_append(&file, headers.items, headers.count);
    elf_version(EV_CURRENT);
    SCOPED(elf) Elf *elf = elf_memory((char *)file.items, file.count);
    assert(elf_is_go(elf));
    struct go_program program;
    if (go_program_read(elf, &program))
        assert(elf_is_pure_go(elf) && program.text.start < program.text.end);
}

// Every part but that of the functions is the rest of the input.
static void write_table(struct cursor in, bool is_new, struct buffer *out)
{
    size_t list_bytes = sizeof(uint64_t) * (FUNCTIONS + 1);
    size_t record_bytes = sizeof(uint32_t) * RECORD_WORDS;
    buffer_fixed(out, 0xfffffff0 + is_new, 6);
    buffer_fixed(out, 0x0801, 2);
    buffer_fixed(out, FUNCTIONS, 8);
    vector_extend(out, out->count + 16);
    for (int part = 0; part < 4; part++)
        buffer_fixed(out, HEADER_BYTES + list_bytes + FUNCTIONS * record_bytes, 8);
    buffer_fixed(out, HEADER_BYTES, 8);
    for (size_t i = 0; i <= FUNCTIONS; i++) {
        buffer_fixed(out, i < FUNCTIONS ? cursor_u8(&in) : TEXT_BYTES, 4);
        buffer_fixed(out, list_bytes + i * record_bytes, 4);
    }
    for (size_t i = 0; i < (size_t)FUNCTIONS * RECORD_WORDS; i++)
        buffer_fixed(
            out, cursor_u8(&in) % 32 * UINT64_C(1) << (i % RECORD_WORDS == 9U + is_new ? 24 : 0),
            4);
    buffer_append(out, in.at, cursor_left(&in));
}

static void read_table(struct buffer *bytes, unsigned minor)
{
    struct go_program program = {minor, .table = {0, bytes->count}, .text = {0, TEXT_BYTES},
                                 .types = {0, bytes->count}, .function_data = HEADER_BYTES};
    struct target_memory file = {read_file, .context = bytes};
    struct go_table *table = go_table_create(&program, file);
    if (!table)
        return;
    go_layout_read(table, &file, 0, &(struct go_layout){0});
    struct go_code *code = go_code_create(table);
    for (uint64_t address = 0; address <= TEXT_BYTES; address += 16) {
        struct location_text calls[MAX_FRAME_LOCATIONS];
        size_t count = go_table_locate(table, address, calls);
        struct go_place place = go_code_place(code, address);
        assert(place.is_go == (count > 0) && count <= MAX_FRAME_LOCATIONS);
        for (size_t i = 0; i < count; i++)
            assert(*calls[i].symbol && (!calls[i].file || strlen(calls[i].file) < bytes->count));
        go_code_call_site(code, place.start, go_code_callee(code, address));
    }
    go_code_destroy(code);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    read_sections(in);
    uint8_t choice = cursor_u8(&in);
    SCOPED(buffer) struct buffer bytes = {0};
    write_table(in, choice & 1, &bytes);
    if (choice & 2) {
        uint8_t place = cursor_u8(&in);
        bytes.items[place] = cursor_u8(&in);
    }
    read_table(&bytes, choice & 1 ? 20 : 18);
    return 0;
}
