#include "pipeline/pointers.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/ranks.h"
#include "base/text.h"
#include "pipeline/captured.h"

// Anything less is not worth a line.
#define LEAST_RATIO 0.02
#define OWN_LINE_FACTOR 4
#define LEAST_DELAY_NS MILLISECONDS(1)
#define LEAST_LEAK_BYTES MIB(1)
#define LEAST_MAPPED_BYTES MIB(16)
enum {
    LEAST_FOR_TAIL = 200,
    LEAST_REPEATS = 1000
};

// Takes the rows of one table.
struct reader {
    const struct rule *rule;
    const struct report_request *request;
    const struct captured_table *table;
    size_t row;
    double elapsed_ns;
    struct pointer best;
    double best_rank;
    double sums[4];
    bool ends_view; // the view's later rules would add nothing
};

struct rule {
    const char *view;
    const char *table;
    bool (*take)(struct reader *reader); // false once it has seen enough
    void (*finish)(struct reader *reader);
};

// 0 if it is not known.
static double number(const struct reader *reader, const char *name)
{
    double value = captured_value(reader->table, reader->row, name);
    return isnan(value) ? 0 : value;
}

static const char *text(const struct reader *reader, const char *name)
{
    return captured_text(reader->table, reader->row, name);
}

#define DURATION(ns) duration_text((uint64_t)fmin(ns, 0x1p63)).text
#define PERCENT(ratio) percent_text(ratio).text

struct offer {
    double ratio;
    const char *command; // what follows "sonde report"
    const char *word;    // which ends the command, or NULL
    double rank;         // among the offers of one table; 0 means the ratio
};

static void offer(struct reader *reader, struct offer offered, const char *format, ...)
    PRINTF_LIKE(3, 4);
static void offer(struct reader *reader, struct offer offered, const char *format, ...)
{
    double rank = offered.rank > 0 ? offered.rank : offered.ratio;
    if (!(offered.ratio >= LEAST_RATIO) || rank <= reader->best_rank)
        return;
    free(reader->best.finding);
    free(reader->best.command);
    struct buffer command = {0};
    buffer_format(&command, "sonde report %s%s", offered.command, offered.word ? " " : "");
    if (offered.word)
        text_append_shell_word(&command, offered.word);
    buffer_append_text(&command, reader->request->selection ?: "");
    reader->best = (struct pointer){fmin(offered.ratio, 1), reader->rule->view,
                                    FORMAT_ARGUMENTS(format), buffer_text(&command)};
    reader->best_rank = rank;
}

static bool take_function(struct reader *reader)
{
    double ratio = number(reader, "self_ratio");
    const char *function = text(reader, "function");
    // A row for time that was not sampled has no callers.
    if (captured_value(reader->table, reader->row, "self_samples") == 0 && *function == '[') {
        offer(reader, (struct offer){ratio, "cpu"}, "%s of the CPU time is %s.", PERCENT(ratio),
              function);
        return false;
    }
    // A second --focus would widen the user's.
    struct offer callers = reader->request->filter.focus.count
                               ? (struct offer){ratio, "cpu --table callers"}
                               : (struct offer){ratio, "cpu --table callers --focus", function};
    offer(reader, callers, "%s of the samples are in %s itself.", PERCENT(ratio), function);
    return false;
}

// Lines of Python, Java or JavaScript. Those of a library are the answer only by a wide margin.
static bool take_line(struct reader *reader)
{
    double ratio = number(reader, "with_libraries_ratio");
    bool has_libraries = ratio - number(reader, "share_ratio") >= LEAST_RATIO;
    const char *function = text(reader, "function");
    reader->sums[0] += ratio;
    offer(reader,
          (struct offer){ratio, "cpu --table source --function", function,
                         number(reader, "is_own") > 0 ? OWN_LINE_FACTOR * ratio : ratio},
          "%s of the samples are at %s:%.0f, in %s%s.", PERCENT(ratio),
          path_base(text(reader, "file")), number(reader, "line"), function,
          has_libraries ? ", or in the libraries that this line calls" : "");
    return true;
}

// Where most time is under such lines, the hottest function is often a library's, with no name.
static void finish_lines(struct reader *reader)
{
    reader->ends_view = reader->best.finding && reader->sums[0] > 0.5;
}

static bool take_thread(struct reader *reader)
{
    reader->sums[0] += number(reader, "running_ns");
    reader->sums[1] += number(reader, "runnable_ns");
    reader->sums[2] += number(reader, "throttled_ns");
    reader->sums[3] = fmax(reader->sums[3], number(reader, "total_ns"));
    return true;
}

