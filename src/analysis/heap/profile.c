// The heap view's one pass over the events.
#include "analysis/heap/profile.h"

#include "base/clock.h"
#include "base/text.h"

static const struct {
    const char *name;
    enum heap_measure measure;
    const char *exported; // pprof's name, where it has one
} weights[] = {
    {"allocated", HEAP_ALLOCATED_BYTES, "alloc_space"},
    {"allocations", HEAP_ALLOCATIONS, "alloc_objects"},
    {"peak", HEAP_PEAK_BYTES, "peak_space"},
    {"leaked", HEAP_LEAKED_BYTES, "inuse_space"},
    {"temporary", HEAP_TEMPORARY_ALLOCATIONS, "temporary_objects"},
    {"growth", HEAP_GROWTH_BYTES, "growth_space"},
    {"mapped", HEAP_MAPPED_BYTES, "mapped_space"},
};

void heap_weight_choices(text_vector *choices)
{
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        vector_push(choices, weights[i].name);
}

enum heap_measure heap_chosen_measure(const struct heap_profile *profile, enum heap_measure usual)
{
    const char *chosen = profile->context->options->heap.weight;
    for (size_t i = 0; chosen && i < COUNT_OF(weights); i++) {
        if (text_equals(chosen, weights[i].name))
            return weights[i].measure;
    }
    return usual;
}

const char *heap_exported_name(enum heap_measure measure)
{
    size_t i = COUNT_OF(weights) - 1;
    while (i && weights[i].measure != measure)
        i--;
    return weights[i].exported;
}

// A round length that gives 20 to 100 rows.
static uint64_t usual_interval_ns(uint64_t duration_ns)
{
    uint64_t interval_ns = MILLISECONDS(1);
    for (int step = 0; duration_ns / interval_ns > 100; step++)
        interval_ns *= step % 2 ? 2 : 5;
    return interval_ns;
}

static void *heap_create(const struct analysis_context *context)
{
    struct heap_profile *profile = NEW(struct heap_profile);
    profile->context = context;
    profile->sample_interval_bytes = info_number(context->info, "heap.interval_bytes", 0);
    profile->begin_ns = max_u64(context->begin_ns, context->filter->begin_ns);
    profile->end_ns = max_u64(profile->begin_ns, min_u64(context->end_ns, context->filter->end_ns));
    uint64_t duration_ns = profile->end_ns - profile->begin_ns;
    profile->interval_ns = max_u64(context->options->interval_ns ?: usual_interval_ns(duration_ns),
                                   duration_ns / MAX_HEAP_INTERVALS + 1);
    profile->interval_end_ns = profile->begin_ns;
    pool_init(&profile->sites, sizeof(struct heap_site));
    call_tree_init(&profile->tree);
    return profile;
}

static inline uint64_t cell_key(stack_id stack, thread_id thread, unsigned size_class)
{
    return key_pair(stack, thread * SIZE_CLASSES + size_class);
}

size_t heap_find_cell(struct heap_profile *profile, stack_id stack, thread_id thread,
                      unsigned size_class)
{
    uint64_t *place = &map_put(&profile->cell_places, cell_key(stack, thread, size_class))->number;
    if (!*place) {
        vector_push(&profile->cells,
                    (struct heap_cell){.stack = stack, .thread = thread, .size_class = size_class});
        *place = profile->cells.count;
    }
    return *place - 1;
}

bool heap_holds_anything(const struct heap_profile *profile, stack_id stack, thread_id thread)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASSES; size_class++) {
        const union map_value *place =
            map_find(&profile->cell_places, cell_key(stack, thread, size_class));
        const double *of = place ? profile->cells.items[place->number - 1].holder.tally.of : NULL;
        if (of && (of[HEAP_LIVE_BYTES] >= 1 || of[HEAP_STILL_MAPPED_BYTES] >= 1))
            return true;
    }
    return false;
}

