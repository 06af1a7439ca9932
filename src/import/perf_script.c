// The text that `perf script` and simpleperf's report_sample.py print (perf-script(1)):
//
//     COMM [PID/]TID [[CPU]] [MISC] [TIME:] [PERIOD] [EVENT:] [ADDRESS SYMBOL (MODULE)]
//             ADDRESS SYMBOL[+OFFSET] (MODULE)
//
// Limits: those of input.h and samples.h.
#include <ctype.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "import/samples.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define KERNEL_ADDRESSES UINT64_C(0xffff000000000000)
enum {
    MAX_HEADER_WORDS = 24,
    MAX_TITLE_LINES = 16
};

struct word {
    char *text;
    size_t length;
};

struct header {
    const char *comm;
    const char *event;
    char *rest;
    uint32_t pid;
    uint32_t tid;
    uint64_t cpu;
    uint64_t time_ns;
    uint64_t period;
    bool has_time;
    bool has_period;
};

struct script {
    struct import *import;
    bool in_sample;
    struct sample_event sample;
    thread_id thread;
    uint64_t time_ns;
    u32_vector frames;   // leaf first
    frame_id own_frame;  // from the header's line; used if no others follow
    string_list inlined; // these wait for the module of the function that they are in
    size_t titles;
    bool has_chains;
    bool has_no_periods;
};

static bool is_number(struct word word)
{
    return word.length && strspn(word.text, DIGITS) == word.length;
}

static bool is_ids(struct word word)
{
    return strspn(word.text, DIGITS "/-") == word.length && isdigit(word.text[word.length - 1]);
}

static bool is_cpu(struct word word)
{
    return word.length > 2 && word.text[0] == '[' && word.text[word.length - 1] == ']' &&
           strspn(word.text + 1, DIGITS "-") == word.length - 2;
}

// The letters of `-F +misc`, such as K for the kernel.
static bool is_misc(struct word word)
{
    return word.length <= 3 && strspn(word.text, "KUHGgMESp") == word.length;
}

static bool parse_time(struct word word, uint64_t *time_ns)
{
    size_t whole = strspn(word.text, DIGITS);
    if (!whole || whole > 10 || (word.text[whole] != '.' && word.text[whole] != ','))
        return false;
    const char *fraction = word.text + whole + 1;
    size_t decimals = strspn(fraction, DIGITS);
    if (!decimals || decimals > 9 || fraction[decimals] != ':')
        return false;
    uint64_t part_ns = strtoull(fraction, NULL, 10);
    for (; decimals < 9; decimals++)
        part_ns *= 10;
    *time_ns = min_u64(SECONDS(strtoull(word.text, NULL, 10)) + part_ns, INT64_MAX);
    return true;
}

static bool is_event(struct word word)
{
    return word.length > 1 && word.text[word.length - 1] == ':';
}

static size_t split_words(char *line, struct word words[MAX_HEADER_WORDS])
{
    size_t count = 0;
    for (; count < MAX_HEADER_WORDS && *(line += strspn(line, " \t")); count++) {
        words[count] = (struct word){line, strcspn(line, " \t")};
        line += words[count].length;
    }
    return count;
}

// Reads back from the word before `end`, since a thread's name may have spaces and digits.
static bool parse_thread(struct word *words, size_t end, struct header *header)
{
    end -= end && is_misc(words[end - 1]);
    if (end && is_cpu(words[end - 1]) && words[--end].text[1] != '-')
        header->cpu = (uint32_t)strtoul(words[end].text + 1, NULL, 10);
    if (!end || !is_ids(words[--end]))
        return false;
    char *slash;
    header->pid = header->tid = (uint32_t)strtol(words[end].text, &slash, 10);
    if (*slash == '/')
        header->tid = (uint32_t)strtol(slash + 1, NULL, 10);
    header->comm = end ? words[0].text : "";
    if (end)
        words[end - 1].text[words[end - 1].length] = 0;
    return true;
}

