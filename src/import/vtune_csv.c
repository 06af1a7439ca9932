// `vtune -report hotspots -format csv` and `-report top-down`. Columns are found by name, times are
// seconds, and in a top-down report each leading space is one level.
// Limits: those of input.h and samples.h, and 1,024 columns.
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "import/samples.h"
#include "import/vtune.h"

#define SEPARATORS "\t,;|"
#define MAX_SECONDS 1e8
enum {
    MAX_COLUMNS = 1024,
    MAX_TITLE_LINES = 200
};

enum role {
    ROLE_STACK,
    ROLE_FUNCTION,
    ROLE_SELF_TIME,
    ROLE_MODULE,
    ROLE_FILE,
    ROLE_LINE,
    ROLE_PROCESS,
    ROLE_PID,
    ROLE_TID,
    ROLE_COUNT
};

// For each role, the better name comes first.
static const struct {
    enum role role;
    const char *name;
} headings[] = {
    {ROLE_STACK, "Function Stack"},
    {ROLE_STACK, "Source Function Stack"},
    {ROLE_FUNCTION, "Function"},
    {ROLE_FUNCTION, "Source Function"},
    {ROLE_FUNCTION, "Function (Full)"},
    {ROLE_SELF_TIME, "CPU Time:Self"},
    {ROLE_SELF_TIME, "CPU Time: Self"},
    {ROLE_SELF_TIME, "CPU Time"},
    {ROLE_MODULE, "Module"},
    {ROLE_FILE, "Source File"},
    {ROLE_LINE, "Source Line"},
    {ROLE_PROCESS, "Process"},
    {ROLE_PID, "PID"},
    {ROLE_TID, "TID"},
};

struct report {
    struct import *import;
    char separator; // 0 until the headings have been read
    size_t column_count;
    int columns[ROLE_COUNT];
    VECTOR(char *) fields;
    size_t indent;   // of the first field
    u32_vector path; // the stack at each level
    bool has_total;  // the first row is "Total", which is no function
    uint64_t event;
};

static void report_cleanup(struct report *report)
{
    vector_free(&report->fields);
    vector_free(&report->path);
}

// Unquotes one field in place, and moves on to the next, or to NULL.
static char *take_field(char **rest, char separator)
{
    char *field = *rest;
    char *in = field + strspn(field, " ");
    char *out = in;
    for (bool quoted = *in == '"' && in++; quoted; in++) {
        if (!*in)
            return NULL;
        quoted = *in != '"' || in[1] == '"';
        in += quoted && *in == '"';
        if (quoted)
            *out++ = *in;
    }
    while (*in && *in != separator)
        *out++ = *in++;
    *rest = *in ? in + 1 : NULL;
    *out = 0;
    return field;
}

static struct error *split_fields(struct report *report, char *line, char separator)
{
    report->fields.count = 0;
    while (line) {
        char *field = take_field(&line, separator);
        if (!field)
            return error_new("a quotation mark is not closed");
        if (report->fields.count == MAX_COLUMNS)
            return error_new("there are more than the limit of %d columns", MAX_COLUMNS);
        if ((int)report->fields.count == report->columns[ROLE_STACK])
            report->indent = strspn(field, " ");
        vector_push(&report->fields, text_trim(field));
    }
    return NULL;
}

// Sets the separator if this is the line of headings.
static void read_headings(struct report *report, const char *line)
{
    for (const char *separator = SEPARATORS; *separator && strcasestr(line, "CPU Time");
         separator++) {
        SCOPED(memory) char *copy = string_copy(line);
        memset(report->columns, -1, sizeof report->columns);
        if (error_discard(split_fields(report, copy, *separator)))
            continue;
        for (size_t i = COUNT_OF(headings); i-- > 0;) {
            for (size_t column = report->fields.count; column-- > 0;) {
                if (strcasecmp(report->fields.items[column], headings[i].name) == 0)
                    report->columns[headings[i].role] = (int)column;
            }
        }
        if (report->columns[ROLE_STACK] >= 0 || report->columns[ROLE_FUNCTION] >= 0) {
            report->separator = *separator;
            report->column_count = report->fields.count;
            while (!*report->fields.items[report->column_count - 1])
                report->column_count--;
            return;
        }
    }
}

static bool is_headings(char *line)
{
    SCOPED(report) struct report report = {0};
    read_headings(&report, line);
    return report.separator != 0;
}

static bool csv_recognise(const struct input_head *head)
{
    return input_head_has_line(head, MAX_TITLE_LINES, is_headings);
}

static const char *field_of(const struct report *report, enum role role)
{
    const char *text = report->columns[role] < 0 ? "" : report->fields.items[report->columns[role]];
    return text_equals(text, "[Unknown]") ? "" : text;
}

