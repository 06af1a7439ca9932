#include "cli/reading.h"

#include "cli/console.h"
#include "cli/result_file.h"

#define AT(member) offsetof(struct report_request, member)

const struct flag filter_flags[] = {
    {"pid", 0, FLAG_NUMBERS, AT(filter.pids), "LIST", "only these processes"},
    {"tid", 0, FLAG_NUMBERS, AT(filter.tids), "LIST", "only these threads"},
    {"comm", 0, FLAG_WORDS, AT(filter.comms), "PATTERN", "only threads with such a name"},
    {"cpus", 0, FLAG_NUMBERS, AT(filter.cpus), "LIST", "only these CPUs; for example 0,2-3"},
    {"begin", 0, FLAG_MOMENT, AT(filter.begin_ns), "DURATION",
     "only from this long after the start"},
    {"end", 0, FLAG_MOMENT, AT(filter.end_ns), "DURATION", "only up to this long after the start",
     .positive = true},
    {"focus", 0, FLAG_TEXTS, AT(filter.focus), "PATTERN",
     "only stacks through such a function; may repeat"},
    {"exclude-function", 0, FLAG_TEXTS, AT(filter.excluded_functions), "PATTERN",
     "drop stacks through such a function; may repeat"},
    {"exclude-source", 0, FLAG_TEXTS, AT(filter.excluded_sources), "PATTERN",
     "drop stacks through such a source file or folder; may repeat"},
    {"min", 0, FLAG_DURATION, AT(options.min_ns), "DURATION",
     "only rows with at least this much time"},
    {"max", 0, FLAG_DURATION, AT(options.max_ns), "DURATION",
     "only rows with at most this much time", .positive = true},
    {"interval", 0, FLAG_DURATION, AT(options.interval_ns), "DURATION",
     "add a table with a row for each such stretch of time", .positive = true},
    {"event", 0, FLAG_TEXT, AT(options.event), "NAME", "of several sampled events, use this one"},
    {"subtract-hooks", 0, FLAG_SWITCH, AT(options.subtract_hooks), NULL,
     "take the measured cost of tracing out of the times of calls"},
    {"weight", 0, FLAG_TEXT, AT(options.heap.weight), "WEIGHT",
     "rank and draw the heap by allocated, allocations, peak, leaked, temporary, growth or mapped",
     heap_weight_choices},
    {"all-frames", 0, FLAG_SWITCH, AT(options.all_frames), NULL,
     "show an interpreter's own frames, and an allocator's, such as malloc and std::vector"},
    {"suppressions", 0, FLAG_PATHS, AT(options.heap.suppression_files), "FILE",
     "drop the leaks that this file names, in LeakSanitizer's format; may repeat"},
    {0},
};

const struct flag naming_flags[] = {
    {"rename", 0, FLAG_SWITCH, AT(rename), NULL,
     "name frames again from the debug files that are here now"},
    {"symbols", 0, FLAG_PATHS, AT(options.symbol_directories), "DIR",
     "look here too for binaries and debug files; implies --rename; may repeat"},
    {"symfs", 0, FLAG_PATHS, AT(options.symbol_directories), "DIR",
     "the same, for a folder that mirrors the target's paths, as `sonde symfs` writes"},
    {"kallsyms", 0, FLAG_PATH, AT(kallsyms), "FILE",
     "name kernel frames from this copy of the target's /proc/kallsyms"},
    {"source-map", 0, FLAG_TEXTS, AT(options.source_maps), "OLD=NEW",
     "find sources that were under OLD under NEW; may repeat"},
    {0},
};

void view_choices(text_vector *choices)
{
    for (const struct analysis *const *analysis = all_analyses; *analysis; analysis++)
        vector_push(choices, (*analysis)->view);
}

struct error *report_request_check(const struct report_request *request)
{
    if (request->filter.end_ns && request->filter.end_ns <= request->filter.begin_ns)
        return error_new("--end must be after --begin");
    if (request->options.max_ns && request->options.max_ns < request->options.min_ns)
        return error_new("--max must not be less than --min");
    VECTOR_EACH(map, &request->options.source_maps) {
        if (!strchr(*map, '='))
            return error_new("--source-map: '%s' is not of the form OLD=NEW", *map);
    }
    return NULL;
}

struct error *report_request_check_output(const struct report_request *request,
                                          const text_vector *recordings, const char *output)
{
    if (!output)
        return NULL;
    const char *kallsyms = request->kallsyms;
    TRY(check_is_no_input(output, &(text_vector){&kallsyms, kallsyms != NULL}));
    TRY(check_is_no_input(output, &request->options.heap.suppression_files));
    return result_file_check(output, recordings);
}

struct error *recording_operand(struct operands operands, size_t first, const char **path)
{
    if (operands.count > first + 1)
        return error_new("unexpected '%s': name one recording", operands.items[first + 1]);
    *path = operands.count > first ? operands.items[first] : DEFAULT_RECORDING;
    return NULL;
}
