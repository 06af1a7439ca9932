// The heap view's totals, and its tables by site, size and thread.
#include "analysis/heap/profile.h"
#include "base/file.h"

static bool has_blocks(const struct tally *tally)
{
    return tally->of[HEAP_ALLOCATIONS] > 0 || tally->of[HEAP_PEAK_BYTES] >= 1 ||
           tally->of[HEAP_LEAKED_BYTES] >= 1 ||
           fabs(tally->of[HEAP_GROWTH_BYTES] - tally->of[HEAP_MAPPED_GROWTH_BYTES]) >= 1;
}

static void fill_totals(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    const struct tally *total = &profile->total;
    const struct collected_history *collected = &profile->collected;
    SINK_ROW(sink, HEAP_CELLS(total),
             cell_number_if(profile->peak_serial, profile->peak_ns - profile->context->begin_ns),
             cell_measure(total, HEAP_LIVE_BLOCKS), cell_measure(total, HEAP_FOREIGN_FREES),
             cell_number(heap_round(profile->suppressed_bytes)),
             cell_measure(total, HEAP_MAPPED_BYTES), cell_measure(total, HEAP_MOST_TOUCHED_BYTES),
             cell_number_if(collected->greatest_bytes, collected->greatest_bytes),
             cell_number_if(collected->greatest_bytes, collected->last_bytes));
}

