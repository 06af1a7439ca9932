// The source behind --usdt and --at: a uprobe at each static probe or source line.
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "capture/calls/decoder.h"
#include "capture/calls/probe_source.h"
#include "capture/calls/usdt.h"

enum {
    USDT_NOTE_TYPE = 3
};

struct mark {
    uint32_t site;
    enum usdt_side side;
    uint32_t pair_site;      // of the calls that it begins or ends; 0 if it has no partner
    struct usdt_probe probe; // its strings are void once its file is closed
};

struct wanted_line {
    const char *text;
    char *file;
    uint32_t line;
    bool found;
    struct line_search search;
};

struct marks {
    struct probe_source base;
    pattern_list patterns;
    VECTOR(struct wanted_line) lines;
    VECTOR(struct mark) marks; // by cookie
    struct map sites;          // by file and name
    struct buffer text;
};

typedef VECTOR(struct uprobe) uprobe_vector;

// A probe that was inlined in many places is one site.
static uint32_t find_site(struct marks *marks, const struct binary *binary, const char *name,
                          const char *method)
{
    struct site_table *table = &marks->base.log.table;
    uint64_t *known =
        &map_put(&marks->sites, key_pair(string_pool_intern(&table->strings, binary->path),
                                         string_pool_intern(&table->strings, name)))
             ->number;
    if (!*known) {
        *known = site_table_add(table, binary, name);
        table->sites.items[*known].method = method;
        table->sites.items[*known].flags = CALL_OF_USDT;
        call_log_list(&marks->base.log, (uint32_t)*known, (uint32_t)*known + 1);
    }
    return (uint32_t)*known;
}

static bool is_wanted(struct marks *marks, const struct usdt_probe *probe, const char *path,
                      const char *whole)
{
    bool wanted = false;
    VECTOR_EACH(pattern, &marks->patterns) {
        bool in_provider = pattern->library && text_matches(pattern->library, probe->provider);
        bool matches =
            (in_provider || pattern_matches_file(pattern, path)) &&
            (text_matches(pattern->glob, probe->name) || text_matches(pattern->glob, whole));
        pattern->matched |= matches;
        wanted |= matches;
        if (!pattern->matched)
            pattern_consider(pattern, probe->name);
    }
    return wanted;
}

static void read_notes(struct marks *marks, struct binary *binary, Elf *elf)
{
    Elf_Data *data = section_contents(elf, ".note.stapsdt");
    GElf_Shdr base = {0};
    section_find(elf, ".stapsdt.base", &base);
    GElf_Nhdr note;
    size_t name_at;
    size_t body_at;
    for (size_t at = 0; data && (at = gelf_getnote(data, at, &note, &name_at, &body_at));) {
        struct mark mark = {0};
        struct usdt_probe *probe = &mark.probe;
        if (note.n_type != USDT_NOTE_TYPE ||
            !usdt_parse(cursor_over((const uint8_t *)data->d_buf + body_at, note.n_descsz), probe))
            continue;
        SCOPED(memory) char *whole = string_format("%s:%s", probe->provider, probe->name);
        // A prelinker moves the code, but not what the notes say.
        uint64_t moved = base.sh_addr && probe->base ? base.sh_addr - probe->base : 0;
        probe->address += moved;
        probe->semaphore += probe->semaphore ? moved : 0;
        // The linker leaves the notes of functions that it dropped.
        const struct segment *segment = binary_segment_at(binary, probe->address);
        if (!segment || !segment->executable || !probe->address ||
            !is_wanted(marks, probe, binary->path, whole))
            continue;
        mark.site = find_site(marks, binary, whole, "static probe");
        vector_push(&marks->marks, mark);
    }
}

static void find_pairs(struct marks *marks, struct binary *binary, size_t first)
{
    struct mark *items = marks->marks.items;
    for (size_t begin = first; begin < marks->marks.count; begin++) {
        const struct usdt_probe *probe = &items[begin].probe;
        size_t length;
        if (usdt_side_of(probe->name, &length) != USDT_BEGIN)
            continue;
        for (size_t end = first; end < marks->marks.count; end++) {
            const struct usdt_probe *other = &items[end].probe;
            size_t other_length;
            if (usdt_side_of(other->name, &other_length) != USDT_END || other_length != length ||
                strncmp(probe->name, other->name, length) != 0 ||
                !text_equals(probe->provider, other->provider))
                continue;
            SCOPED(memory)
            char *name = string_format("%s%s%.*s", probe->provider, length ? ":" : "", (int)length,
                                       probe->name);
            items[begin].pair_site = items[end].pair_site = find_site(marks, binary, name, "pair");
            items[begin].side = USDT_BEGIN;
            items[end].side = USDT_END;
        }
    }
}

static void find_lines(struct marks *marks, struct binary *binary)
{
    SCOPED(code_file) struct code_file *file = code_file_open(binary, true);
    struct debug_info *info = code_file_debug_info(file);
    if (!info)
        return;
    VECTOR_EACH(wanted, &marks->lines) {
        SCOPED(vector) u64_vector addresses = {0};
        debug_info_find_line(info, wanted->file, wanted->line, &wanted->search, &addresses);
        VECTOR_EACH(address, &addresses) {
            if (!cursor_left((struct cursor[]){code_file_at(file, *address)}))
                continue;
            wanted->found = true;
            if (code_takes_uprobe(file, *address))
                vector_push(&marks->marks,
                            (struct mark){find_site(marks, binary, wanted->text, "line"),
                                          .probe.address = *address});
            else
                journal_note(
                    marks->base.log.journal,
                    "A copy of %s is not probed: the kernel cannot probe its first instruction.",
                    wanted->text);
        }
    }
    debug_info_destroy(info);
}

