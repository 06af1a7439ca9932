#include "export/export.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/console.h"
#include "cli/reading.h"
#include "page/page.h"
#include "pipeline/input.h"

// Made from the recording as a whole, not from one view's table.
static const struct exporter exporter_html = {
    "html", "one offline page with every view, flame graphs and a timeline"};

static const struct exporter *const exporters[] = {
    &exporter_folded, &exporter_svg,        &exporter_html,   &exporter_pprof,
    &exporter_chrome, &exporter_speedscope, &exporter_firefox};

struct export_arguments {
    struct report_request request;
    const char *view;
    const char *output;
};

static struct error *find_exporter(struct operands operands, const struct exporter **exporter)
{
    SCOPED(vector) text_vector formats = {0};
    for (size_t i = 0; i < COUNT_OF(exporters); i++) {
        *exporter = exporters[i];
        if (operands.count && text_equals(exporters[i]->format, operands.items[0]))
            return NULL;
        vector_push(&formats, exporters[i]->format);
    }
    if (!operands.count)
        return error_new("name a format, as in: sonde export svg -o flame.svg");
    return unknown_word_error("format", operands.items[0], &formats);
}

static bool is_same_file(const char *left, const char *right)
{
    struct stat a;
    struct stat b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

// Without a report, it writes the page.
static struct error *write_export(struct recording *recording, const struct report_request *request,
                                  struct report *report, const struct exporter *exporter,
                                  const char *path)
{
    bool to_file = path && !text_equals(path, "-");
    FILE *out = to_file ? fopen(path, "we") : stdout;
    if (!out)
        return error_from_errno("%s", path);
    SCOPED(table_sink) struct table_sink *sink = report ? exporter->create(out) : NULL;
    struct error *error = report ? report_write(report, sink) : page_write(recording, request, out);
    if (to_file && fclose(out) != 0)
        error = error_first(error, error_from_errno("close"));
    return error && to_file ? error_wrap(error, "%s", path) : error;
}

static struct error *run_export(void *parsed, struct operands operands, int *status)
{
    struct export_arguments *arguments = parsed;
    const struct exporter *exporter = NULL;
    const char *path = NULL;
    TRY(find_exporter(operands, &exporter));
    TRY(recording_operand(operands, 1, &path));
    TRY(report_request_check(&arguments->request));
    if (arguments->output && is_same_file(arguments->output, path))
        return error_new("%s is the recording itself; choose another name for the output", path);

    if (exporter->is_binary && text_equals(arguments->output ?: "-", "-") && isatty(STDOUT_FILENO))
        return error_new("this format is not text; name a file, as in -o profile.pb.gz");

    if (exporter == &exporter_html)
        TRY(page_check());

    const char *table = exporter->table;
    const char *trace_tables[] = {"nodes", "samples", "spans", "counters"};
    struct report_request request = arguments->request;
    request.analysis = analysis_named(arguments->view);
    request.tables = (text_vector){&table, 1};
    if (exporter->trace_tables && (!table || text_list_contains("cpu,trace", arguments->view))) {
        request.analysis = &analysis_trace;
        request.tables = (text_vector){trace_tables, exporter->trace_tables};
    }
    SCOPED(recording) struct recording *recording = NULL;
    SCOPED(report) struct report *report = NULL;
    TRY(input_open_for(path, &request, &recording));
    if (exporter == &exporter_html)
        return write_export(recording, &arguments->request, NULL, exporter, arguments->output);
    TRY(report_create(recording, &request, &report));
    TRY(write_export(recording, &request, report, exporter, arguments->output));
    console_say_quality(report_quality(report));
    return NULL;
}

static void list_formats(topic_list *topics)
{
    for (size_t i = 0; i < COUNT_OF(exporters); i++)
        vector_push(topics,
                    (struct topic){exporters[i]->format, string_copy(exporters[i]->summary)});
}

#define AT(member) offsetof(struct export_arguments, member)

static const struct flag output_flags[] = {
    {"output", 'o', FLAG_PATH, AT(output), "OUT", "where to write (default: standard output)"},
    {"view", 0, FLAG_TEXT, AT(view), "VIEW", "which view to export (default cpu)", view_choices},
    {0},
};

const struct command command_export = {
    .name = "export",
    .usage = "FORMAT [FILE] [OPTION...]",
    .summary = "write a flame graph, a page, or a profile for other tools",
    .description = "Write the stacks of a recording, by default ./" DEFAULT_RECORDING
                   ", in another format. Their quality is stated on standard error.",
    .examples =
        (const char *const[]){"sonde export svg -o flame.svg", "sonde export folded --comm cc1plus",
                              "sonde export pprof --view heap -o heap.pb.gz", NULL},
    .groups = (const struct flag_group[]){{"Output", output_flags},
                                          {"Filters", filter_flags, AT(request)},
                                          {"Names and sources", naming_flags, AT(request)},
                                          {0}},
    .topics_title = "Formats",
    .topics = list_formats,
    .arguments_size = sizeof(struct export_arguments),
    .defaults = &(const struct export_arguments){.view = "cpu"},
    .run = run_export,
};