// Changes the line only if it is a header.
static bool parse_header(char *line, struct header *header)
{
    struct word words[MAX_HEADER_WORDS];
    size_t count = split_words(line, words);
    *header = (struct header){.cpu = UNKNOWN_CPU, .event = "", .period = 1};
    size_t at = 0;
    while (at < count && !parse_time(words[at], &header->time_ns))
        at++;
    header->has_time = at < count;
    size_t thread_end = at++;
    if (!header->has_time) {
        for (at = 2; at < count && !is_event(words[at]);)
            at++;
        if (at >= count)
            return false;
        at -= is_number(words[at - 1]) && (is_ids(words[at - 2]) || is_cpu(words[at - 2]) ||
                                           (at > 2 && is_misc(words[at - 2])));
        thread_end = at;
    }
    if (!parse_thread(words, thread_end, header))
        return false;
    if (at < count && is_number(words[at]) && (at + 1 == count || is_event(words[at + 1]))) {
        header->has_period = true;
        header->period = min_u64(strtoull(words[at++].text, NULL, 10), BIT(48));
    }
    if (at < count && is_event(words[at])) {
        words[at].text[words[at].length - 1] = 0;
        header->event = words[at++].text;
    }
    header->rest = at < count ? words[at].text : NULL;
    return true;
}

static bool is_header(char *line)
{
    struct header header;
    // Without a time, little tells it from prose but that nothing follows the event.
    return parse_header(line, &header) &&
           (header.has_time || !header.rest || text_ends_with(header.rest, ")"));
}

static bool script_recognise(const struct input_head *head)
{
    return input_head_has_line(head, MAX_TITLE_LINES, is_header);
}

// Cuts " (MODULE)" off the end. Both a symbol and a path may have parentheses of their own.
static char *take_module(char *text)
{
    size_t length = strlen(text);
    size_t depth = 0;
    for (size_t at = length; length && text[length - 1] == ')' && at-- > 0;) {
        depth += (size_t)((text[at] == ')') - (text[at] == '('));
        if (depth)
            continue;
        if (at && text[at - 1] != ' ')
            return NULL;
        text[length - 1] = text[at] = 0;
        char *module = text + at + 1;
        if (text_ends_with(module, " (deleted)"))
            module[strlen(module) - strlen(" (deleted)")] = 0;
        return module;
    }
    return NULL;
}

struct frame_text {
    const char *function;
    const char *module; // may be NULL
    enum frame_kind kind;
};

static bool parse_frame(char *line, struct frame_text *frame)
{
    size_t digits = strspn(line, HEX_DIGITS);
    if (!digits || digits > 16 || (line[digits] && !isblank((unsigned char)line[digits])))
        return false;
    char *symbol = line + digits;
    // Without call chains, the fields ilen, insn and of registers follow on the same line.
    static const char *const later_fields[] = {" ilen: ", " insn: ", " ABI:"};
    for (size_t i = 0; i < COUNT_OF(later_fields) && !text_ends_with(symbol, ")"); i++) {
        char *field = strstr(symbol, later_fields[i]);
        if (field)
            *field = 0;
    }
    const char *module = take_module(symbol);
    symbol = text_trim(symbol);
    char *offset = strrchr(symbol, '+');
    if (offset && text_starts_with(offset, "+0x") && !offset[3 + strspn(offset + 3, HEX_DIGITS)])
        *offset = 0;
    *frame = (struct frame_text){symbol, module, FRAME_NAMED};
    if (!module || text_equals(module, FRAME_NAME_UNKNOWN))
        return true;
    if (strtoull(line, NULL, 16) >= KERNEL_ADDRESSES || strstr(module, "kernel.kallsyms") ||
        strstr(module, "/vmlinux") || text_ends_with(module, ".ko"))
        frame->kind = FRAME_KERNEL;
    else if (strstr(module, "/perf-") && text_ends_with(module, ".map"))
        frame->kind = FRAME_JIT;
    return true;
}

static void place_inlined(struct script *script, enum frame_kind kind, const char *module)
{
    VECTOR_EACH(function, &script->inlined)
        vector_push(&script->frames, import_function(script->import, kind, *function, module));
    string_list_cleanup(&script->inlined);
}

static struct error *add_frame(struct script *script, struct frame_text frame)
{
    script->has_chains = true;
    if (script->frames.count + script->inlined.count >= MAX_IMPORTED_DEPTH)
        return error_new("a stack is deeper than the limit of %d frames", MAX_IMPORTED_DEPTH);
    if (frame.module && text_equals(frame.module, "inlined")) {
        vector_push(&script->inlined, string_copy(frame.function));
        return NULL;
    }
    place_inlined(script, frame.kind, frame.module);
    vector_push(&script->frames,
                import_function(script->import, frame.kind, frame.function, frame.module));
    return NULL;
}

