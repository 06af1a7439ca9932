#include "history/diff.h"

#include "base/text.h"
#include "base/units.h"
#include "history/shared_event.h"
#include "pipeline/input.h"

#define STACKS_TABLE "stacks"

struct pair {
    struct recording *recordings[SIDES];
    const struct info *facts[SIDES];
    content_set contents[SIDES];
};

static void pair_cleanup(struct pair *pair)
{
    recording_cleanup(&pair->recordings[OLD]);
    recording_cleanup(&pair->recordings[NEW]);
}

// Only if both sides know.
static bool differ_in(const struct pair *pair, const char *key)
{
    const char *old = info_get(pair->facts[OLD], key);
    const char *new = info_get(pair->facts[NEW], key);
    return old && new && !text_equals(old, new);
}

static struct error *choose_view(const struct pair *pair, const struct analysis **chosen)
{
    if (differ_in(pair, "import.measures"))
        return error_new("these profiles are incompatible: one measures %s, and the other %s",
                         info_get(pair->facts[OLD], "import.measures"),
                         info_get(pair->facts[NEW], "import.measures"));
    content_set shared = pair->contents[OLD] & pair->contents[NEW];
    // --wall brings the cpu source with it, but is what was asked for.
    if (!*chosen && (shared & CONTENT_WALL))
        *chosen = &analysis_wall;
    for (const struct analysis *const *each = all_analyses; *each && !*chosen; each++) {
        if (!(*each)->is_verdict && analysis_is_summarised(*each, shared))
            *chosen = *each;
    }
    SCOPED(memory) char *old = contents_text(pair->contents[OLD]);
    SCOPED(memory) char *new = contents_text(pair->contents[NEW]);
    return *chosen ? NULL
                   : error_new(
                         "these recordings have no view in common: the old has %s, and the new %s",
                         old, new);
}

static bool are_times_comparable(struct diff *diff, const struct pair *pair)
{
    static const char *const keys[] = {"machine.architecture", "machine.cpu", "machine.cpu_count",
                                       "cgroup.cpu_max"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (differ_in(pair, keys[i])) {
            quality_note(&diff->quality,
                         "These come from different machines (%s: %s, then %s), so their times are "
                         "incomparable. "
                         "Shares can still be compared, as with --measure self_ratio.",
                         keys[i], info_get(pair->facts[OLD], keys[i]),
                         info_get(pair->facts[NEW], keys[i]));
            return false;
        }
    }
    if (info_number(pair->facts[OLD], "bench.method", 1) !=
        info_number(pair->facts[NEW], "bench.method", 1)) {
        quality_note(&diff->quality, "These were measured by different methods, so their times are "
                                     "incomparable. Run `sonde bench` on both commits again.");
        return false;
    }
    if (differ_in(pair, "machine.host") || differ_in(pair, "machine.kernel"))
        quality_note(&diff->quality,
                     "The hardware is alike, but the hosts or their kernels differ.");
    return true;
}

static void merge_quality(struct diff *diff)
{
    const struct quality *old = &diff->reports[OLD].quality;
    const struct quality *new = &diff->reports[NEW].quality;
    struct quality *both = &diff->quality;
    both->samples = min_u64(old->samples, new->samples);
    both->sample_noun = new->sample_noun;
    both->whole_stack_ratio = fmin(old->whole_stack_ratio, new->whole_stack_ratio);
    both->joined_stack_ratio = fmax(old->joined_stack_ratio, new->joined_stack_ratio);
    both->late_stack_ratio = fmax(old->late_stack_ratio, new->late_stack_ratio);
    both->unread_stack_ratio = fmax(old->unread_stack_ratio, new->unread_stack_ratio);
    both->named_frame_ratio = fmin(old->named_frame_ratio, new->named_frame_ratio);
    both->cpu_coverage_ratio = fmin(old->cpu_coverage_ratio, new->cpu_coverage_ratio);
    both->lost_events = max_u64(old->lost_events, new->lost_events);
    both->cut_short = old->cut_short || new->cut_short;
    for (int side = 0; side < SIDES; side++) {
        VECTOR_EACH(note, &diff->reports[side].quality.notes) {
            bool shared = false;
            VECTOR_EACH(other, &diff->reports[!side].quality.notes)
                shared |= text_equals(*note, *other);
            quality_note(both, "%s%s", shared ? "" : side == OLD ? "Old: " : "New: ", *note);
        }
    }
}