// For an event whose first fields are a stack and a size.
static inline struct heap_cell *cell_of(struct heap_profile *profile, const struct event *event)
{
    stack_id stack = (stack_id)event->values[0];
    uint64_t size = event->values[1] & INT64_MAX;
    unsigned size_class = size > 1 ? 64 - (unsigned)__builtin_clzll(size - 1) : 0;
    uint64_t key = ~cell_key(stack, event->thread, size_class);
    struct recent_cell *recent =
        &profile->recent_cells[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RECENT_CELL_BITS)];
    if (UNLIKELY(recent->inverted_key != key))
        *recent =
            (struct recent_cell){key, heap_find_cell(profile, stack, event->thread, size_class)};
    return &profile->cells.items[recent->index];
}

static inline void keep_shares(const struct heap_profile *profile, struct holder *holder)
{
    if (holder->peak_serial != profile->peak_serial) {
        holder->peak_serial = profile->peak_serial;
        holder->tally.of[HEAP_PEAK_BYTES] = holder->tally.of[HEAP_LIVE_BYTES];
    }
    if (holder->crest_serial != profile->crest.serial) {
        const double *of = holder->tally.of;
        holder->crest_serial = profile->crest.serial;
        holder->at_crest.held_bytes = of[HEAP_LIVE_BYTES] + of[HEAP_LEAKED_BYTES];
        holder->at_crest.blocks = of[HEAP_LIVE_BLOCKS];
        holder->at_crest.births_ns = of[HEAP_BIRTHS_NS];
    }
}

static inline void watch_peak(struct heap_profile *profile, uint64_t time_ns)
{
    if (profile->live_bytes <= profile->current.peak_bytes)
        return;
    profile->current.peak_bytes = profile->live_bytes;
    if (profile->live_bytes > profile->peak_bytes) {
        profile->peak_bytes = profile->live_bytes;
        profile->peak_ns = time_ns;
        profile->peak_serial++;
    }
}

// Until the finish, leaked bytes leave out the live ones, and growth is minus what it counts from.
static void begin_holder(struct holder *holder)
{
    double *of = holder->tally.of;
    of[HEAP_GROWTH_BYTES] = -(of[HEAP_LEAKED_BYTES] + of[HEAP_LIVE_BYTES]);
    of[HEAP_ALLOCATIONS] = of[HEAP_ALLOCATED_BYTES] = of[HEAP_TEMPORARY_ALLOCATIONS] = 0;
    of[HEAP_FOREIGN_FREES] = of[HEAP_MAPPINGS] = of[HEAP_MAPPED_BYTES] = of[HEAP_PEAK_BYTES] = 0;
}

// Python makes large buffers for a moment, as for each read of a socket, and the last of those is
// often the crest. Such blocks are new then, and many like them have come and gone, in any thread.
// They are no growth.
static void drop_passing_blocks(struct heap_profile *profile)
{
    SCOPED(map) struct map places = {0}; // in `sums`, by stack and size; from 1
    SCOPED(vector)
    VECTOR(struct blocks_at_crest {
        double allocations;
        double blocks;
        double births_ns;
    }) sums = {0};
    vector_extend(&sums, profile->cells.count + 1);
    VECTOR_EACH(cell, &profile->cells) {
        if (cell->is_anonymous_mapping)
            continue;
        keep_shares(profile, &cell->holder);
        uint64_t *place = &map_put(&places, cell_key(cell->stack, 0, cell->size_class))->number;
        *place = *place ?: places.count;
        struct blocks_at_crest *sum = &sums.items[*place];
        sum->allocations += cell->holder.tally.of[HEAP_ALLOCATIONS];
        sum->blocks += cell->holder.at_crest.blocks;
        sum->births_ns += cell->holder.at_crest.births_ns;
    }
    double crest_ns = (double)(profile->crest.time_ns - profile->context->begin_ns);
    VECTOR_EACH(cell, &profile->cells) {
        if (cell->is_anonymous_mapping || cell->holder.at_crest.held_bytes < 1)
            continue;
        const struct blocks_at_crest *sum =
            &sums.items[map_put(&places, cell_key(cell->stack, 0, cell->size_class))->number];
        if (sum->allocations >= 10 * sum->blocks &&
            sum->births_ns >= 0.95 * sum->blocks * crest_ns &&
            heap_python_frame(profile->context->catalog, cell->stack))
            cell->holder.at_crest.held_bytes = 0;
    }
}

