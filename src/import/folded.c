// Folded stacks: "comm;outermost;...;leaf COUNT". A frame may be "module`function", and may end
// with _[k] (kernel), _[j] (JIT), _[i] (inlined) or _[w] (waker).
// Limits: those of input.h and samples.h, and 2^26 lines.
#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "import/samples.h"

enum {
    MAX_ROWS = 1 << 26,
    MAX_TITLE_LINES = 8,
    MAX_DECIMALS = 9
};

struct amount {
    uint64_t whole;
    double fraction;
    int decimals;
};

struct row {
    struct amount amount;
    stack_id stack;
    thread_id thread;
    enum stack_ending ending;
};

struct folded {
    struct import *import;
    VECTOR(struct row) rows;
    u32_vector frames;
    size_t titles;
    size_t with_two_counts;
    int decimals;
};

// Cuts the number off the end of a trimmed line.
static bool take_amount(char *line, struct amount *amount)
{
    char *number = line + strlen(line);
    while (number > line && !isblank((unsigned char)number[-1]))
        number--;
    size_t digits = strspn(number, "0123456789");
    char *point = number + digits;
    bool has_point = *point == '.' || *point == ',';
    size_t decimals = has_point ? strspn(point + 1, "0123456789") : 0;
    // "1,234" may have a separator of thousands.
    if (number == line || !digits || digits > 18 || point[has_point + decimals] ||
        (*point == ',' && decimals == 3))
        return false;
    while (decimals && point[decimals] == '0')
        decimals--;
    *amount = (struct amount){.whole = strtoull(number, NULL, 10)};
    if (decimals) {
        *point = '.';
        amount->fraction = strtod(point, NULL);
        amount->decimals = (int)min_u64(decimals, MAX_DECIMALS);
    }
    *number = 0;
    text_trim(line);
    return true;
}

static bool is_stack_line(char *line)
{
    struct amount amount;
    line = text_trim(line);
    return (strchr(line, ';') && strlen(line) > INPUT_HEAD_BYTES / 2) ||
           (take_amount(line, &amount) && (strchr(line, ';') || !strpbrk(line, " \t=:")));
}

static bool folded_recognise(const struct input_head *head)
{
    return input_head_has_line(head, MAX_TITLE_LINES, is_stack_line);
}

static frame_id parse_frame(struct import *import, char *name)
{
    enum frame_kind kind = FRAME_NAMED;
    const char *module = NULL;
    size_t length = strlen(name);
    char *suffix = length > 4 ? name + length - 4 : NULL;
    if (suffix && text_starts_with(suffix, "_[") && strchr("kjiw", suffix[2]) && suffix[3] == ']') {
        kind = suffix[2] == 'k' ? FRAME_KERNEL : suffix[2] == 'j' ? FRAME_JIT : FRAME_NAMED;
        module = kind == FRAME_KERNEL ? "[kernel]" : kind == FRAME_JIT ? "[jit]" : NULL;
        *suffix = 0;
    }
    char *mark = name + strcspn(name, "`:<( ");
    if (*mark == '`' && mark > name) {
        *mark = 0;
        module = name;
        name = mark + 1;
    }
    return import_function(import, kind, name, module);
}

static struct error *add_row(struct folded *folded, char *line, struct amount amount)
{
    struct import *import = folded->import;
    if (folded->rows.count == MAX_ROWS)
        return error_new("there are more than the limit of %d lines", MAX_ROWS);
    char *comm = text_trim(strsep(&line, ";"));
    thread_id thread = import_thread(import, 0, 0, comm);
    // A line of one name has nothing else to stand for the function.
    if (!line)
        line = comm;
    const char *space = strrchr(line, ' ');
    folded->with_two_counts += space && !space[1 + strspn(space + 1, "0123456789")];
    folded->frames.count = 0;
    for (char *name; (name = strsep(&line, ";"));)
        vector_push(&folded->frames, parse_frame(import, text_trim(name)));
    struct sample_event sample;
    TRY(import_stack(import, &folded->frames, &sample));
    vector_push(&folded->rows, (struct row){amount, (stack_id)sample.stack, thread,
                                            (enum stack_ending)sample.ending});
    if (amount.decimals > folded->decimals)
        folded->decimals = amount.decimals;
    return NULL;
}

static struct error *read_line(struct folded *folded, char *line)
{
    struct import *import = folded->import;
    if (!*line || *line == '#')
        return NULL;
    struct amount amount;
    bool counted = take_amount(line, &amount);
    bool may_be_title = !folded->rows.count && folded->titles < MAX_TITLE_LINES;
    if (may_be_title && counted && !strchr(line, ';') && (folded->titles || strchr(line, ' ')))
        import_note(import, "Line %" PRIu64 " was taken for a title.",
                    input_line_number(import->input));
    else if (counted)
        return add_row(folded, line, amount);
    else if (folded->rows.count && input_line_is_unfinished(import->input))
        import_cut_short(import, "its last line has no count");
    else if (!may_be_title || (strchr(line, ';') && !text_starts_with(line, "sep=")))
        return error_new("expected frames, a space and a count, as in: main;work 12");
    folded->titles++;
    return NULL;
}

static struct error *emit_rows(const struct folded *folded)
{
    struct import *import = folded->import;
    uint64_t scale = (uint64_t)llround(pow(10, folded->decimals));
    if (scale > 1)
        import_note(import, "The counts have fractions, so all were multiplied by %" PRIu64 ".",
                    scale);
    if (folded->rows.count > 2 && folded->with_two_counts == folded->rows.count)
        return error_new("each line has two counts, as for a differential flame graph; keep one");
    struct sample_event sample = {.cpu = UNKNOWN_CPU};
    TRY(import_sampled_event(import, "samples", &sample.event));
    double total = 0;
    VECTOR_EACH(row, &folded->rows) {
        total += ((double)row->amount.whole + 1) * (double)scale;
        if (total > MAX_IMPORTED_WEIGHT)
            return error_new("the counts add up to more than the limit of %g", MAX_IMPORTED_WEIGHT);
        sample.stack = row->stack;
        sample.ending = row->ending;
        sample.merged = sample.weight =
            row->amount.whole * scale + (uint64_t)llround(row->amount.fraction * (double)scale);
        if (sample.merged)
            import_emit(import, EVENT_SAMPLE, 0, row->thread, &sample);
    }
    return NULL;
}

static void folded_cleanup(struct folded *folded)
{
    vector_free(&folded->rows);
    vector_free(&folded->frames);
}

static struct error *folded_run(struct import *import)
{
    import_begin_totals(import);
    SCOPED(folded) struct folded folded = {.import = import};
    for (char *line; (line = input_line(import->input));)
        TRY_IN(read_line(&folded, text_trim(line)), "line %" PRIu64,
               input_line_number(import->input));
    return folded.rows.count ? emit_rows(&folded) : error_new("it holds no stacks");
}

const struct importer importer_folded = {"folded", "folded stacks, one to a line with its count",
                                         folded_recognise, folded_run};