static void list_usual_tables(const struct diff_request *request, const struct analysis *analysis,
                              text_vector *names)
{
    for (const struct table_maker *const *maker = analysis->tables; *maker; maker++) {
        const struct table *table = &(*maker)->table;
        if ((*maker)->refuses & report_filters(&request->report))
            continue;
        if (text_equals(table->name, STACKS_TABLE)
                ? request->with_stacks
                : !(table->flags & (TABLE_ON_REQUEST | TABLE_BY_INTERVAL)))
            vector_push(names, table->name);
    }
}

static struct error *compare_tables(struct diff *diff, const struct diff_request *request,
                                    const struct diff_settings *settings, const char *view)
{
    VECTOR_EACH(table, &diff->reports[NEW].tables) {
        const struct captured_table *old = captured_table(&diff->reports[OLD], table->table->name);
        struct table_diff *made = old ? table_diff_create(old, table, settings) : NULL;
        if (made)
            vector_push(&diff->tables, made);
        else if (request->report.tables.count)
            return error_new("the %s table has no %s to compare by", table->table->name,
                             settings->measure ?: "keys and measures");
    }
    if (!diff->tables.count)
        return error_new("the %s view of these recordings has no %s to compare", view,
                         settings->measure ?: "measure");
    return NULL;
}

static struct error *compare_classes(struct diff *diff, const struct pair *pair,
                                     const struct diff_request *request)
{
    SCOPED(growth_set) struct growth_set set = {0};
    for (int side = 0; side < SIDES; side++) {
        struct report_request models = {
            &analysis_models, {(const char *[]){"points"}, 1}, .filter = request->report.filter};
        if (error_discard(report_check_view(&models, pair->facts[side])))
            continue;
        SCOPED(captured) struct captured report = {0};
        TRY(captured_fill(&report, pair->recordings[side], &models));
        growth_set_add_table(&set, side, report.tables.items);
    }
    growth_set_compare(&set, (struct class_row){0}, &diff->strings, &diff->classes);
    return NULL;
}

static struct error *run_reports(struct diff *diff, const struct pair *pair,
                                 const struct diff_request *request,
                                 const struct report_request *report)
{
    struct report_request requests[SIDES] = {*report, *report};
    if (report->analysis == &analysis_cpu && !report->options.event) {
        struct shared_event event;
        TRY(shared_event_choose(pair->facts,
                                text_ends_with(request->settings.measure ?: "", "_ratio"),
                                &diff->strings, &diff->quality, &event));
        for (int side = 0; side < SIDES; side++)
            requests[side].options.event = event.names[side];
    }
    SCOPED(report) struct report *old = NULL;
    SCOPED(report) struct report *new = NULL;
    TRY_IN(report_create(pair->recordings[OLD], &requests[OLD], &old), "%s", request->paths[OLD]);
    TRY_IN(report_create(pair->recordings[NEW], &requests[NEW], &new), "%s", request->paths[NEW]);
    function_tables_pair(report_functions(old), report_functions(new));
    TRY(captured_keep(&diff->reports[OLD], old));
    return captured_keep(&diff->reports[NEW], new);
}

static bool multiply_counts(struct captured_table *table, uint64_t factor)
{
    for (size_t i = 0; i < table->cells.count; i++) {
        const struct column *column = &table->table->columns[i % table->width];
        struct cell *cell = &table->cells.items[i];
        if (cell->known && column->type == COLUMN_COUNT &&
            (column->flags & (COLUMN_MEASURE | COLUMN_WEIGHT)) &&
            __builtin_mul_overflow(cell->number, factor, &cell->number))
            return false;
    }
    return true;
}

