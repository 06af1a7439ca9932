// Tables: the only thing that analyses and renderers share. An analysis pushes rows into a sink,
// most important first, so no table has to exist in memory.
#pragma once

#include <math.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/units.h"

enum column_type {
    COLUMN_TEXT,
    COLUMN_ID, // a number that names something: a pid, a line, a CPU
    COLUMN_COUNT,
    COLUMN_NS,
    COLUMN_BYTES,
    COLUMN_RATIO, // 1 is everything
    COLUMN_DEPTH, // of this row in a tree; people see it as the indentation of the label
    COLUMN_STACK,
    COLUMN_LIST, // of ids
    COLUMN_REAL, // any other number: a coefficient, a rate
    COLUMN_BOOL,
};

enum column_flag {
    COLUMN_KEY = 1,      // keys together identify a row
    COLUMN_MEASURE = 2,  // can be compared between rows of equal keys
    COLUMN_DETAIL = 4,   // for scripts; left out of text
    COLUMN_WEIGHT = 8,   // what a flame graph of this table is drawn by
    COLUMN_LABEL = 16,   // may be long, so text puts it last
    COLUMN_HEADING = 32, // the same for runs of rows, so text puts it above each run
    COLUMN_SPARSE = 64,  // mostly zero or false, which text leaves blank
    COLUMN_SIGNED = 128, // a change: counts, durations and bytes take cell_signed(); text shows "+"
    COLUMN_FRACTIONAL = 256, // a duration that takes cell_real(), for parts of a nanosecond
    COLUMN_IF_MIXED = 512,   // a language: a detail that text shows if the rows have several
};

struct column {
    const char *name; // with its unit: _ns, _bytes, _ratio
    enum column_type type;
    unsigned flags;
};

// What a table of functions ends with. The second is for tables that show a file or one function.
// clang-format off
#define LANGUAGE_COLUMN {"language", COLUMN_TEXT, COLUMN_DETAIL | COLUMN_IF_MIXED}
#define LANGUAGE_DETAIL_COLUMN {"language", COLUMN_TEXT, COLUMN_DETAIL}
// clang-format on

enum table_flag {
    TABLE_ON_REQUEST = 1, // made only when asked for by name
    TABLE_LISTING = 2,    // in an order of its own and read whole, so text shows every row
    TABLE_IN_SUMMARY = 4,
    TABLE_PROSE = 64,        // text shows only each row's label, as a paragraph
    TABLE_FOR_SCRIPTS = 128, // in text, made only when asked for by name
    TABLE_FACTS = 8,         // names and values, which text shows without headings
    TABLE_UNCUT = 16,        // text lets its lines run past the edge of the terminal
    TABLE_BY_INTERVAL = 32,  // made when asked for by name, or when an interval is given
};

enum {
    MAX_TABLE_COLUMNS = 32
};

struct table {
    const char *name;
    const char *title;
    const struct column *columns; // ends with a NULL name
    unsigned flags;
    const char *weighs; // what its weight column measures, where that name does not say; or NULL
};

enum step_kind {
    STEP_USER,
    STEP_KERNEL,
    STEP_JIT,
    STEP_MARKER,
    STEP_PYTHON,
    STEP_JAVA,
    STEP_GO,
    STEP_JAVASCRIPT,
    STEP_KIND_COUNT
};

// Whether it is of a language whose functions have lines, but no machine code in a file.
static inline bool step_kind_is_source(enum step_kind kind)
{
    return kind == STEP_PYTHON || kind == STEP_JAVA || kind == STEP_JAVASCRIPT;
}

// How tables and pictures show a kind.
struct step_style {
    const char *name; // as scripts and the page know it
    const char *title;
    const char *colour;   // one of the Firefox Profiler's
    uint8_t palette[6];   // red, green and blue at the least, and how much a name may add to each
    const char *language; // for that column; NULL if it is not known
};

extern const struct step_style step_styles[STEP_KIND_COUNT];

// A stack in a cell: its leaf, linked to its callers.
struct stack_step {
    const struct stack_step *caller;
    const char *function;
    enum step_kind kind;
    unsigned roles;     // see read/roles.h
    const char *module; // may be NULL
};

// Pointers in a cell need only last until the row has been written.
struct cell {
    bool known;
    union {
        const char *text;
        uint64_t number;
        int64_t signed_number;
        double ratio; // also a real
        const struct stack_step *stack;
        const u64_vector *list;
    };
};

#define CELL_UNKNOWN ((struct cell){.known = false})

// NULL and "" are unknown.
static inline struct cell cell_text(const char *text)
{
    return (struct cell){.known = text && *text, .text = text};
}

static inline struct cell cell_number(uint64_t number)
{
    return (struct cell){.known = true, .number = number};
}

static inline struct cell cell_number_if(bool known, uint64_t number)
{
    return (struct cell){.known = known, .number = number};
}

