#include "symbols/jit_code.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"

enum {
    MAX_NAME_BYTES = 64 << 10,
    MAX_FUNCTION_BYTES = 256 << 20,
    MAX_FUNCTIONS = 4 << 20,
    MAX_LINKS = 2 * MAX_FUNCTIONS,
    MAX_LINES = 4 << 20,
    REGION_SHIFT = 14,
    DUMP_MAGIC = 0x4a695444,
    DUMP_HEADER_BYTES = 40,
    DUMP_RECORD_HEADER_BYTES = 16,
    DUMP_OWN_CLOCK = 1,
    DUMP_CODE_LOAD = 0,
    DUMP_CODE_MOVE = 1,
    DUMP_LINES = 2,
    // V8 adds the size of the ELF header that `perf inject` once put before each function.
    V8_LINE_SHIFT = 0x40,
};

#define V8_DUMP_PADDING 0xdeadbeef

// File times move in clock ticks, so a write may be this much later than its file says.
#define FILE_TIME_STEP_NS MILLISECONDS(10)

// Where the code from there on came from.
struct line {
    uint64_t offset; // in its function
    const char *file;
    uint32_t number;
};

// What stays the same when a function moves.
struct description {
    const char *name;
    uint32_t first_line; // an index
    uint32_t line_count;
};

struct function {
    uint64_t start;
    uint64_t end;
    struct write_window window;
    struct description description;
};

// Each region of addresses has a list of the functions that touch it, newest first.
struct link {
    uint32_t function;
    uint32_t next; // index + 1
};

struct jit_code {
    VECTOR(struct function) functions;
    VECTOR(struct link) links;
    VECTOR(struct line) lines;
    struct map regions;        // the first link's index + 1
    struct map dump_functions; // by a jitdump's code index; an index + 1
    // A jitdump gives a function's lines before the function.
    uint64_t announced_start;
    struct description announced;
    bool is_from_v8;
    struct string_pool names;
    uint64_t clock_offset_ns;
    enum {
        DUMP_AT_START,
        DUMP_TIMED,
        DUMP_UNTIMED,
        DUMP_BROKEN
    } dump;
};

struct jit_code *jit_code_create(void)
{
    return NEW(struct jit_code);
}

void jit_code_set_clock_offset(struct jit_code *code, uint64_t offset_ns)
{
    code->clock_offset_ns = offset_ns;
}

void jit_code_destroy(struct jit_code *code)
{
    vector_free(&code->functions);
    vector_free(&code->links);
    map_cleanup(&code->regions);
    map_cleanup(&code->dump_functions);
    vector_free(&code->lines);
    string_pool_cleanup(&code->names);
    free(code);
}

static bool add_function(struct jit_code *code, uint64_t start, uint64_t size,
                         struct description description, struct write_window window)
{
    if (!size || size > MAX_FUNCTION_BYTES || start + size < start || !*description.name ||
        code->functions.count >= MAX_FUNCTIONS || code->links.count >= MAX_LINKS)
        return false;
    for (uint64_t region = start >> REGION_SHIFT; region <= (start + size - 1) >> REGION_SHIFT;
         region++) {
        union map_value *first = map_put(&code->regions, region);
        vector_push(&code->links,
                    (struct link){(uint32_t)code->functions.count, (uint32_t)first->number});
        first->number = code->links.count;
    }
    vector_push(&code->functions, (struct function){start, start + size, window, description});
    return true;
}

// Adds to the lines of the last description, which are in order.
static void add_line(struct jit_code *code, struct description *description, uint64_t offset,
                     const char *file, uint32_t number)
{
    if (code->lines.count >= MAX_LINES) {
        description->line_count = 0;
        return;
    }
    if (!description->line_count++)
        description->first_line = (uint32_t)code->lines.count;
    file += text_starts_with(file, "file://") ? strlen("file://") : 0;
    vector_push(&code->lines, (struct line){offset, string_pool_keep(&code->names, file), number});
}

// Cuts ":NUMBER" off the text. 0 if it does not end so.
static uint32_t cut_number(char *text)
{
    char *colon = strrchr(text, ':');
    char *end;
    unsigned long number = colon && isdigit((uint8_t)colon[1]) ? strtoul(colon + 1, &end, 10) : 0;
    if (!number || *end || number > INT32_MAX)
        return 0;
    *colon = 0;
    return (uint32_t)number;
}

// A name may end with " FILE:LINE" or " FILE:LINE:COLUMN", which is where the function starts.
static struct description describe(struct jit_code *code, const char *name)
{
    struct description description = {string_pool_keep(&code->names, name)};
    SCOPED(memory) char *text = string_copy(name);
    uint32_t last = cut_number(text);
    uint32_t line = last ? cut_number(text) ?: last : 0;
    const char *space = strstr(text, " /") ?: strrchr(text, ' ');
    if (line && space && strpbrk(space, "./:"))
        add_line(code, &description, 0, space + 1, line);
    return description;
}