static void finish_cell(struct heap_profile *profile, struct heap_cell *cell)
{
    struct holder *holder = &cell->holder;
    double *of = holder->tally.of;
    bool is_mapping = cell->is_anonymous_mapping;
    if (!is_mapping)
        keep_shares(profile, holder);
    of[HEAP_LEAKED_BYTES] += of[HEAP_LIVE_BYTES];

    const struct crest *crest = is_mapping ? &profile->mappings.crest : &profile->crest;
    double held_bytes = is_mapping ? cell->touched_bytes : of[HEAP_LEAKED_BYTES];
    double start_bytes = -of[is_mapping ? HEAP_MAPPED_GROWTH_BYTES : HEAP_GROWTH_BYTES];
    double blocks = of[HEAP_LIVE_BLOCKS];
    double births_ns = of[HEAP_BIRTHS_NS];
    uint64_t until_ns = profile->end_ns;
    if (crest->is_teardown && holder->at_crest.held_bytes >= held_bytes + 1) {
        held_bytes = holder->at_crest.held_bytes;
        blocks = holder->at_crest.blocks;
        births_ns = holder->at_crest.births_ns;
        until_ns = crest->time_ns;
        if (held_bytes >= start_bytes + 1)
            profile->teardown_ns = max_u64(profile->teardown_ns, until_ns);
    }
    of[HEAP_GROWTH_BYTES] = held_bytes - start_bytes;
    of[HEAP_MAPPED_GROWTH_BYTES] = is_mapping ? of[HEAP_GROWTH_BYTES] : 0;
    of[HEAP_GROWN_BLOCKS] = blocks;
    of[HEAP_GROWN_AGES_NS] = blocks * (double)(until_ns - profile->context->begin_ns) - births_ns;
}

static void close_interval(struct heap_profile *profile)
{
    struct heap_interval *interval = &profile->current;
    interval->live_bytes = profile->live_bytes;
    vector_push(&profile->intervals, *interval);
}

// Begins the chosen time, and closes the intervals that end by `time_ns`.
static void pass_time(struct heap_profile *profile, uint64_t time_ns)
{
    while (min_u64(time_ns, profile->end_ns) >= profile->interval_end_ns &&
           profile->intervals.count <= MAX_HEAP_INTERVALS) {
        if (profile->has_begun) {
            close_interval(profile);
        } else {
            VECTOR_EACH(cell, &profile->cells)
                begin_holder(&cell->holder);
            profile->earlier_allocation_events = profile->allocation_events;
            profile->peak_bytes = 0;
            profile->crest = (struct crest){profile->live_bytes, profile->live_bytes,
                                            .serial = profile->crest.serial + 1};
            mappings_begin(profile);
            profile->has_begun = true;
        }
        const uint64_t *memory = profile->memory.now.bytes;
        profile->current = (struct heap_interval){.resident_bytes = memory[MEMORY_RESIDENT],
                                                  .unexplained_bytes = memory[MEMORY_UNEXPLAINED]};
        watch_peak(profile, profile->interval_end_ns);
        profile->interval_end_ns +=
            min_u64(profile->interval_ns, UINT64_MAX - profile->interval_end_ns);
    }
}

// Blocks that come, or with negative figures go.
struct change {
    double blocks;
    double bytes;
    double births_ns;
};

static inline struct change change_of(const struct heap_profile *profile, const struct event *event,
                                      double count, uint64_t age_ns)
{
    uint64_t size = event->values[1] & INT64_MAX;
    if (UNLIKELY(profile->sample_interval_bytes))
        count *= heap_sample_weight(size, profile->sample_interval_bytes);
    return (struct change){
        count, count * (double)(int64_t)size,
        count * (double)(int64_t)(event->time_ns - age_ns - profile->context->begin_ns)};
}