static void finish_threads(struct reader *reader)
{
    double wanted_ns = reader->sums[0] + reader->sums[1];
    double waited = reader->sums[1] / wanted_ns;
    double idle = 1 - wanted_ns / reader->sums[3];
    if (reader->sums[1] >= (double)LEAST_DELAY_NS)
        offer(reader, (struct offer){waited, "wall"},
              "Threads went without a CPU for %s of the time that they wanted one%s.",
              PERCENT(waited),
              reader->sums[2] > reader->sums[1] / 2 ? ", mostly by a CPU quota" : "");
    // A server waits for work, so this yields to a finding about its requests.
    if (idle > 0.5)
        offer(reader, (struct offer){idle / 2, "wall --table functions"},
              "For at least %s of the time, every thread was blocked.", PERCENT(idle));
}

static bool take_route(struct reader *reader)
{
    double max_ns = number(reader, "max_ns");
    double median_ns = number(reader, "p50_ns");
    bool has_tail = number(reader, "count") >= LEAST_FOR_TAIL;
    if (max_ns >= 2 * median_ns && median_ns > 0)
        offer(reader,
              (struct offer){1 - median_ns / max_ns, has_tail ? "explain --tail 99" : "explain",
                             .rank = max_ns - median_ns},
              "A transaction took %s, where the median of its route is %s.", DURATION(max_ns),
              DURATION(median_ns));
    return true;
}

static bool take_call(struct reader *reader)
{
    double max_ns = number(reader, "max_ns");
    double median_ns = number(reader, "p50_ns");
    const char *function = text(reader, "function");
    if (max_ns >= 2 * median_ns && max_ns - median_ns >= (double)LEAST_DELAY_NS)
        offer(
            reader,
            (struct offer){1 - median_ns / max_ns, "explain --call", function, max_ns - median_ns},
            "A call of %s took %s, where the median is %s.", function, DURATION(max_ns),
            DURATION(median_ns));
    double ratio = number(reader, "self_ns") / reader->elapsed_ns;
    offer(reader, (struct offer){ratio, "calls"}, "Calls of %s took %s, less their traced callees.",
          function, DURATION(number(reader, "self_ns")));
    return true;
}

static bool take_heap(struct reader *reader)
{
    double leaked = number(reader, "leaked_bytes");
    double allocations = number(reader, "allocations");
    double temporary = number(reader, "temporary_allocations") / allocations;
    double peak = number(reader, "peak_bytes");
    struct offer leaks = {leaked / fmax(leaked, peak), "heap --weight leaked"};
    if (leaked >= LEAST_LEAK_BYTES && leaked > peak)
        offer(reader, leaks, "%s were never freed, by processes that ran one after another.",
              size_text((uint64_t)fmin(leaked, 0x1p63)).text);
    else if (leaked >= LEAST_LEAK_BYTES)
        offer(reader, leaks, "%s were never freed, and the peak was %s.",
              size_text((uint64_t)fmin(leaked, 0x1p63)).text,
              size_text((uint64_t)fmin(peak, 0x1p63)).text);
    double mapped = number(reader, "mapped_peak_bytes");
    double mapped_ratio = mapped / (mapped + peak);
    if (mapped >= LEAST_MAPPED_BYTES)
        offer(reader,
              (struct offer){mapped_ratio, "heap --table mappings", .rank = 2 * mapped_ratio},
              "Up to %s was in memory from mmap(), beside the heap.",
              size_text((uint64_t)fmin(mapped, 0x1p63)).text);
    // At about 50 ns for each, they matter only where there are many.
    double cost = number(reader, "temporary_allocations") * 50 / reader->elapsed_ns;
    offer(reader, (struct offer){fmin(cost, temporary), "heap --weight temporary"},
          "%s of %s allocations were freed at once.", PERCENT(temporary),
          count_text((uint64_t)fmin(allocations, 0x1p63)).text);
    return false;
}

static bool take_wake_ups(struct reader *reader)
{
    offer(reader, (struct offer){number(reader, "total_ns") / reader->elapsed_ns, "sched"},
          "Woken threads waited %s in all for a CPU, and up to %s at once.",
          DURATION(number(reader, "total_ns")), DURATION(number(reader, "max_ns")));
    return false;
}

