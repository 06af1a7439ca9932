#include "pipeline/report.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "pipeline/overview.h"
#include "store/event_reader.h"
#include "symbols/late_names.h"
#include "symbols/probe_frames.h"

const struct analysis *const all_analyses[] = {
    &analysis_summary,
    &analysis_hang,
    &analysis_cpu,
    &analysis_wall,
    &analysis_calls,
    &analysis_txn,
    &analysis_counters,
    &analysis_explain,
    &analysis_heap,
    &analysis_trace,
    KERNEL_ANALYSES,
    &analysis_models,
    NULL, // the summary shows them in this order
};

// An event that covers a span comes at the end of it, so reading goes on past the chosen time.
#define SPAN_ALLOWANCE_NS SECONDS(2)

struct running_analysis {
    const struct analysis *analysis;
    void *state;
};

struct chosen_table {
    const struct table_maker *maker;
    const struct running_analysis *owner;
};

struct losses {
    uint64_t samples;
    uint64_t records;
    uint64_t throttled_ns;
    uint64_t damaged_ns;
};

struct report {
    struct recording *recording;
    const struct report_request *request;
    struct analysis_context context;
    struct filter filter;
    struct quality quality;
    struct losses losses;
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

// The summary shows something of every view that the recording has events for.
static void choose_analyses(struct report *report)
{
    const struct analysis *asked = report->request->analysis;
    const char *sources = info_get(report->context.info, "sources");
    for (const struct analysis *const *each = all_analyses; *each; each++) {
        bool recorded = !(*each)->source || text_list_contains(sources ?: "cpu", (*each)->source) ||
                        (*each == &analysis_calls && text_list_contains(sources ?: "", "usdt"));
        if (*each == asked || (asked == &analysis_summary && recorded))
            report->running[report->running_count++] =
                (struct running_analysis){*each, (*each)->create(&report->context)};
    }
}

static bool is_usual(const struct report *report, const struct table_maker *maker)
{
    const struct table *table = &maker->table;
    if (maker->is_usual_with_begin && report->request->filter.begin_ns)
        return true;
    if (table->flags & TABLE_BY_INTERVAL)
        return report->request->options.interval_ns != 0;
    if (report->request->analysis == &analysis_summary)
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

static void count_losses(struct report *report, struct event_batch events)
{
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (event->kind != EVENT_LOSS)
            continue;
        const struct loss_event *loss = event->loss;
        const char *what = catalog_string(report->context.catalog, (string_id)loss->what);
        if (text_equals(what, LOSS_SAMPLES))
            report->losses.samples += loss->count;
        else if (text_equals(what, LOSS_RECORDS))
            report->losses.records += loss->count;
        else if (text_equals(what, LOSS_THROTTLE))
            report->losses.throttled_ns += loss->span_ns;
        else if (text_equals(what, LOSS_DAMAGE))
            report->losses.damaged_ns += loss->span_ns;
        report->quality.lost_events += loss->count;
    }
}

static struct error *read_events(struct report *report)
{
    const struct filter *filter = &report->filter;
    struct event_query query = {
        .kinds = BIT(EVENT_LOSS),
        .begin_ns = filter->begin_ns,
        .end_ns = min_u64(filter->end_ns, UINT64_MAX - SPAN_ALLOWANCE_NS) + SPAN_ALLOWANCE_NS,
    };
    bool needs_past = false;
    for (size_t i = 0; i < report->running_count; i++) {
        query.kinds |= report->running[i].analysis->needs;
        needs_past |= report->running[i].analysis->from_start && filter->begin_ns;
        if (report->running[i].analysis->unfiltered)
            query.begin_ns = 0;
    }
    struct filter_settings from_start = report->request->filter;
    from_start.begin_ns = 0;
    SCOPED(filter) struct filter past_filter;
    filter_init(&past_filter, &from_start, report->context.catalog, report->context.functions,
                report->context.begin_ns);
    if (needs_past)
        query.begin_ns = 0;
    SCOPED(event_reader) struct event_reader *reader = NULL;
    TRY(event_reader_open(report->recording, query, &reader));