static void read_map_line(struct jit_code *code, char *line, struct write_window window)
{
    char *after_start;
    char *after_size;
    uint64_t start = strtoull(line, &after_start, 16);
    uint64_t size = strtoull(after_start, &after_size, 16);
    size_t gap = strspn(after_size, " \t");
    if (after_start == line || after_size == after_start || !gap)
        return;
    char *name = after_size + gap;
    for (size_t length = strlen(name); length && strchr(" \t\r", name[length - 1]); length--)
        name[length - 1] = 0;
    add_function(code, start, size, describe(code, name), window);
}

size_t jit_code_read_map(struct jit_code *code, struct cursor in, struct write_window window)
{
    size_t size = cursor_left(&in);
    uint64_t modified_ns = window.latest_ns;
    window.latest_ns += FILE_TIME_STEP_NS;
    for (const uint8_t *end; (end = memchr(in.at, '\n', cursor_left(&in)));) {
        size_t length = (size_t)(end - in.at);
        SCOPED(memory)
        char *line = string_copy_part((const char *)in.at, min_u64(length, MAX_NAME_BYTES));
        cursor_bytes(&in, length + 1);
        // The last line came with the last write, whose time the file has.
        if (!cursor_left(&in))
            window.earliest_ns = max_u64(window.earliest_ns, modified_ns);
        read_map_line(code, text_next_line(&(char *){line}) ?: line, window);
    }
    return cursor_left(&in) > MAX_NAME_BYTES ? size : size - cursor_left(&in);
}

static size_t read_dump_header(struct jit_code *code, struct cursor in)
{
    uint32_t magic = cursor_u32(&in);
    cursor_u32(&in); // version
    uint32_t size = cursor_u32(&in);
    cursor_u32(&in); // machine
    code->is_from_v8 = cursor_u32(&in) == V8_DUMP_PADDING;
    cursor_bytes(&in, 12); // pid, time
    uint64_t flags = cursor_u64(&in);
    if (in.overrun)
        return 0;
    code->dump = magic != DUMP_MAGIC || size < DUMP_HEADER_BYTES ? DUMP_BROKEN
                 : flags & DUMP_OWN_CLOCK                        ? DUMP_UNTIMED
                                                                 : DUMP_TIMED;
    return size;
}

static bool is_printable(const char *text)
{
    SCOPED(buffer) struct buffer clean = {0};
    text_append_clean(&clean, text, TEXT_PRINTABLE);
    return text_equals(buffer_text(&clean), text);
}

// `is_cut` says that the record is longer than is ever read, so that its last lines are not known.
static bool read_dump_lines(struct jit_code *code, struct cursor in, bool is_cut)
{
    size_t known = code->lines.count;
    struct description lines = {0};
    uint64_t start = cursor_u64(&in);
    uint64_t shift = code->is_from_v8 ? V8_LINE_SHIFT : 0;
    const char *file = "";
    // Before Node 26, V8 writes freed memory in place of most files' names.
    bool is_sound = true;
    for (uint64_t count = cursor_u64(&in); count; count--) {
        uint64_t offset = cursor_u64(&in) - start;
        uint32_t number = cursor_u32(&in);
        cursor_u32(&in); // column
        const char *name = cursor_string(&in);
        if (in.overrun)
            break;
        if (!text_equals(name, "\xff") && !text_equals(name, file)) {
            file = name;
            is_sound &= is_printable(file);
        }
        is_sound &= *file && offset < MAX_FUNCTION_BYTES;
        if (!is_sound)
            break;
        shift = offset < shift ? 0 : shift;
        add_line(code, &lines, offset, file, number);
    }
    if (!is_sound || (in.overrun && !is_cut)) {
        code->lines.count = known;
        return !is_sound;
    }
    if (lines.line_count) {
        struct line *first = code->lines.items + known;
        for (size_t i = 0; i < lines.line_count; i++)
            first[i].offset -= shift;
        if (in.overrun)
            first[lines.line_count - 1].number = 0;
        // A runtime may list them by line.
        for (size_t i = 1; i < lines.line_count; i++) {
            if (first[i].offset < first[i - 1].offset) {
                qsort(first, lines.line_count, sizeof *first, compare_leading_u64);
                break;
            }
        }
    }
    code->announced_start = start;
    code->announced = lines;
    return true;
}

// False if the part of the record that matters is not all there.
static bool read_dump_record(struct jit_code *code, uint32_t type, struct cursor in,
                             struct write_window window)
{
    if (type != DUMP_CODE_LOAD && type != DUMP_CODE_MOVE)
        return true;
    cursor_bytes(&in, type == DUMP_CODE_LOAD ? 16 : 24); // pid, tid, vma, and the old address
    uint64_t start = cursor_u64(&in);
    uint64_t size = cursor_u64(&in);
    uint64_t index = cursor_u64(&in) & INT64_MAX;
    const char *name = type == DUMP_CODE_LOAD ? cursor_string(&in) : NULL;
    if (in.overrun)
        return false;
    // For this kind of code, V8 gives offsets in the bytecode as if they were addresses.
    bool is_v8_baseline = name && code->is_from_v8 && strstr(name, ":^");
    const union map_value *moved = map_find(&code->dump_functions, index);
    struct description description = {""};
    if (!name && moved) {
        description = code->functions.items[moved->number - 1].description;
    } else if (name && code->announced.line_count && code->announced_start == start &&
               !is_v8_baseline) {
        description = code->announced;
        description.name = string_pool_keep(&code->names, name);
        code->announced = (struct description){0};
    } else if (name) {
        description = describe(code, name);
    }
    if (add_function(code, start, size, description, window))
        map_put(&code->dump_functions, index)->number = code->functions.count;
    return true;
}

