// sonde's own SQL functions and virtual tables. Free text would test little but SQLite's parser,
// and may never end, so the input chooses statements and the values in them. Each statement
// compares two ways to one answer, and its first column is 1 if they agree.
#include <inttypes.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/text.h"
#include "fuzz.h"
#include "query/query.h"

enum {
    NOISE_BYTES = 128
};

#define CHOOSE(in, list) ((list)[cursor_u8(in) % COUNT_OF(list)])

// A literal of any type. Times, thread ids and stacks of the recording are among the numbers.
static void add_value(struct buffer *sql, struct cursor *in)
{
    static const char *const edges[] = {"NULL",
                                        "-1",
                                        "0",
                                        "100",
                                        "1e999",
                                        "-1e999",
                                        "-0.5",
                                        "''",
                                        "9223372036854775807",
                                        "-9223372036854775808",
                                        "4294967297",
                                        "'*'",
                                        "'main;a;b'",
                                        "'12'"};
    static const char *const columns[] = {"time_ns", "tid", "time_ns - 0.5", "time_ns + 0.5"};
    uint8_t how = cursor_u8(in) % 6;
    if (how == 0) {
        buffer_append_text(sql, CHOOSE(in, edges));
    } else if (how == 1) {
        buffer_format(sql, "%u", cursor_u8(in));
    } else if (how == 2) {
        buffer_format(sql, "%" PRId64, (int64_t)cursor_u64(in));
    } else if (how == 3) {
        const char *column = CHOOSE(in, columns);
        buffer_format(sql, "(SELECT %s FROM events LIMIT 1 OFFSET %u)", column, cursor_u8(in));
    } else {
        size_t size = cursor_u8(in) % 24;
        size = min_u64(size, cursor_left(in));
        SCOPED(memory) char *hex = text_hex(cursor_bytes(in, size), size);
        buffer_format(sql, how == 4 ? "CAST(x'%s' AS TEXT)" : "x'%s'", hex);
    }
}

// A unary plus keeps a test from the virtual table. It also drops the column's affinity, which the
// cast gives back.
static void add_tests(struct buffer *sql, struct cursor *in, bool is_hidden)
{
    static const char *const columns[] = {"time_ns", "pid", "tid", "begin_ns"};
    static const char *const operators[] = {"<", "<=", "=", ">=", ">", "!=", "IS"};
    static const char *const joiners[] = {" AND ", " AND ", " OR "};
    static const char *const tables[] = {"wait",   "thread_state", "call",   "cpu_time",
                                         "sample", "probe",        "events", "heap_alloc"};
    size_t table = cursor_u8(in) % COUNT_OF(tables);
    bool has_span = table < 4;
    buffer_format(sql, "(SELECT count(*) || ' ' || total(time_ns) FROM %s WHERE ", tables[table]);
    for (int left = 1 + cursor_u8(in) % 3; left--;) {
        const char *column = columns[cursor_u8(in) % (COUNT_OF(columns) - !has_span)];
        buffer_format(sql, is_hidden ? "CAST(+%s AS INTEGER)" : "%s", column);
        buffer_format(sql, " %s ", CHOOSE(in, operators));
        add_value(sql, in);
        buffer_append_text(sql, left ? CHOOSE(in, joiners) : ")");
    }
}

static void ask_scans(struct buffer *sql, struct cursor *in)
{
    struct cursor again = *in;
    add_tests(sql, in, false);
    buffer_append_text(sql, " = ");
    add_tests(sql, &again, true);
}

static void ask_stacks(struct buffer *sql, struct cursor *in)
{
    buffer_append_text(sql,
                       "stack_depth(s) = (SELECT count(*) FROM frames(s)) AND "
                       "leaf(s) IS stack_at(s, 0) AND "
                       "stack_at(s, -1) IS (SELECT function FROM frames(s) ORDER BY -depth) AND "
                       "(caller_of(s, v) IS NULL OR stack_has(s, v)), "
                       "stack_text(s, v), stack_at(s, v), user_leaf(s), size_text(v), "
                       "duration_text(v) FROM (SELECT ");
    add_value(sql, in);
    buffer_append_text(sql, " AS s, ");
    add_value(sql, in);
    buffer_append_text(sql, " AS v)");
}

static void ask_percentile(struct buffer *sql, struct cursor *in)
{
    buffer_append_text(sql, "percentile(column1, ");
    add_value(sql, in);
    buffer_append_text(sql, ") BETWEEN percentile(column1, 0) AND percentile(column1, 100) "
                            "FROM (VALUES (1)");
    for (int left = cursor_u8(in) % 5; left--;) {
        buffer_append_text(sql, ", (");
        add_value(sql, in);
        buffer_append_text(sql, ")");
    }
    buffer_append_text(sql, ")");
}

// Two cursors of one view's table at once.
static void ask_view(struct buffer *sql, struct cursor *in)
{
    static const char *const tables[] = {"cpu_stacks",  "wall_threads",   "txn_slowest", "io_files",
                                         "trace_spans", "explain_causes", "heap_sites"};
    const char *table = CHOOSE(in, tables);
    buffer_format(sql,
                  "NOT EXISTS (SELECT * FROM %s EXCEPT SELECT a.* FROM %s AS a, "
                  "(SELECT * FROM %s LIMIT 1) LIMIT ",
                  table, table, table);
    add_value(sql, in);
    buffer_append_text(sql, ")");
}

static bool expect_true(struct table_sink *sink, const struct cell *cells)
{
    assert(cells->known && cells->number == 1);
    return true;
}

static void begin_nothing(struct table_sink *sink, const struct table *table)
{
}

static struct error *close_nothing(struct table_sink *sink)
{
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const questions[])(struct buffer *, struct cursor *) = {
        ask_scans, ask_scans, ask_stacks, ask_stacks, ask_percentile, ask_view};
    // Noise after the input lets a short one make a whole statement.
    SCOPED(buffer) struct buffer choices = {0};
    buffer_append(&choices, data, size);
    uint64_t seed = XXH3_64bits(data, size);
    for (int i = 0; i < NOISE_BYTES; i++)
        vector_push(&choices, (uint8_t)next_random(&seed));
    struct cursor in = cursor_over(choices.items, choices.count);
    SCOPED(buffer) struct buffer sql = {0};
    // A stack's id means something once its events have been read.
    buffer_append_text(&sql, "SELECT stack > 0 FROM sample LIMIT 1;");
    for (int left = 4; left-- && cursor_left(&in) > NOISE_BYTES;) {
        buffer_append_text(&sql, "SELECT ");
        CHOOSE(&in, questions)(&sql, &in);
        buffer_append_text(&sql, ";");
    }
    static struct recording *recording;
    if (!recording)
        require(recording_open(file_open_regular(TESTS_DIRECTORY "/fixtures/sources-1.sonde"),
                               &recording));
    struct table_sink sink = {.begin = begin_nothing, .row = expect_true, .close = close_nothing};
    struct quality quality = UNKNOWN_QUALITY;
    SCOPED(error)
    struct error *error =
        query_run(recording, &(struct query_request){buffer_text(&sql)}, &sink, &quality);
    // A value may be refused, but a statement that SQLite cannot read would test nothing.
    assert(!error || (!strstr(error->message, "syntax") && !strstr(error->message, "no such")));
    string_list_cleanup(&quality.notes);
    return 0;
}