static inline double *apply(const struct heap_profile *profile, struct holder *holder,
                            struct change change)
{
    double *of = holder->tally.of;
    keep_shares(profile, holder);
    of[HEAP_LIVE_BYTES] += change.bytes;
    of[HEAP_LIVE_BLOCKS] += change.blocks;
    of[HEAP_BIRTHS_NS] += change.births_ns;
    return of;
}

static inline void take_allocation(struct heap_profile *profile, const struct event *event)
{
    struct change change = change_of(profile, event, 1, 0);
    double *of = apply(profile, &cell_of(profile, event)->holder, change);
    of[HEAP_ALLOCATIONS] += change.blocks;
    of[HEAP_ALLOCATED_BYTES] += change.bytes;
    profile->allocation_events++;
    crest_watch(&profile->crest, profile->live_bytes, profile->live_bytes + change.bytes, event);
    profile->live_bytes += change.bytes;
    profile->current.allocations += change.blocks;
    profile->current.allocated_bytes += change.bytes;
    watch_peak(profile, event->time_ns);
}

static inline void take_free(struct heap_profile *profile, const struct event *event)
{
    struct change change = change_of(profile, event, -1, event->heap_free->age_ns);
    double *of = apply(profile, &cell_of(profile, event)->holder, change);
    profile->live_bytes += change.bytes;
    uint64_t traits = event->heap_free->traits;
    if (traits)
        of[traits & FREED_AS_TEMPORARY ? HEAP_TEMPORARY_ALLOCATIONS : HEAP_FOREIGN_FREES] -=
            change.blocks;
}

// A checkpoint tells something new only where the epochs before it have been dropped.
static bool is_news(struct heap_profile *profile, const struct event *event, uint64_t fate)
{
    return fate != HEAP_RESTATED ||
           (!profile->allocation_events && event->time_ns == profile->first_event_ns);
}

static void take_blocks(struct heap_profile *profile, const struct event *event)
{
    const struct heap_blocks_event *blocks = event->heap_blocks;
    if (!is_news(profile, event, blocks->fate))
        return;
    bool are_restated = blocks->fate == HEAP_RESTATED;
    struct change change =
        change_of(profile, event, (double)blocks->count * (are_restated ? 1 : -1), blocks->age_ns);
    // What an exited process leaves is no longer live, but it stays leaked, and keeps its age.
    if (blocks->fate == HEAP_LEFT)
        change.blocks = change.births_ns = 0;
    double *of = apply(profile, &cell_of(profile, event)->holder, change);
    of[HEAP_LEAKED_BYTES] -= blocks->fate == HEAP_LEFT ? change.bytes : 0;
    of[HEAP_GROWTH_BYTES] -= are_restated ? change.bytes : 0;
    profile->live_bytes += change.bytes;
    watch_peak(profile, event->time_ns);
}

static void take_mapping(struct heap_profile *profile, const struct event *event)
{
    uint64_t fate = event->heap_mapping->fate;
    if (is_news(profile, event, fate) && fate != HEAP_LEFT)
        mappings_take(profile, event);
}

static void take_look(struct heap_profile *profile, const struct event *event)
{
    const struct catalog *catalog = profile->context->catalog;
    memory_history_add(profile, event);
    mappings_take_look(profile, event);
    if (event->memory_usage->anonymous_bytes)
        return;
    crest_take_exit(&profile->crest, catalog, event, profile->begin_ns);
    crest_take_exit(&profile->mappings.crest, catalog, event, profile->begin_ns);
}

static void take_loss(struct heap_profile *profile, const struct loss_event *loss)
{
    const char *what = catalog_string(profile->context->catalog, (string_id)loss->what);
    if (text_equals(what, LOSS_HEAP))
        profile->lost_events += loss->count;
    profile->has_gaps |= text_equals(what, LOSS_HEAP) || text_equals(what, LOSS_DAMAGE) ||
                         text_equals(what, LOSS_SKIPPED);
}

