// Anonymous memory from mmap(). Programs reserve far more than they use, so it is weighed by the
// bytes that were touched, as of the recorder's last look at the process.
#include "analysis/heap/profile.h"
#include "base/text.h"

#define NOTABLE_BYTES MIB(4)
#define NOTABLE_RUNTIME_BYTES MIB(1)

// Runtimes that keep their objects in mappings, known by the start of the module or the function
// that calls mmap(). Python does so only where its allocators were not wrapped.
static const struct {
    const char *caller;
    const char *heap;
} runtimes[] = {
    {"v8::", "V8's own heap (JavaScript)"}, {"libnode.", "V8's own heap (JavaScript)"},
    {"libjvm.", "the JVM's own heap"},      {"python", "Python's own heap"},
    {"libpython", "Python's own heap"},     {"x_cgo_mmap", "Go's own heap"},
};

void mappings_take(struct heap_profile *profile, const struct event *event)
{
    const struct heap_mapping_event *mapping = event->heap_mapping;
    size_t index = heap_find_cell(profile, (stack_id)mapping->stack, event->thread, 0);
    struct heap_cell *cell = &profile->cells.items[index];
    double *of = cell->holder.tally.of;
    double bytes = (double)mapping->size_bytes;
    if (!mapping->is_file && !cell->is_followed) {
        cell->is_followed = true;
        vector_push(&profile->mappings.cells, index);
    }
    cell->is_file_mapping |= mapping->is_file;
    cell->is_anonymous_mapping |= !mapping->is_file;
    cell->is_restated |= mapping->fate == HEAP_RESTATED;
    of[HEAP_STILL_MAPPED_BYTES] += mapping->fate == HEAP_DROPPED ? -bytes : bytes;
    cell->touched_bytes = fmin(cell->touched_bytes, of[HEAP_STILL_MAPPED_BYTES]);
    if (mapping->fate == HEAP_NEW_MAPPING) {
        of[HEAP_MAPPINGS]++;
        of[HEAP_MAPPED_BYTES] += bytes;
    }
}

static void keep_shares(struct heap_profile *profile, bool is_greatest, bool is_crest)
{
    u64_vector *ended = &profile->mappings.ended_cells;
    while (is_greatest && ended->count)
        profile->cells.items[ended->items[--ended->count]]
            .holder.tally.of[HEAP_MOST_TOUCHED_BYTES] = 0;
    VECTOR_EACH(index, &profile->mappings.cells) {
        struct heap_cell *cell = &profile->cells.items[*index];
        if (is_greatest)
            cell->holder.tally.of[HEAP_MOST_TOUCHED_BYTES] = cell->touched_bytes;
        if (is_crest)
            cell->holder.at_crest.held_bytes = cell->touched_bytes;
    }
}

void mappings_take_look(struct heap_profile *profile, const struct event *event)
{
    struct mapping_history *mappings = &profile->mappings;
    const struct catalog *catalog = profile->context->catalog;
    uint32_t pid = catalog_thread(catalog, event->thread)->pid;
    bool has_ended = !event->memory_usage->anonymous_bytes;
    double before = mappings->touched_bytes;
    mappings->touched_bytes = 0;
    size_t kept = 0;
    VECTOR_EACH(index, &mappings->cells) {
        struct heap_cell *cell = &profile->cells.items[*index];
        double *of = cell->holder.tally.of;
        bool is_seen = catalog_thread(catalog, cell->thread)->pid == pid;
        if (is_seen && has_ended) {
            cell->is_followed = false;
            vector_push(&mappings->ended_cells, *index);
            continue;
        }
        if (is_seen) {
            cell->touched_bytes = fmax(0, of[HEAP_STILL_MAPPED_BYTES] - of[HEAP_UNTOUCHED_BYTES]);
            // What was there before the recording's first epoch has not grown.
            of[HEAP_MAPPED_GROWTH_BYTES] -= cell->is_restated ? cell->touched_bytes : 0;
            cell->is_restated = false;
        }
        mappings->touched_bytes += cell->touched_bytes;
        mappings->cells.items[kept++] = *index;
    }
    mappings->cells.count = kept;
    if (has_ended)
        return;
    bool is_greatest = mappings->touched_bytes > mappings->greatest_bytes;
    mappings->greatest_bytes = fmax(mappings->greatest_bytes, mappings->touched_bytes);
    keep_shares(profile, is_greatest,
                crest_watch(&mappings->crest, before, mappings->touched_bytes, event));
}

void mappings_begin(struct heap_profile *profile)
{
    struct mapping_history *mappings = &profile->mappings;
    mappings->greatest_bytes = mappings->touched_bytes;
    mappings->crest = (struct crest){0};
    keep_shares(profile, true, false);
    VECTOR_EACH(cell, &profile->cells) {
        cell->holder.tally.of[HEAP_MAPPED_GROWTH_BYTES] = -cell->touched_bytes;
        cell->holder.at_crest.held_bytes = cell->touched_bytes;
    }
}

static const struct function *site_function(const struct heap_profile *profile, uint64_t site)
{
    const struct heap_site *found = pool_get(&profile->sites, (uint32_t)site);
    return function_table_get(profile->context->functions, found->function);
}

// NULL if the function is no part of a runtime that is known.
static const char *heap_of(const struct function *function)
{
    for (size_t i = 0; function->kind != STEP_PYTHON && i < COUNT_OF(runtimes); i++) {
        if (text_starts_with(function->name, runtimes[i].caller) ||
            text_starts_with(function->module, runtimes[i].caller))
            return runtimes[i].heap;
    }
    return NULL;
}

void mappings_judge(const struct heap_profile *profile)
{
    SCOPED(tally_list) struct tally_list sites = {0};
    VECTOR_EACH(cell, &profile->cells) {
        if (cell->is_anonymous_mapping)
            tally_list_add(&sites, cell->site, &cell->holder.tally);
    }
    tally_list_sort(&sites, HEAP_MOST_TOUCHED_BYTES);
    if (!sites.rows.count)
        return;
    uint64_t bytes = heap_round(profile->mappings.greatest_bytes);
    const struct function *largest = site_function(profile, sites.rows.items->key);
    const char *heap = heap_of(largest);
    if (bytes < max_u64(heap ? NOTABLE_RUNTIME_BYTES : NOTABLE_BYTES,
                        heap_round(profile->peak_bytes) / (heap ? 20 : 4)))
        return;
    quality_note(profile->context->quality,
                 "Up to %s more was in memory from mmap(), which allocations, peak and leaks leave "
                 "out. The largest part is %s%s. The `mappings` and `growth` tables have it.",
                 size_text(bytes).text, heap ?: "from ",
                 heap ? ", whose objects sonde does not see one by one" : largest->label);
}