static bool take_syscall(struct reader *reader)
{
    double failures = number(reader, "failures");
    double ratio = failures / number(reader, "count");
    if (failures >= LEAST_REPEATS)
        offer(reader, (struct offer){ratio, "syscalls", .rank = failures},
              "%s of the %s calls of %s failed.", PERCENT(ratio),
              count_text((uint64_t)fmin(number(reader, "count"), 0x1p63)).text,
              text(reader, "syscall"));
    return true;
}

static bool take_file(struct reader *reader)
{
    double total_ns = number(reader, "total_ns");
    const char *path = text(reader, "path");
    if (*path == '/' && !text_starts_with(path, "/dev/"))
        offer(reader, (struct offer){total_ns / reader->elapsed_ns, "io"}, "I/O on %s took %s.",
              path, DURATION(total_ns));
    return true;
}

static const struct rule rules[] = {
    {"cpu", "lines", take_line, finish_lines},
    {"cpu", "functions", take_function},
    {"wall", "threads", take_thread, finish_threads},
    {"txn", "routes", take_route},
    {"calls", "functions", take_call},
    {"heap", "totals", take_heap},
    {"sched", "total", take_wake_ups},
    {"syscalls", "calls", take_syscall},
    {"io", "files", take_file},
};

static int compare_largest_first(const void *left, const void *right)
{
    return compare_leading_real(right, left);
}

// The table need not be in the summary, but must be able to apply the filters.
static const struct table_maker *find_table(const struct analysis *analysis,
                                            const struct rule *rule,
                                            const struct report_request *request)
{
    for (const struct table_maker *const *maker = analysis->tables; *maker; maker++) {
        if (text_equals(rule->view, analysis->view) &&
            text_equals(rule->table, (*maker)->table.name))
            return (*maker)->refuses & report_filters(request) ? NULL : *maker;
    }
    return NULL;
}

pointer_list pointers_find(const part_list *parts, const struct report_request *request,
                           const struct analysis_context *context)
{
    pointer_list pointers = {0};
    VECTOR_EACH(part, parts) {
        if (part->analysis->is_verdict)
            return pointers;
    }
    uint64_t elapsed_ns = excess_u64(min_u64(context->end_ns, context->filter->end_ns),
                                     max_u64(context->begin_ns, context->filter->begin_ns));
    VECTOR_EACH(part, parts) {
        if (part > parts->items && part[-1].analysis == part->analysis)
            continue;
        for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
            const struct table_maker *maker = find_table(part->analysis, rule, request);
            if (!maker)
                continue;
            SCOPED(captured) struct captured kept = {0};
            SCOPED(table_sink) struct table_sink *sink = captured_sink(&kept);
            part_write(&(struct report_part){part->analysis, part->state, maker}, sink);
            struct reader reader = {rule, request, kept.tables.items,
                                    .elapsed_ns = (double)max_u64(elapsed_ns, 1)};
            while (reader.row < reader.table->row_count && rule->take(&reader))
                reader.row++;
            if (rule->finish)
                rule->finish(&reader);
            if (reader.best.finding)
                vector_push(&pointers, reader.best);
            if (reader.ends_view)
                break;
        }
    }
    vector_sort(&pointers, compare_largest_first);
    return pointers;
}

void pointers_write(const pointer_list *pointers, size_t limit, struct table_sink *sink)
{
    static const struct column columns[] = {
        {"view", COLUMN_TEXT, COLUMN_KEY},
        {"share_ratio", COLUMN_RATIO, COLUMN_DETAIL},
        {"finding", COLUMN_TEXT},
        {"command", COLUMN_TEXT},
        {"text", COLUMN_TEXT, COLUMN_LABEL},
        {0},
    };
    static const struct table table = {POINTERS_TABLE, "Largest findings", columns, TABLE_PROSE};
    sink->begin(sink, &table);
    for (size_t i = 0; i < pointers->count && i < limit; i++) {
        const struct pointer *pointer = &pointers->items[i];
        SCOPED(memory) char *line = string_format("%s See: %s", pointer->finding, pointer->command);
        if (!SINK_ROW(sink, cell_text(pointer->view), cell_real(pointer->ratio),
                      cell_text(pointer->finding), cell_text(pointer->command), cell_text(line)))
            break;
    }
    table_sink_end(sink);
}

void pointer_list_cleanup(pointer_list *pointers)
{
    VECTOR_EACH(pointer, pointers) {
        free(pointer->finding);
        free(pointer->command);
    }
    vector_free(pointers);
}
