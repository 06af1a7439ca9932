#include "pipeline/report.h"

#include "base/text.h"
#include "base/units.h"
#include "pipeline/overview.h"
#include "read/losses.h"

#define LIST_VIEW(name) &analysis_##name,
const struct analysis *const all_analyses[] = {ALL_VIEWS(LIST_VIEW) NULL};

struct running_analysis {
    const struct analysis *analysis;
    void *state;
};

struct chosen_table {
    const struct table_maker *maker;
    const struct running_analysis *owner;
};

struct report {
    struct reading *reading;
    const struct report_request *request;
    struct analysis_context context;
    struct quality quality;
    struct running_analysis running[COUNT_OF(all_analyses)];
    size_t running_count;
    VECTOR(struct chosen_table) tables;
};

const struct analysis *analysis_named(const char *view)
{
    const struct analysis *const *analysis = all_analyses;
    while (*analysis && !text_equals((*analysis)->view, view))
        analysis++;
    return *analysis;
}

struct reading_settings report_reading_settings(const struct report_request *request)
{
    return (struct reading_settings){&request->filter, &request->options.symbol_directories,
                                     request->rename, request->kallsyms,
                                     request->options.all_frames};
}

filter_kinds report_filters(const struct report_request *request)
{
    return filter_kinds_of(&request->filter) |
           (request->options.min_ns || request->options.max_ns ? FILTER_DURATIONS : 0);
}

// "" if there are none. The caller frees it.
static char *describe_filters(const struct report_request *request)
{
    SCOPED(buffer) struct buffer text = {0};
    filter_describe(&request->filter, &text);
    if (request->options.min_ns)
        buffer_format(&text, " --min %.15gms", (double)request->options.min_ns / 1e6);
    if (request->options.max_ns)
        buffer_format(&text, " --max %.15gms", (double)request->options.max_ns / 1e6);
    return string_copy(buffer_text(&text) + (text.count > 0));
}

static struct error *check_filters(const struct report_request *request, filter_kinds refuses,
                                   const char *name, const char *noun)
{
    filter_kinds refused = refuses & report_filters(request);
    return refused ? error_new("the %s %s cannot be filtered by %s", name, noun,
                               filter_kind_options(refused))
                   : NULL;
}

struct error *report_check_view(const struct report_request *request, const struct info *info)
{
    const struct analysis *analysis = request->analysis;
    TRY(contents_require(info, analysis->contents));
    return check_filters(request, analysis->refuses, analysis->view, "view");
}

// For a view or table that was not asked for by name. It takes the refusal, which may be NULL.
static bool leave_out(struct report *report, struct error *refusal)
{
    if (refusal)
        quality_note(&report->quality, "Left out: %s.", refusal->message);
    return error_discard(refusal);
}

// The summary shows something of every view that the recording has events for.
static void choose_analyses(struct report *report)
{
    for (const struct analysis *const *each = all_analyses; *each; each++) {
        const struct analysis *analysis = *each;
        bool is_summarised = report->context.is_summary &&
                             analysis_is_summarised(analysis, report->reading->contents);
        if (analysis == report->request->analysis ||
            (is_summarised && !leave_out(report, check_filters(report->request, analysis->refuses,
                                                               analysis->view, "view"))))
            report->running[report->running_count++] =
                (struct running_analysis){analysis, analysis->create(&report->context)};
    }
}

static bool is_usual(const struct report *report, const struct table_maker *maker)
{
    const struct table *table = &maker->table;
    if (maker->is_usual_with_begin && report->request->filter.begin_ns)
        return true;
    if (table->flags & TABLE_BY_INTERVAL)
        return report->request->options.interval_ns != 0;
    if (report->context.is_summary)
        return table->flags & TABLE_IN_SUMMARY;
    return !(table->flags &
             (TABLE_ON_REQUEST | (report->request->for_people ? TABLE_FOR_SCRIPTS : 0)));
}

// With no name, chooses the usual tables.
static struct error *choose_tables(struct report *report, const char *name)
{
    SCOPED(buffer) struct buffer known = {0};
    for (size_t i = 0; i < report->running_count; i++) {
        for (const struct table_maker *const *maker = report->running[i].analysis->tables; *maker;
             maker++) {
            const struct table *table = &(*maker)->table;
            buffer_format(&known, "%s%s", known.count ? ", " : "", table->name);
            if (name ? !text_equals(name, table->name) : !is_usual(report, *maker))
                continue;
            struct error *refusal =
                check_filters(report->request, (*maker)->refuses, table->name, "table");
            if (refusal && name)
                return refusal;
            if (leave_out(report, refusal))
                continue;
            VECTOR_EACH(chosen, &report->tables) {
                if (chosen->maker == *maker)
                    return NULL;
            }
            vector_push(&report->tables, (struct chosen_table){*maker, &report->running[i]});
            if (name || report->request->first_table_only)
                return NULL;
        }
    }
    return name ? error_new("the %s view has no table '%s'; it has %s",
                            report->request->analysis->view, name, buffer_text(&known))
                : NULL;
}