static uint64_t offset_of(const struct binary *binary, uint64_t address)
{
    const struct segment *segment = address ? binary_segment_at(binary, address) : NULL;
    return segment ? address - segment->address + segment->file_offset : 0;
}

static struct error *probe_file(struct probe_source *source, struct binary *binary, bool is_program)
{
    struct marks *marks = (struct marks *)source;
    size_t first = marks->marks.count;
    SCOPED(elf) Elf *elf = binary->machine == NATIVE_ELF_MACHINE ? binary_begin_elf(binary) : NULL;
    if (elf && marks->patterns.count)
        read_notes(marks, binary, elf);
    find_pairs(marks, binary, first);
    if (elf && marks->lines.count)
        find_lines(marks, binary);
    SCOPED(vector) uprobe_vector probes = {0};
    for (size_t i = first; i < marks->marks.count; i++) {
        const struct usdt_probe *probe = &marks->marks.items[i].probe;
        vector_push(&probes, (struct uprobe){offset_of(binary, probe->address),
                                             offset_of(binary, probe->semaphore), i,
                                             .fetches = probe->fetches,
                                             .fetch_count = probe->argument_count});
    }
    return uprobe_set_add(source->uprobes, binary, probes.items, probes.count);
}

static void take_hit(struct probe_source *source, struct nest *nest, const struct uprobe_hit *hit)
{
    struct marks *marks = (struct marks *)source;
    struct call_log *log = &source->log;
    const struct mark *mark = &marks->marks.items[hit->cookie];
    marks->text.count = 0;
    usdt_format(&mark->probe, hit, &marks->text);
    struct mark_event event = {
        call_log_stack(log, 0, &log->table.sites.items[mark->site]),
        catalog_intern_string(writer_catalog(log->writer), buffer_text(&marks->text))};
    call_log_emit(log, &mark_schema, hit->time_ns, nest->thread, &event);
    source->source.event_count++;
    // A pair need not be in one function, so it nests by its order and not by the stack.
    if (mark->side == USDT_BEGIN)
        nest_enter(log, nest,
                   (struct open_frame){INT64_MAX - nest->open.count, hit->time_ns,
                                       .site = mark->pair_site},
                   ENTRY_CALL);
    else if (mark->side == USDT_END)
        nest_leave_site(log, nest, mark->pair_site, hit->time_ns);
}

static struct error *check(struct probe_source *source)
{
    const struct marks *marks = (const struct marks *)source;
    VECTOR_EACH(pattern, &marks->patterns) {
        if (!pattern->matched)
            return error_wrap(pattern_unmatched_error(pattern, "static probe"), "--usdt");
    }
    VECTOR_EACH(wanted, &marks->lines) {
        if (!wanted->found && wanted->search.next_line)
            return error_new("--at: %s has no code; the next line with some is %u", wanted->text,
                             wanted->search.next_line);
        if (!wanted->found && wanted->search.has_file)
            return error_new("--at: %s is past the file's last line of code", wanted->text);
        if (!wanted->found)
            return error_new("--at: no debug information names %s; build with -g", wanted->file);
    }
    return NULL;
}

static void cleanup(struct probe_source *source)
{
    struct marks *marks = (struct marks *)source;
    pattern_list_cleanup(&marks->patterns);
    VECTOR_EACH(wanted, &marks->lines)
        free(wanted->file);
    vector_free(&marks->lines);
    vector_free(&marks->marks);
    map_cleanup(&marks->sites);
    buffer_cleanup(&marks->text);
}

// 0 if the text is not FILE:LINE.
static uint32_t line_of(const char *text)
{
    const char *colon = strrchr(text, ':');
    uint64_t line = 0;
    return colon && colon > text && !error_discard(count_parse(colon + 1, &line)) &&
                   line <= INT32_MAX
               ? (uint32_t)line
               : 0;
}

static struct error *marks_open(const struct capture_settings *settings, struct journal *journal,
                                struct source **result)
{
    VECTOR_EACH(text, &settings->calls.lines) {
        if (!line_of(*text))
            return error_new("--at: '%s' is not FILE:LINE", *text);
    }
    TRY_IN(uprobes_check(), "%s", settings->calls.lines.count ? "--at" : "--usdt");
    struct marks *marks = NEW(struct marks);
    marks->base = (struct probe_source){.probe_file = probe_file, take_hit, check, cleanup};
    pattern_list_add(&marks->patterns, &settings->calls.static_probes);
    VECTOR_EACH(text, &settings->calls.lines)
        vector_push(&marks->lines,
                    (struct wanted_line){
                        *text, string_copy_part(*text, (size_t)(strrchr(*text, ':') - *text)),
                        line_of(*text)});
    SCOPED(target_files) struct target_files files = {0};
    target_files_find(&files, settings);
    return probe_source_open(&marks->base, settings, journal, &files, result);
}

const struct source_type source_marks = {.name = "usdt", .open = marks_open};