// An importer multiplies counts that have fractions by a power of ten. Both sides need the same.
static struct error *match_scales(struct diff *diff, const struct pair *pair)
{
    uint64_t scales[SIDES];
    for (int side = 0; side < SIDES; side++)
        scales[side] = info_number(pair->facts[side], "import.count_scale", 1) ?: 1;
    if (scales[OLD] == scales[NEW])
        return NULL;
    int coarser = scales[OLD] < scales[NEW] ? OLD : NEW;
    VECTOR_EACH(table, &diff->reports[coarser].tables) {
        if (!multiply_counts(table, scales[!coarser] / scales[coarser]))
            return error_new(
                "the counts of these profiles differ too much in size to be in one unit");
    }
    quality_note(&diff->quality, "To compare them, the counts of both are shown multiplied by %s.",
                 count_text(scales[!coarser]).text);
    return NULL;
}

struct error *diff_run(struct diff *diff, const struct diff_request *request)
{
    SCOPED(pair) struct pair pair = {0};
    for (int side = 0; side < SIDES; side++) {
        TRY(input_open_for(request->paths[side], &request->report, &pair.recordings[side]));
        pair.facts[side] = recording_info(pair.recordings[side]);
        pair.contents[side] = contents_of(pair.facts[side]);
    }
    struct report_request report = request->report;
    TRY(choose_view(&pair, &report.analysis));
    SCOPED(vector) text_vector usual = {0};
    list_usual_tables(request, report.analysis, &usual);
    report.tables = report.tables.count ? report.tables : usual;
    TRY(run_reports(diff, &pair, request, &report));
    struct diff_settings settings = request->settings;
    settings.times_comparable = are_times_comparable(diff, &pair);
    for (int side = 0; side < SIDES; side++)
        settings.is_exact[side] =
            text_equals(info_get(pair.facts[side], "import.format") ?: "", "callgrind");
    merge_quality(diff);
    settings.samples = diff->quality.samples;
    TRY(match_scales(diff, &pair));
    SCOPED(memory)
    char *subject = string_format("%s: from %s to %s", report.analysis->view,
                                  info_get(pair.facts[OLD], "title") ?: request->paths[OLD],
                                  info_get(pair.facts[NEW], "title") ?: request->paths[NEW]);
    diff->subject = string_pool_keep(&diff->strings, subject);
    TRY(compare_tables(diff, request, &settings, report.analysis->view));
    return request->report.tables.count ? NULL : compare_classes(diff, &pair, request);
}

void diff_cleanup(struct diff *diff)
{
    VECTOR_EACH(table, &diff->tables)
        table_diff_destroy(*table);
    vector_free(&diff->tables);
    vector_free(&diff->classes);
    captured_cleanup(&diff->reports[OLD]);
    captured_cleanup(&diff->reports[NEW]);
    string_list_cleanup(&diff->quality.notes);
    string_pool_cleanup(&diff->strings);
}

void diff_write(const struct diff *diff, bool brief, struct table_sink *sink)
{
    table_sink_open(
        sink, &(struct report_head){"diff", &diff->quality, diff->subject, .notes_only = true});
    bool led = false;
    VECTOR_EACH(each, &diff->tables) {
        const struct table *input = (*each)->input;
        if (brief &&
            (text_equals(input->name, STACKS_TABLE) ||
             (led && !(input->flags & TABLE_IN_SUMMARY) && !text_equals(input->name, "functions"))))
            continue;
        table_diff_write(*each, brief && led, sink);
        led |= (*each)->measure != NULL;
    }
    class_rows_write(&diff->classes, sink);
}

struct error *diff_write_flames(const struct diff *diff, struct table_sink *sink)
{
    VECTOR_EACH(each, &diff->tables) {
        const struct column *measure = (*each)->measure;
        if (table_find_type((*each)->input, COLUMN_STACK) < 0 || !measure ||
            measure->type == COLUMN_RATIO)
            continue;
        table_sink_open(sink, &(struct report_head){"diff", &diff->quality, diff->subject,
                                                    .title = diff->subject});
        table_diff_write_flames(*each, sink);
        return NULL;
    }
    return error_new("a flame graph needs a view with stacks, and a measure that is not a share");
}