static inline struct cell cell_share(uint64_t part, uint64_t whole)
{
    return (struct cell){.known = whole != 0, .ratio = whole ? (double)part / (double)whole : 0};
}

static inline struct cell cell_signed(int64_t number)
{
    return (struct cell){.known = true, .signed_number = number};
}

// For a real or a ratio. NaN and the infinities are unknown.
static inline struct cell cell_real(double value)
{
    return (struct cell){.known = isfinite(value), .ratio = value};
}

static inline struct cell cell_bool(bool value)
{
    return (struct cell){.known = true, .number = value};
}

static inline struct cell cell_stack(const struct stack_step *leaf)
{
    return (struct cell){.known = leaf != NULL, .stack = leaf};
}

static inline struct cell cell_list(const u64_vector *list)
{
    return (struct cell){.known = true, .list = list};
}

// How far a report can be trusted. An unknown ratio is NaN.
struct quality {
    uint64_t samples;
    const char *sample_noun; // NULL means "samples"
    double whole_stack_ratio;
    double joined_stack_ratio;
    double late_stack_ratio; // these are among the whole ones
    double unread_stack_ratio;
    double named_frame_ratio;
    double cpu_coverage_ratio;
    uint64_t lost_events;
    bool cut_short;
    string_list notes;    // what is missing, and what would improve it
    size_t warning_count; // that many of the first notes say that the figures may be wrong
};

#define UNKNOWN_QUALITY                          \
    ((struct quality){.whole_stack_ratio = NAN,  \
                      .joined_stack_ratio = NAN, \
                      .late_stack_ratio = NAN,   \
                      .unread_stack_ratio = NAN, \
                      .named_frame_ratio = NAN,  \
                      .cpu_coverage_ratio = NAN})

enum {
    QUALITY_RATIOS = 6
};

struct named_ratio {
    const char *name; // as scripts know it
    double value;
};

void quality_note(struct quality *quality, const char *format, ...) PRINTF_LIKE(2, 3);
// A note that must be read before the figures, so a report starts with it.
void quality_warn(struct quality *quality, const char *format, ...) PRINTF_LIKE(2, 3);
void quality_list_ratios(const struct quality *quality, struct named_ratio ratios[QUALITY_RATIOS]);
// The figures, without the notes, in a line. The caller frees it.
char *quality_line(const struct quality *quality);

struct report_head {
    const char *view;
    const struct quality *quality; // NULL where the report is not about a recording
    const char *subject;           // what was recorded, in a line
    bool tables_lead;              // text shows the subject and the quality last
    bool notes_only;               // text shows nothing of the quality but its notes
    bool quality_is_late;          // it is complete only when the sink is closed
    const char *title;   // for exports: the subject without a command's arguments; may be NULL
    const char *filters; // as options; NULL if there are none
};

// Calls come in this order: open, then for each table begin, rows and end, then close.
// A sink is a heap block that starts with this struct. `open`, `end` and `cleanup` may be NULL.
struct table_sink {
    void (*open)(struct table_sink *sink, const struct report_head *head);
    void (*begin)(struct table_sink *sink, const struct table *table);
    // False once the sink wants no more rows of this table.
    bool (*row)(struct table_sink *sink, const struct cell *cells);
    void (*end)(struct table_sink *sink);
    MUST_USE struct error *(*close)(struct table_sink *sink);
    void (*cleanup)(struct table_sink *sink);
};

void table_sink_open(struct table_sink *sink, const struct report_head *head);
void table_sink_end(struct table_sink *sink);
void table_sink_destroy(struct table_sink *sink);
DEFINE_SCOPED(table_sink)

#define SINK_ROW(sink, ...) ((sink)->row(sink, (const struct cell[]){__VA_ARGS__}))

size_t table_column_count(const struct table *table);
// The first column of that type, or -1.
int table_find_type(const struct table *table, enum column_type type);
// The first column with that flag, or -1.
int table_find_flag(const struct table *table, enum column_flag flag);

// For people: "self_ratio" becomes "self %", and "total_ns" becomes "total".
struct short_text column_heading(const struct column *column);
// A cell of a numeric column as a real; NaN if it is unknown or no number.
double cell_value(const struct column *column, struct cell cell);
// A known number or boolean as JSON and CSV write it.
struct short_text cell_literal(const struct column *column, struct cell cell);
// The same for people, with its unit.
struct short_text cell_readable(const struct column *column, struct cell cell);

typedef VECTOR(const struct stack_step *) step_vector;
// Replaces `steps` with the stack's steps, outermost first.
void stack_unroll(const struct stack_step *leaf, step_vector *steps);
// Appends the items of a list, or the functions of a stack from the outermost in.
void cell_join(struct buffer *out, enum column_type type, struct cell cell, const char *separator);