const struct table_maker heap_totals_table = {
    {"totals", "Heap",
     (const struct column[]){
         HEAP_COLUMNS,
         {"peak_time_ns", COLUMN_NS},
         {"leaked_allocations", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
         {"cross_thread_frees", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_DETAIL},
         {"suppressed_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_DETAIL},
         {"mapped_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_DETAIL},
         {"mapped_peak_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_SPARSE},
         {"collected_peak_bytes", COLUMN_BYTES, COLUMN_MEASURE},
         {"collected_last_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_DETAIL},
         {0},
     },
     TABLE_IN_SUMMARY},
    fill_totals,
};

enum {
    SITE_CELLS = 5
};

// The last is for people: the function, and where it is. A table of sites ends with the language.
#define SITE_COLUMNS                                                                           \
    {"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_DETAIL},                                     \
        {"module", COLUMN_TEXT, COLUMN_KEY | COLUMN_DETAIL},                                   \
        {"file", COLUMN_TEXT, COLUMN_KEY | COLUMN_DETAIL}, {"line", COLUMN_ID, COLUMN_DETAIL}, \
    {                                                                                          \
        "site", COLUMN_TEXT, COLUMN_LABEL                                                      \
    }

// Fills the cells after the site's own, and says whether the site has a row.
typedef bool site_describer(const struct heap_profile *profile, const struct heap_site *site,
                            const struct tally *tally, struct cell *cells);

static void fill_by_site(const struct heap_profile *profile, const struct table *table,
                         enum heap_measure measure, site_describer *describe,
                         struct table_sink *sink)
{
    const struct analysis_context *context = profile->context;
    SCOPED(tally_list) struct tally_list sites = {0};
    VECTOR_EACH(cell, &profile->cells)
        tally_list_add(&sites, cell->site, &cell->holder.tally);
    tally_list_sort(&sites, measure);
    VECTOR_EACH(row, &sites.rows) {
        const struct heap_site *site = pool_get(&profile->sites, (uint32_t)row->key);
        const struct function *function = function_table_get(context->functions, site->function);
        const char *file = catalog_string(context->catalog, site->file);
        SCOPED(memory)
        char *label = site->line
                          ? string_format("%s  %s:%u", function->label, path_base(file), site->line)
                          : string_copy(function->label);
        struct cell cells[MAX_TABLE_COLUMNS] = {
            cell_text(function->label), cell_text(function->module), cell_text(file),
            cell_number_if(site->line, site->line), cell_text(label)};
        cells[table_column_count(table) - 1] = cell_text(function->language);
        if (describe(profile, site, &row->tally, cells + SITE_CELLS) && !sink->row(sink, cells))
            return;
    }
}

#define SET_CELLS(cells, ...) \
    memcpy(cells, (struct cell[]){__VA_ARGS__}, sizeof((struct cell[]){__VA_ARGS__}))

static bool describe_site(const struct heap_profile *profile, const struct heap_site *site,
                          const struct tally *tally, struct cell *cells)
{
    SET_CELLS(cells, HEAP_CELLS(tally), cell_measure(tally, HEAP_UNTOUCHED_BYTES));
    return has_blocks(tally);
}

static void fill_sites(void *state, struct table_sink *sink)
{
    fill_by_site(state, &heap_sites_table.table, heap_chosen_measure(state, HEAP_ALLOCATED_BYTES),
                 describe_site, sink);
}

const struct table_maker heap_sites_table = {
    {"sites", "Where memory is allocated",
     (const struct column[]){SITE_COLUMNS,
                             HEAP_COLUMNS,
                             {"untouched_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_DETAIL},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_IN_SUMMARY},
    fill_sites,
};

static bool describe_peak(const struct heap_profile *profile, const struct heap_site *site,
                          const struct tally *tally, struct cell *cells)
{
    SET_CELLS(cells, cell_real(tally->of[HEAP_PEAK_BYTES] / profile->peak_bytes),
              cell_measure(tally, HEAP_PEAK_BYTES), cell_measure(tally, HEAP_UNTOUCHED_BYTES));
    return cells[1].number;
}

static void fill_peak(void *state, struct table_sink *sink)
{
    fill_by_site(state, &heap_peak_table.table, HEAP_PEAK_BYTES, describe_peak, sink);
}

const struct table_maker heap_peak_table = {
    {"peak", "Who held what at the peak",
     (const struct column[]){
         SITE_COLUMNS,
         {"share_ratio", COLUMN_RATIO, COLUMN_MEASURE},
         {"peak_bytes", COLUMN_BYTES, COLUMN_MEASURE},
         {"untouched_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_SPARSE},
         LANGUAGE_DETAIL_COLUMN,
         {0},
     }},
    fill_peak,
};

static struct cell cell_mean_age(const struct heap_profile *profile, const struct tally *tally)
{
    double blocks = tally->of[HEAP_LIVE_BLOCKS];
    double end_ns = (double)(profile->end_ns - profile->context->begin_ns);
    return blocks >= 0.5 ? cell_number(heap_round(end_ns - tally->of[HEAP_BIRTHS_NS] / blocks))
                         : CELL_UNKNOWN;
}

static bool describe_leak(const struct heap_profile *profile, const struct heap_site *site,
                          const struct tally *tally, struct cell *cells)
{
    SET_CELLS(cells, cell_measure(tally, HEAP_LEAKED_BYTES), cell_measure(tally, HEAP_LIVE_BLOCKS),
              cell_mean_age(profile, tally));
    return cells[0].number;
}

static void fill_leaks(void *state, struct table_sink *sink)
{
    fill_by_site(state, &heap_leaks_table.table, HEAP_LEAKED_BYTES, describe_leak, sink);
}

#define LIVE_COLUMNS                                    \
    {"live_allocations", COLUMN_COUNT, COLUMN_MEASURE}, \
    {                                                   \
        "mean_age_ns", COLUMN_NS, COLUMN_MEASURE        \
    }

const struct table_maker heap_leaks_table = {
    {"leaks", "Never freed",
     (const struct column[]){SITE_COLUMNS,
                             {"leaked_bytes", COLUMN_BYTES, COLUMN_MEASURE},
                             LIVE_COLUMNS,
                             LANGUAGE_DETAIL_COLUMN,
                             {0}}},
    fill_leaks,
};

static bool describe_growth(const struct heap_profile *profile, const struct heap_site *site,
                            const struct tally *tally, struct cell *cells)
{
    double blocks = tally->of[HEAP_GROWN_BLOCKS];
    SET_CELLS(cells, cell_measure(tally, HEAP_GROWTH_BYTES), cell_measure(tally, HEAP_GROWN_BLOCKS),
              cell_number_if(blocks >= 0.5,
                             heap_round(tally->of[HEAP_GROWN_AGES_NS] / fmax(blocks, 0.5))),
              cell_measure(tally, HEAP_MAPPED_GROWTH_BYTES));
    return cells[0].number;
}

static void fill_growth(void *state, struct table_sink *sink)
{
    fill_by_site(state, &heap_growth_table.table, HEAP_GROWTH_BYTES, describe_growth, sink);
}

static const struct table *describe_growth_table(void *state)
{
    struct heap_profile *profile = state;
    profile->growth_table = heap_growth_table.table;
    if (profile->teardown_ns && !profile->growth_title)
        profile->growth_title = string_format(
            "Sites that grew, until the program began to free its memory for the last time, at %s",
            duration_text(profile->teardown_ns - profile->context->begin_ns).text);
    profile->growth_table.title = profile->growth_title ?: profile->growth_table.title;
    return &profile->growth_table;
}

const struct table_maker heap_growth_table = {
    {"growth", "Sites that hold more at the end of the chosen time than at its start",
     (const struct column[]){SITE_COLUMNS,
                             {"growth_bytes", COLUMN_BYTES, COLUMN_MEASURE},
                             LIVE_COLUMNS,
                             {"mapped_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_SPARSE},
                             LANGUAGE_DETAIL_COLUMN,
                             {0}},
     TABLE_FOR_SCRIPTS},
    fill_growth,
    .describe = describe_growth_table,
    .is_usual_with_begin = true,
};

static bool describe_mapping(const struct heap_profile *profile, const struct heap_site *site,
                             const struct tally *tally, struct cell *cells)
{
    SET_CELLS(cells, cell_text(site->is_file_mapping ? "file" : "anonymous"),
              cell_measure(tally, HEAP_MAPPINGS), cell_measure(tally, HEAP_MAPPED_BYTES),
              cell_measure(tally, HEAP_STILL_MAPPED_BYTES),
              site->is_file_mapping ? CELL_UNKNOWN : cell_measure(tally, HEAP_UNTOUCHED_BYTES),
              site->is_file_mapping ? CELL_UNKNOWN : cell_measure(tally, HEAP_MOST_TOUCHED_BYTES));
    return cells[1].number || cells[3].number;
}

static void fill_mappings(void *state, struct table_sink *sink)
{
    fill_by_site(state, &heap_mappings_table.table, HEAP_MAPPED_BYTES, describe_mapping, sink);
}

const struct table_maker heap_mappings_table = {
    {"mappings", "Memory from mmap(), apart from the heap",
     (const struct column[]){
         SITE_COLUMNS,
         {"kind", COLUMN_TEXT, COLUMN_KEY},
         {"mappings", COLUMN_COUNT, COLUMN_MEASURE},
         {"mapped_bytes", COLUMN_BYTES, COLUMN_MEASURE},
         {"live_bytes", COLUMN_BYTES, COLUMN_MEASURE},
         {"untouched_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_SPARSE},
         {"peak_bytes", COLUMN_BYTES, COLUMN_MEASURE | COLUMN_SPARSE},
         LANGUAGE_DETAIL_COLUMN,
         {0},
     }},
    fill_mappings,
};

static void fill_suppressions(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    VECTOR_EACH(rule, &profile->suppressions.rules) {
        if (!SINK_ROW(sink, cell_text(rule->pattern), cell_number(heap_round(rule->bytes)),
                      cell_number(heap_round(rule->blocks))))
            return;
    }
}

const struct table_maker heap_suppressions_table = {
    {"suppressions", "Suppressed leaks",
     (const struct column[]){
         {"pattern", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
         {"suppressed_bytes", COLUMN_BYTES, COLUMN_MEASURE},
         {"allocations", COLUMN_COUNT, COLUMN_MEASURE},
         {0},
     }},
    fill_suppressions,
};

static void fill_sizes(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    struct tally classes[SIZE_CLASSES] = {0};
    VECTOR_EACH(cell, &profile->cells)
        tally_add(&classes[cell->size_class], &cell->holder.tally);
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        const struct tally *tally = &classes[i];
        if (has_blocks(tally) && !SINK_ROW(sink, cell_number(i ? BIT(i - 1) + 1 : 0),
                                           cell_number(BIT(i)), HEAP_CELLS(tally)))
            return;
    }
}

const struct table_maker heap_sizes_table = {
    {"sizes", "By size of block",
     (const struct column[]){{"min_bytes", COLUMN_BYTES, COLUMN_DETAIL},
                             {"max_bytes", COLUMN_BYTES, COLUMN_KEY},
                             HEAP_COLUMNS,
                             {0}},
     TABLE_FOR_SCRIPTS | TABLE_LISTING},
    fill_sizes,
};

static void fill_threads(void *state, struct table_sink *sink)
{
    const struct heap_profile *profile = state;
    const struct catalog *catalog = profile->context->catalog;
    SCOPED(tally_list) struct tally_list threads = {0};
    SCOPED(map) struct map latest = {0}; // a thread's id under its last name
    VECTOR_EACH(cell, &profile->cells) {
        uint64_t key = thread_key(catalog_thread(catalog, cell->thread));
        uint64_t *id = &map_put(&latest, key)->number;
        *id = max_u64(*id, cell->thread);
        tally_list_add(&threads, key, &cell->holder.tally);
    }
    tally_list_sort(&threads, heap_chosen_measure(profile, HEAP_ALLOCATED_BYTES));
    VECTOR_EACH(row, &threads.rows) {
        const struct thread *thread =
            catalog_thread(catalog, (thread_id)map_put(&latest, row->key)->number);
        bool has_ids = !info_get(profile->context->info, "import.no_thread_ids");
        if (has_blocks(&row->tally) &&
            !SINK_ROW(sink, cell_number_if(has_ids, thread->pid),
                      cell_number_if(has_ids, thread->tid),
                      cell_text(catalog_string(catalog, thread->comm)), HEAP_CELLS(&row->tally),
                      cell_measure(&row->tally, HEAP_FOREIGN_FREES)))
            return;
    }
}

const struct table_maker heap_threads_table = {
    {"threads", "By the thread that allocated",
     (const struct column[]){
         {"pid", COLUMN_ID},
         {"tid", COLUMN_ID},
         {"comm", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
         HEAP_COLUMNS,
         {"cross_thread_frees", COLUMN_COUNT, COLUMN_MEASURE | COLUMN_SPARSE},
         {0},
     },
     TABLE_FOR_SCRIPTS},
    fill_threads,
};