static void take_rare(struct heap_profile *profile, const struct event *event)
{
    if (event->kind == EVENT_LOSS) {
        take_loss(profile, event->loss);
    } else if (event->kind == EVENT_HEAP_BLOCKS || event->kind == EVENT_HEAP_MAPPING) {
        profile->first_event_ns = profile->first_event_ns ?: event->time_ns;
        (event->kind == EVENT_HEAP_BLOCKS ? take_blocks : take_mapping)(profile, event);
    } else if (event->kind == EVENT_HEAP_UNTOUCHED) {
        memory_history_add(profile, event);
    } else if (event->kind == EVENT_MEMORY_USAGE) {
        take_look(profile, event);
    } else if (event->kind == EVENT_COLLECTED_HEAP) {
        collected_history_add(&profile->collected, profile->context->catalog, event,
                              profile->has_begun);
    }
}

static void heap_consume(void *state, struct event_batch events)
{
    struct heap_profile *profile = state;
    for (const struct event *event = events.items; event < events.items + events.count; event++) {
        if (UNLIKELY(event->time_ns >= profile->interval_end_ns))
            pass_time(profile, event->time_ns);
        if (event->kind == EVENT_HEAP_ALLOC)
            take_allocation(profile, event);
        else if (LIKELY(event->kind == EVENT_HEAP_FREE))
            take_free(profile, event);
        else
            take_rare(profile, event);
    }
}

static struct error *heap_finish(void *state)
{
    struct heap_profile *profile = state;
    pass_time(profile, profile->end_ns);
    close_interval(profile);
    if (profile->crest.is_teardown)
        drop_passing_blocks(profile);
    VECTOR_EACH(cell, &profile->cells)
        finish_cell(profile, cell);
    return heap_profile_attribute(profile);
}

static void heap_destroy(void *state)
{
    struct heap_profile *profile = state;
    vector_free(&profile->cells);
    map_cleanup(&profile->cell_places);
    memory_history_cleanup(&profile->memory);
    collected_history_cleanup(&profile->collected);
    vector_free(&profile->mappings.cells);
    vector_free(&profile->mappings.ended_cells);
    free(profile->growth_title);
    vector_free(&profile->intervals);
    pool_cleanup(&profile->sites);
    call_tree_cleanup(&profile->tree);
    suppressions_cleanup(&profile->suppressions);
    free(profile);
}

const struct analysis analysis_heap = {
    .view = "heap",
    .summary = "who allocates memory, who holds it, and what leaks; needs record --heap",
    .contents = CONTENT_HEAP,
    .in_summary = CONTENT_HEAP,
    .refuses = FILTER_CPUS | FILTER_DURATIONS,
    .needs = BIT(EVENT_HEAP_ALLOC) | BIT(EVENT_HEAP_FREE) | BIT(EVENT_HEAP_BLOCKS) |
             BIT(EVENT_HEAP_MAPPING) | BIT(EVENT_HEAP_UNTOUCHED) | BIT(EVENT_MEMORY_USAGE) |
             BIT(EVENT_COLLECTED_HEAP) | BIT(EVENT_LOSS),
    .scope = SCAN_CHOSEN_AND_PAST,
    .create = heap_create,
    .consume = heap_consume,
    .finish = heap_finish,
    .destroy = heap_destroy,
    .tables =
        (const struct table_maker *const[]){
            &heap_totals_table, &heap_sites_table, &heap_peak_table, &heap_leaks_table,
            &heap_growth_table, &heap_memory_table, &heap_mappings_table, &heap_suppressions_table,
            &heap_sizes_table, &heap_threads_table, &heap_timeline_table, &heap_functions_table,
            &heap_tree_table, &heap_callers_table, &heap_stacks_table, NULL},
};