size_t jit_code_read_dump(struct jit_code *code, struct cursor in, struct write_window window)
{
    if (code->dump == DUMP_AT_START)
        return read_dump_header(code, in);
    size_t taken = 0;
    while (code->dump != DUMP_BROKEN && cursor_left(&in) >= DUMP_RECORD_HEADER_BYTES) {
        struct cursor record = in;
        uint32_t type = cursor_u32(&record);
        uint32_t size = cursor_u32(&record);
        uint64_t time_ns = cursor_u64(&record) - code->clock_offset_ns;
        if (size < DUMP_RECORD_HEADER_BYTES) {
            code->dump = DUMP_BROKEN;
            break;
        }
        // The specification only recommends our clock. A time after the file's own is on another.
        bool timed = code->dump == DUMP_TIMED && time_ns <= window.latest_ns + SECONDS(1);
        size_t wanted = min_u64(size, MAX_NAME_BYTES) - DUMP_RECORD_HEADER_BYTES;
        size_t present = min_u64(wanted, cursor_left(&record));
        record = cursor_slice(&record, present);
        bool is_read =
            type == DUMP_LINES
                ? read_dump_lines(code, record, present == wanted && size > MAX_NAME_BYTES)
                : read_dump_record(code, type, record,
                                   timed ? (struct write_window){time_ns, time_ns} : window);
        if (!is_read && present < wanted)
            break;
        taken += size;
        cursor_bytes(&in, size);
    }
    return code->dump == DUMP_BROKEN ? taken + cursor_left(&in) : taken;
}

// Steps through the functions that have covered an address, newest first.
static const struct function *next_covering(const struct jit_code *code, uint64_t address,
                                            uint32_t *position)
{
    while (*position) {
        struct link link = code->links.items[*position - 1];
        const struct function *function = &code->functions.items[link.function];
        *position = link.next;
        if (address >= function->start && address < function->end)
            return function;
    }
    return NULL;
}

static uint32_t first_position(const struct jit_code *code, uint64_t address)
{
    const union map_value *first = map_find(&code->regions, address >> REGION_SHIFT);
    return first ? (uint32_t)first->number : 0;
}

uint32_t jit_code_occupant(const struct jit_code *code, uint64_t address, uint64_t time_ns)
{
    uint32_t position = first_position(code, address);
    for (const struct function *function; (function = next_covering(code, address, &position));) {
        if (function->window.earliest_ns <= time_ns)
            return 2 * (uint32_t)(function - code->functions.items + 1) +
                   (function->window.latest_ns > time_ns);
    }
    return 0;
}

static struct location_text location_in(const struct jit_code *code,
                                        const struct function *function, uint64_t address)
{
    const struct description *description = &function->description;
    struct location_text location = {.symbol = description->name};
    if (!description->line_count)
        return location;
    const struct line *lines = code->lines.items + description->first_line;
    size_t rank =
        sorted_rank(lines, description->line_count, sizeof *lines, address - function->start);
    if (rank && lines[rank - 1].number) {
        location.file = lines[rank - 1].file;
        location.line = lines[rank - 1].number;
    }
    return location;
}

struct location_text jit_code_locate(struct jit_code *code, uint64_t address, uint64_t first_ns,
                                     uint64_t last_ns)
{
    struct location_text newest = {0};
    const char *other = NULL;
    const struct function *late = NULL;
    bool late_is_unclear = false;
    uint32_t position = first_position(code, address);
    for (const struct function *function; (function = next_covering(code, address, &position));) {
        if (function->window.earliest_ns > last_ns) {
            bool same_write = late && late->window.latest_ns == function->window.latest_ns;
            late_is_unclear = same_write && (late_is_unclear ||
                                             late->description.name != function->description.name);
            late = function;
            continue;
        }
        struct location_text found = location_in(code, function, address);
        if (!newest.symbol)
            newest = found;
        else if (found.symbol != newest.symbol)
            other = found.symbol;
        else if (found.file != newest.file || found.line != newest.line)
            newest = (struct location_text){.symbol = found.symbol};
        if (function->window.latest_ns <= first_ns)
            break;
    }
    // Code that ran before anything was said about it: the runtime wrote late, or buffered.
    if (!newest.symbol && late && !late_is_unclear)
        newest = location_in(code, late, address);
    if (newest.symbol && !other)
        return newest;
    SCOPED(memory)
    char *text = other  ? string_format("[jit: %s or %s]", other, newest.symbol)
                 : late ? string_copy("[jit: address reused]")
                        : string_copy("[jit]");
    return (struct location_text){.symbol = string_pool_keep(&code->names, text),
                                  .flags = LOCATION_UNNAMED};
}