// The last point or comma is the decimal one, and any others part thousands.
static struct error *parse_seconds(const char *text, uint64_t *ns)
{
    char plain[64] = {0};
    size_t length = 0;
    for (const char *at = text; *at && length + 1 < sizeof plain; at++) {
        if (*at != '.' && *at != ',')
            plain[length++] = *at;
        else if (!strpbrk(at + 1, ".,"))
            plain[length++] = '.';
    }
    char *end;
    double seconds = strtod(plain, &end);
    if (end == plain || (*end && !text_equals(end, "s")) ||
        !(seconds >= 0 && seconds <= MAX_SECONDS))
        return error_new("'%.40s' is not a time in seconds%s", text,
                         *end == '%' ? "; report with -show-as values" : "");
    *ns = (uint64_t)llround(seconds * 1e9);
    return NULL;
}

static struct error *find_stack(struct report *report, stack_id *stack)
{
    struct import *import = report->import;
    bool top_down = report->columns[ROLE_STACK] >= 0;
    const char *function = field_of(report, top_down ? ROLE_STACK : ROLE_FUNCTION);
    size_t level = top_down ? report->indent : 0;
    if (level > report->path.count || (report->has_total && !level))
        return error_new("its indentation does not follow from the line before; each leading "
                         "space is one level");
    if (level >= MAX_IMPORTED_DEPTH)
        return error_new("a stack is deeper than the limit of %d frames", MAX_IMPORTED_DEPTH);
    bool is_total = top_down && !report->path.count && text_equals(function, "Total");
    report->has_total |= is_total;
    frame_id frame = import_source_line(import, FRAME_NAMED, function,
                                        field_of(report, ROLE_MODULE), field_of(report, ROLE_FILE),
                                        (uint32_t)strtoul(field_of(report, ROLE_LINE), NULL, 10));
    *stack =
        catalog_intern_stack(import->catalog, level ? report->path.items[level - 1] : 0, frame);
    report->path.count = level;
    vector_push(&report->path, is_total ? 0 : *stack);
    return NULL;
}

static struct error *read_row(struct report *report, char *line)
{
    TRY(split_fields(report, line, report->separator));
    size_t count = report->fields.count;
    while (count > report->column_count && !*report->fields.items[count - 1])
        count--;
    if (count != report->column_count)
        return error_new("it has %zu fields, and there are %zu headings%s", count,
                         report->column_count,
                         count > report->column_count && report->separator == ','
                             ? "; with decimal commas, report with -csv-delimiter semicolon"
                             : "");
    // A spreadsheet's own sum.
    if (report->columns[ROLE_STACK] < 0 && report->path.count && !*field_of(report, ROLE_MODULE) &&
        strcasecmp(field_of(report, ROLE_FUNCTION), "Total") == 0)
        return NULL;
    struct sample_event sample = {
        .ending = STACK_UNCHECKED, .cpu = UNKNOWN_CPU, .event = report->event};
    stack_id stack = 0;
    TRY(parse_seconds(field_of(report, ROLE_SELF_TIME), &sample.weight));
    TRY(find_stack(report, &stack));
    sample.stack = stack;
    sample.merged = (sample.weight + MILLISECONDS(1) / 2) / MILLISECONDS(1);
    thread_id thread = import_thread(
        report->import, (uint32_t)strtoul(field_of(report, ROLE_PID), NULL, 10),
        (uint32_t)strtoul(field_of(report, ROLE_TID), NULL, 10), field_of(report, ROLE_PROCESS));
    if (sample.weight)
        import_emit(report->import, EVENT_SAMPLE, 0, thread, &sample);
    return NULL;
}

static struct error *read_line(struct report *report, struct input *input, char *line)
{
    // VTune prints its progress among the rows, if both go to one stream.
    if (!line[strspn(line, " " SEPARATORS)] || text_starts_with(line, "vtune: ") ||
        text_starts_with(line, "amplxe: "))
        return NULL;
    if (!report->separator) {
        read_headings(report, line);
        if (report->separator && report->columns[ROLE_SELF_TIME] < 0)
            return error_new("there is no column 'CPU Time:Self'; report with -column "
                             "'CPU Time:Self,Module'");
        return NULL;
    }
    struct error *error = read_row(report, line);
    if (error && input_line_is_unfinished(input) && report->path.count &&
        report->fields.count < report->column_count) {
        error_destroy(MOVE(error));
        import_cut_short(report->import, "its last row lacks fields");
    }
    return error;
}

struct error *vtune_read_report(struct import *import, struct input *input)
{
    SCOPED(report) struct report report = {.import = import};
    import_begin_totals(import);
    TRY(import_sampled_event(import, "cpu-clock", &report.event));
    for (char *line; (line = input_line(input));)
        TRY_IN(read_line(&report, input, line), "line %" PRIu64, input_line_number(input));
    TRY(input_check(input));
    if (!report.path.count)
        return error_new("VTune's report has no %s", report.separator ? "rows" : "CPU times");
    import_note(import, "VTune reports times, not samples: each millisecond is counted as one.");
    if (report.columns[ROLE_STACK] < 0)
        import_note(import, "A hotspots report has no call stacks, so totals leave out callees. "
                            "A top-down report has them.");
    return NULL;
}

static struct error *csv_run(struct import *import)
{
    return vtune_read_report(import, import->input);
}

const struct importer importer_vtune_csv = {
    "vtune-csv", "VTune's hotspots or top-down report, as CSV", csv_recognise, csv_run};