static struct error *end_sample(struct script *script)
{
    if (!script->in_sample)
        return NULL;
    script->in_sample = false;
    place_inlined(script, FRAME_NAMED, NULL);
    if (!script->frames.count && script->own_frame)
        vector_push(&script->frames, script->own_frame);
    frames_reverse(&script->frames);
    TRY(import_stack(script->import, &script->frames, &script->sample));
    import_emit(script->import, EVENT_SAMPLE, script->time_ns, script->thread, &script->sample);
    import_next_epoch(script->import);
    return NULL;
}

static struct error *begin_sample(struct script *script, const struct header *header)
{
    struct import *import = script->import;
    TRY(end_sample(script));
    if (header->rest && text_starts_with(header->rest, "PERF_RECORD_"))
        return NULL;
    if (text_starts_with(header->event, "PERF_RECORD_"))
        return NULL;
    if (!import->writer)
        import_begin(import, header->has_time ? "perf" : CLOCK_NONE, header->time_ns);
    script->in_sample = true;
    script->frames.count = 0;
    script->time_ns = header->time_ns;
    script->thread = import_thread(import, header->pid, header->tid, header->comm);
    script->sample = (struct sample_event){.cpu = header->cpu, .weight = header->period};
    script->has_no_periods |= !header->has_period && sampled_event_is_clock(header->event);
    struct frame_text frame;
    script->own_frame = header->rest && parse_frame(text_trim(header->rest), &frame)
                            ? import_function(import, frame.kind, frame.function, frame.module)
                            : 0;
    return import_sampled_event(import, header->event, &script->sample.event);
}

static void read_comment(struct import *import, char *line)
{
    static const char *const keys[][2] = {{"# cmdline :", "command"},
                                          {"# hostname :", "import.host"},
                                          {"# os release :", "import.kernel"}};
    for (size_t i = 0; i < COUNT_OF(keys) && !import->writer; i++) {
        if (text_starts_with(line, keys[i][0]) && !info_get(&import->facts, keys[i][1]))
            info_set(&import->facts, keys[i][1], text_trim(line + strlen(keys[i][0])));
    }
}

static struct error *read_line(struct script *script, char *line)
{
    struct import *import = script->import;
    bool by_tab = *line == '\t';
    bool indented = by_tab || *line == ' ';
    line = text_trim(line);
    // A bar begins a line of source code.
    if (!*line || (*line == '|' && !indented))
        return NULL;
    if (*line == '#' && !indented) {
        read_comment(import, line);
        return NULL;
    }
    // A whole line ends with a module or an event. Part of a stack would be a wrong one.
    if (input_line_is_unfinished(import->input) && !text_ends_with(line, ")") &&
        script->has_chains) {
        script->in_sample &= !indented;
        import_cut_short(import, "it ends inside a sample");
        return NULL;
    }
    struct header header;
    struct frame_text frame;
    if (!(by_tab && script->in_sample) && parse_header(line, &header))
        return begin_sample(script, &header);
    if (script->in_sample && parse_frame(line, &frame))
        return add_frame(script, frame);
    // Source lines, registers and the like are indented; perf's warnings come first or last.
    if (indented || (!import->writer && script->titles++ < MAX_TITLE_LINES) ||
        text_starts_with(line, "PERF_RECORD_"))
        return NULL;
    if (input_line_is_unfinished(import->input)) {
        import_cut_short(import, "it ends inside a sample");
        return NULL;
    }
    return error_new("expected a sample, as in: sqlite3 1234 [001] 56.789012: 1001001 cpu-clock:");
}

static void script_cleanup(struct script *script)
{
    vector_free(&script->frames);
    string_list_cleanup(&script->inlined);
}

static struct error *script_run(struct import *import)
{
    SCOPED(script) struct script script = {.import = import};
    info_set(&import->facts, "sources", "cpu");
    for (char *line; (line = input_line(import->input));)
        TRY_IN(read_line(&script, line), "line %" PRIu64, input_line_number(import->input));
    TRY(end_sample(&script));
    if (script.has_no_periods)
        info_set(&import->facts, "import.no_periods", "1");
    if (!script.has_chains)
        import_note(import, "The samples have no call stacks, so totals leave out callees.");
    return NULL;
}

const struct importer importer_perf_script = {"perf-script", "the text that `perf script` prints",
                                              script_recognise, script_run};
