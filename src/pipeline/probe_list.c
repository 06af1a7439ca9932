#include "pipeline/probe_list.h"

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/probes/probe_notes.h"
#include "elf/binary.h"
#include "model/probe_wire.h"
#include "symbols/demangle.h"
#include "symbols/image_set.h"
#include "symbols/symbol_table.h"

// One line of source; inlining and templates make copies of it.
struct listed_probe {
    struct probe_note note;
    const char *module;
    const char *function;
    uint64_t copies;
};

struct listing {
    VECTOR(struct listed_probe) probes;
    struct string_pool texts;
};

static void listing_cleanup(struct listing *listing)
{
    vector_free(&listing->probes);
    string_pool_cleanup(&listing->texts);
}

static int compare_places(const struct probe_note *a, const struct probe_note *b)
{
    return strcmp(a->file, b->file) ?: COMPARE(a->line, b->line) ?: strcmp(a->name, b->name)
                                                                 ?: COMPARE(a->role, b->role);
}

static int compare_notes(const void *left, const void *right)
{
    return compare_places(left, right) ?: compare_leading_u64(left, right);
}

static const char *function_at(struct listing *listing, const struct symbol_table *symbols,
                               uint64_t address)
{
    const struct symbol *symbol = symbol_table_find(symbols, address);
    if (!symbol)
        return NULL;
    SCOPED(memory)
    char *linked = string_copy_part(symbol->name, symbol_source_length(symbol->name));
    SCOPED(memory) char *name = demangle(linked, false);
    return string_pool_keep(&listing->texts, name);
}

static struct error *add_binary(struct listing *listing, const struct binary *binary)
{
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    const Elf_Data *section = elf ? section_contents(elf, ".note.sonde") : NULL;
    if (!section)
        return NULL;
    SCOPED(vector) probe_note_list notes = {0};
    TRY_IN(probe_notes_parse(cursor_over(section->d_buf, section->d_size), &notes), "%s",
           binary->path);
    vector_sort(&notes, compare_notes);
    SCOPED(symbol_table) struct symbol_table symbols = {0};
    if (!symbol_table_add_section(&symbols, elf, SHT_SYMTAB))
        symbol_table_add_section(&symbols, elf, SHT_DYNSYM);
    symbol_table_finish(&symbols);
    VECTOR_EACH(note, &notes) {
        if (note > notes.items && !compare_places(note - 1, note)) {
            listing->probes.items[listing->probes.count - 1].copies++;
            continue;
        }
        struct listed_probe probe = {*note, string_pool_keep(&listing->texts, binary->path),
                                     function_at(listing, &symbols, note->address), 1};
        probe.note.name = string_pool_keep(&listing->texts, note->name);
        probe.note.file = string_pool_keep(&listing->texts, note->file);
        vector_push(&listing->probes, probe);
    }
    return NULL;
}

static struct error *add_process(struct listing *listing, pid_t pid)
{
    if (!proc_is_alive(pid))
        return error_new("there is no running process %d", pid);
    pid_t tid;
    SCOPED(memory) char *maps = proc_read_maps(pid, &tid);
    if (!maps || !*maps)
        return error_new("the mappings of process %d may not be read; run sonde as its user, or "
                         "with sudo",
                         pid);
    SCOPED(image_set) struct image_set images = {0};
    SCOPED(vector) u64_vector seen = {0};
    char *rest = maps;
    for (const char *line; (line = text_next_line(&rest));) {
        struct proc_mapping mapping;
        if (!proc_parse_mapping(line, &mapping) || !mapping.executable || !mapping.inode)
            continue;
        const struct mapped_code code = {
            mapping.start, mapping.end - mapping.start, mapping.file_offset,      mapping.device,
            mapping.inode, .path = mapping.path,        .time_ns = clock_now_ns()};
        const struct image *image = image_set_find(&images, (uint32_t)tid, &code);
        if (!image->binary || u64_vector_contains(&seen, (uintptr_t)image))
            continue;
        vector_push(&seen, (uintptr_t)image);
        TRY(add_binary(listing, image->binary));
    }
    return NULL;
}

static const struct table probes_table = {
    "probes",
    "Probes",
    (const struct column[]){
        {"name", COLUMN_TEXT, COLUMN_KEY},
        {"kind", COLUMN_TEXT},
        {"data", COLUMN_BOOL, COLUMN_SPARSE},
        {"form", COLUMN_TEXT},
        {"copies", COLUMN_COUNT, COLUMN_DETAIL},
        {"function", COLUMN_TEXT},
        {"file", COLUMN_TEXT, COLUMN_KEY},
        {"line", COLUMN_ID, COLUMN_KEY},
        {"module", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
        {0},
    },
    TABLE_LISTING | TABLE_UNCUT,
};

struct error *probe_list_write(const text_vector *paths, pid_t pid, struct table_sink *sink,
                               size_t *count)
{
    SCOPED(listing) struct listing listing = {0};
    if (pid)
        TRY(add_process(&listing, pid));
    VECTOR_EACH(path, paths) {
        SCOPED(binary) struct binary *binary = NULL;
        TRY(binary_open_path(*path, &binary));
        TRY(add_binary(&listing, binary));
    }
    *count = listing.probes.count;
    table_sink_open(sink, &(struct report_head){.view = "probes"});
    sink->begin(sink, &probes_table);
    VECTOR_EACH(probe, &listing.probes) {
        const struct probe_note *note = &probe->note;
        const char *kind = note->role == PROBE_SCOPE  ? "scope"
                           : note->role == PROBE_SIZE ? "size"
                                                      : probe_role_name(note->role);
        SINK_ROW(sink, cell_text(note->name), cell_text(kind),
                 cell_bool(note->has_data && note->role <= PROBE_END),
                 cell_text(note->is_nop ? "nop" : "branch"), cell_number(probe->copies),
                 cell_text(probe->function), cell_text(note->file), cell_number(note->line),
                 cell_text(probe->module));
    }
    table_sink_end(sink);
    return sink->close(sink);
}