static struct error *run_analyses(struct report *report)
{
    struct losses losses = {report->reading};
    struct scan_consumer consumers[COUNT_OF(all_analyses)] = {losses_consumer(&losses)};
    size_t count = 1;
    const struct running_analysis *end = report->running + report->running_count;
    for (const struct running_analysis *each = report->running; each < end; each++) {
        const struct analysis *analysis = each->analysis;
        if (analysis->consume)
            consumers[count++] =
                (struct scan_consumer){analysis->needs, analysis->scope, analysis->consume,
                                       .state = each->state, .take_states = analysis->take_states};
    }
    // A view that seeks is spared a pass over the whole file, and counts the losses that it meets.
    bool seeks = !report->request->analysis->consume && !report->context.is_summary;
    if (!seeks) {
        scan_run(report->reading, consumers, count);
        losses_assess(&losses, &report->quality);
    }
    if (report->reading->filter.met_sample_without_cpu)
        return error_new("these samples cannot be filtered by --cpus, since they do not say on "
                         "which CPU they were taken");
    for (const struct running_analysis *each = report->running; each < end; each++) {
        if (each->analysis->finish)
            TRY(each->analysis->finish(each->state));
    }
    if (seeks)
        losses_assess(&losses, &report->quality);
    return NULL;
}

struct row_finder {
    struct table_sink sink;
    bool found;
};

static void pass_over_table(struct table_sink *sink, const struct table *table)
{
}

static bool find_row(struct table_sink *sink, const struct cell *cells)
{
    ((struct row_finder *)sink)->found = true;
    return false;
}

static bool has_rows(const struct chosen_table *chosen)
{
    struct row_finder finder = {{.begin = pass_over_table, .row = find_row}};
    part_write(&(struct report_part){chosen->owner->analysis, chosen->owner->state, chosen->maker},
               &finder.sink);
    return finder.found;
}

// With no table, it is about the whole view.
static void note_empty(struct report *report, const struct table_maker *maker)
{
    SCOPED(error)
    struct error *lack = contents_require(report->reading->info, maker ? maker->contents : 0);
    SCOPED(memory) char *filters = describe_filters(report->request);
    SCOPED(memory)
    char *reason = lack       ? string_copy(lack->message)
                   : *filters ? string_format("nothing for it passes %s", filters)
                              : string_copy("the recording holds nothing of that kind");
    bool has_advice = maker && maker->when_empty && !lack && report->quality.samples;
    SCOPED(memory)
    char *advice = has_advice ? string_format(" %s", maker->when_empty) : string_copy("");
    quality_note(&report->quality, "The %s %s is empty: %s.%s",
                 maker ? maker->table.name : report->request->analysis->view,
                 maker ? "table" : "view", reason, advice);
}

// Notes are written before tables, so each table is tried as far as its first row.
static void explain_empty_tables(struct report *report)
{
    bool are_named = report->request->tables.count;
    VECTOR_EACH(chosen, &report->tables) {
        bool is_empty = !has_rows(chosen);
        if (is_empty && (are_named || report->request->first_table_only))
            note_empty(report, chosen->maker);
        else if (!is_empty && !are_named)
            return;
    }
    if (!are_named && !report->request->first_table_only)
        note_empty(report, NULL);
}

struct error *report_create(struct recording *recording, const struct report_request *request,
                            struct report **result)
{
    SCOPED(report) struct report *report = NEW(struct report);
    report->request = request;
    report->quality = UNKNOWN_QUALITY;
    TRY(reading_open(recording, report_reading_settings(request), &report->reading));
    TRY(report_check_view(request, report->reading->info));
    report->context = analysis_context_of(report->reading, &request->options, &report->quality);
    report->context.is_summary = request->analysis == &analysis_summary;
    choose_analyses(report);
    for (size_t i = 0; !overview_is_wanted(request) && i < request->tables.count; i++)
        TRY(choose_tables(report, request->tables.items[i]));
    if (!report->tables.count)
        TRY(choose_tables(report, NULL));

    TRY(run_analyses(report));
    VECTOR_EACH(chosen, &report->tables) {
        if (chosen->maker->prepare)
            TRY(chosen->maker->prepare(chosen->owner->state));
    }
    if (request->explains_empty && !overview_is_wanted(request))
        explain_empty_tables(report);
    *result = MOVE(report);
    return NULL;
}

void report_destroy(struct report *report)
{
    for (size_t i = 0; i < report->running_count; i++) {
        if (report->running[i].analysis->destroy)
            report->running[i].analysis->destroy(report->running[i].state);
    }
    reading_cleanup(&report->reading);
    string_list_cleanup(&report->quality.notes);
    vector_free(&report->tables);
    free(report);
}

struct function_table *report_functions(const struct report *report)
{
    return report->reading->functions;
}

const struct quality *report_quality(const struct report *report)
{
    return &report->quality;
}

struct error *report_write(struct report *report, struct table_sink *sink)
{
    SCOPED(memory) char *filters = describe_filters(report->request);
    SCOPED(memory)
    char *suffix = *filters ? string_format(" (filtered by %s)", filters) : string_copy("");
    SCOPED(memory)
    char *subject = string_format(
        "%s%s", info_get(report->context.info, "command") ?: "(unknown command)", suffix);
    SCOPED(memory) char *program = info_title(report->context.info);
    SCOPED(memory) char *title = string_format("%s%s", program, suffix);
    const struct analysis *analysis = report->request->analysis;
    table_sink_open(sink, &(struct report_head){analysis->view, &report->quality, subject,
                                                analysis->is_verdict, .title = title,
                                                .filters = *filters ? filters : NULL});
    SCOPED(vector) part_list parts = {0};
    VECTOR_EACH(chosen, &report->tables)
        vector_push(&parts, (struct report_part){chosen->owner->analysis, chosen->owner->state,
                                                 chosen->maker});
    parts_write(&parts, report->request, &report->context, sink);
    return sink->close(sink);
}