    const text_vector *directories = &report->request->options.symbol_directories;
    SCOPED(late_names)
    struct late_names names = {
        .catalog = recording_catalog(report->recording),
        .replace = report->request->rename || directories->count,
        .search = {.directories = directories},
    };
    TRY(late_names_add_kernel(&names, report->request->kallsyms, report->context.info));
    SCOPED(probe_frames)
    struct probe_frames probe_frames = probe_frames_of(names.catalog, report->context.info);
    bool seeks = report->request->analysis->read;
    if (seeks)
        TRY(report->request->analysis->read(report->running->state, &names));
    for (struct event_batch events; !seeks && (events = event_reader_next(reader)).count;) {
        late_names_update(&names);
        probe_frames_hide(&probe_frames, events);
        struct event_batch chosen = filter_apply(&report->filter, events);
        struct event_batch with_past = needs_past ? filter_apply(&past_filter, events) : chosen;
        count_losses(report, chosen);
        for (size_t i = 0; i < report->running_count; i++) {
            const struct analysis *analysis = report->running[i].analysis;
            struct event_batch given = analysis->unfiltered   ? events
                                       : analysis->from_start ? with_past
                                                              : chosen;
            if (analysis->consume && given.count)
                analysis->consume(report->running[i].state, given);
        }
    }
    VECTOR_EACH(note, &names.search.notes)
        quality_note(&report->quality, "%s", *note);
    return NULL;
}

static void note_health(struct report *report)
{
    struct quality *quality = &report->quality;
    const struct recording_health *health = recording_health(report->recording);
    const struct losses *losses = &report->losses;
    quality->cut_short = health->cut_short || health->damaged_chunks ||
                         info_get(report->context.info, "import.cut_short");
    if (health->cut_short)
        quality_note(
            quality,
            "The recording was cut short after %s: sonde was killed or is still running, the disk "
            "was full, or the file lost its end. Whatever came later is missing.",
            duration_text(report->context.end_ns - report->context.begin_ns).text);
    if (health->damaged_chunks)
        quality_note(
            quality, "The file is damaged in %s place%s (%s), and what was there is missing%s%s.",
            count_text(health->damaged_chunks).text, health->damaged_chunks == 1 ? "" : "s",
            health->first_damage, losses->damaged_ns ? ": " : "",
            losses->damaged_ns ? duration_text(losses->damaged_ns).text : "");
    if (losses->samples)
        quality_note(
            quality,
            "%s samples were lost because the recorder could not keep up. Record with a lower "
            "-F, a higher "
            "`ulimit -l`, or sudo.",
            count_text(losses->samples).text);
    if (losses->records)
        quality_note(
            quality,
            "%s records of mappings, forks and switches were lost, so some frames are unknown and "
            "CPU time is undercounted. Record with a higher `ulimit -l`, or sudo.",
            count_text(losses->records).text);
    if (losses->throttled_ns)
        quality_note(quality, "The kernel held sampling back for %s. Record with a lower -F.",
                     duration_text(losses->throttled_ns).text);
    VECTOR_EACH(entry, &report->context.info->entries) {
        if (text_equals(entry->key, INFO_NOTE))
            quality_note(quality, "%s", entry->value);
    }
}

struct error *report_create(struct recording *recording, const struct report_request *request,
                            struct report **result)
{
    SCOPED(report) struct report *report = NEW(struct report);
    const struct catalog *catalog = recording_catalog(recording);
    report->recording = recording;
    report->request = request;
    report->quality = UNKNOWN_QUALITY;
    report->context = (struct analysis_context){
        .catalog = catalog,
        .info = recording_info(recording),
        .options = &request->options,
        .filter = &report->filter,
        .functions = function_table_create(catalog),
        .quality = &report->quality,
        .begin_ns = recording_begin_ns(recording),
        .end_ns = recording_end_ns(recording),
        .file_bytes = recording_file_size(recording),
        .recording = recording,
        .is_summary = request->analysis == &analysis_summary,
    };
    filter_init(&report->filter, &request->filter, catalog, report->context.functions,
                report->context.begin_ns);
    choose_analyses(report);
    for (size_t i = 0; !overview_is_wanted(request) && i < request->tables.count; i++)
        TRY(choose_tables(report, request->tables.items[i]));
    if (!report->tables.count)
        TRY(choose_tables(report, NULL));

    TRY(read_events(report));
    note_health(report);
    for (size_t i = 0; i < report->running_count; i++) {
        if (report->running[i].analysis->finish)
            TRY(report->running[i].analysis->finish(report->running[i].state));
    }
    VECTOR_EACH(chosen, &report->tables) {
        if (chosen->maker->prepare)
            TRY(chosen->maker->prepare(chosen->owner->state));
    }
    *result = MOVE(report);
    return NULL;
}

void report_destroy(struct report *report)
{
    for (size_t i = 0; i < report->running_count; i++) {
        if (report->running[i].analysis->destroy)
            report->running[i].analysis->destroy(report->running[i].state);
    }
    filter_cleanup(&report->filter);
    function_table_destroy(report->context.functions);
    string_list_cleanup(&report->quality.notes);
    vector_free(&report->tables);
    free(report);
}

const struct quality *report_quality(const struct report *report)
{
    return &report->quality;
}

struct error *report_write(struct report *report, struct table_sink *sink)
{
    SCOPED(memory)
    char *subject =
        string_format("%s%s", info_get(report->context.info, "command") ?: "(unknown command)",
                      report->filter.tests_anything ? " (filtered)" : "");
    table_sink_open(sink,
                    &(struct report_head){report->request->analysis->view, &report->quality,
                                          subject, report->request->analysis == &analysis_hang});
    SCOPED(vector) part_list parts = {0};
    VECTOR_EACH(chosen, &report->tables)
        vector_push(&parts, (struct report_part){chosen->owner->analysis, chosen->owner->state,
                                                 chosen->maker});
    parts_write(&parts, report->request, &report->context, sink);
    return sink->close(sink);
}
