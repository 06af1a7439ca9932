#include "analysis/cpu/listing.h"

// By frame. The caller frees it.
static bool *find_used_frames(const struct cpu_profile *profile)
{
    const struct catalog *catalog = profile->context->catalog;
    bool *used = NEW_ARRAY(bool, catalog->frames.count);
    for (stack_id id = 1; id < profile->tree.call_of_stack.count; id++)
        used[catalog_stack(catalog, id)->frame] |= profile->tree.call_of_stack.items[id] != 0;
    return used;
}

// By function: its own cost, with the libraries' where the lines table has that. The caller frees
// it.
static struct cost *find_weights(const struct cpu_profile *profile)
{
    struct function_table *functions = profile->context->functions;
    struct cost *weights = NEW_ARRAY(struct cost, profile->function_count);
    for (function_id id = 1; id < profile->function_count; id++) {
        if (!step_kind_is_source(function_table_get(functions, id)->kind))
            weights[id] = profile->by_function[id].self;
    }
    VECTOR_EACH(row, &profile->with_libraries.rows)
        cost_add(&weights[function_table_of_frame(functions, (frame_id)row->key).ids[0]],
                 row->cost);
    return weights;
}

static function_id costlier(const struct cpu_profile *profile, const struct cost *weights,
                            function_id known, function_id other)
{
    int order =
        cost_compare(weights[other], weights[known])
            ?: cost_compare(profile->by_function[other].total, profile->by_function[known].total);
    return order < 0 ? other : known;
}

struct error *listing_choose(const struct cpu_profile *profile, listable_test *test,
                             struct listing_choice *choice)
{
    const struct analysis_context *context = profile->context;
    const char *pattern = context->options->function;
    SCOPED(memory) bool *used = find_used_frames(profile);
    SCOPED(memory) struct cost *weights = find_weights(profile);
    *choice = (struct listing_choice){0};
    for (frame_id frame = 1; frame < context->catalog->frames.count; frame++) {
        if (!used[frame])
            continue;
        struct function_list list = function_table_of_frame(context->functions, frame);
        for (size_t i = 0; i < list.count; i++) {
            if (pattern &&
                !function_matches(function_table_get(context->functions, list.ids[i]), pattern))
                continue;
            choice->costliest =
                costlier(profile, weights, choice->costliest ?: list.ids[i], list.ids[i]);
            if (test(context->catalog, frame, i))
                choice->listable = costlier(profile, weights, choice->listable, list.ids[i]);
        }
    }
    if (pattern && !choice->costliest)
        return error_new("no sampled function matches '%s'; `sonde report cpu` lists them",
                         pattern);
    return NULL;
}

struct error *listing_lacks(const struct cpu_profile *profile, const char *needed)
{
    const char *pattern = profile->context->options->function;
    return error_new("%s%s has no %s", pattern ? "function " : "the profile", pattern ?: "",
                     needed);
}

uint32_t *listing_find_frames(const struct cpu_profile *profile, function_id function)
{
    const struct analysis_context *context = profile->context;
    SCOPED(memory) bool *used = find_used_frames(profile);
    uint32_t *found = NEW_ARRAY(uint32_t, context->catalog->frames.count);
    for (frame_id frame = 1; frame < context->catalog->frames.count; frame++) {
        if (!used[frame])
            continue;
        struct function_list list = function_table_of_frame(context->functions, frame);
        for (size_t i = list.count; i-- > 0;) {
            if (list.ids[i] == function)
                found[frame] = (uint32_t)i + 1;
        }
    }
    return found;
}

void listing_add_costs(const struct cpu_profile *profile, const struct frame_place *places,
                       struct listing *listing)
{
    const struct catalog *catalog = profile->context->catalog;
    // Recursion passes a row several times, and must count once.
    SCOPED(memory) size_t *counted_for = NEW_ARRAY(size_t, listing->rows.count + 1);
    for (size_t i = 0; i < profile->stacks.rows.count; i++) {
        const struct ranked *sampled = &profile->stacks.rows.items[i];
        stack_id leaf = (stack_id)sampled->key;
        for (stack_id id = leaf; id; id = catalog_stack(catalog, id)->parent) {
            struct frame_place place = places[catalog_stack(catalog, id)->frame];
            if (!place.row || counted_for[place.row] == i + 1)
                continue;
            counted_for[place.row] = i + 1;
            struct call_cost *cost = &listing->rows.items[place.row - 1].cost;
            cost_add(&cost->total, sampled->cost);
            if (id == leaf && place.is_own)
                cost_add(&cost->self, sampled->cost);
        }
    }
}

void listing_emit(const struct cpu_profile *profile, const struct listing *listing,
                  struct table_sink *sink)
{
    VECTOR_EACH(row, &listing->rows) {
        const struct function *function =
            function_table_get(profile->context->functions, listing->function);
        if (!SINK_ROW(sink, cell_text(function->label), cell_text(row->place),
                      cell_number_if(row->line, row->line),
                      (struct cell){.known = row->text != NULL, .text = row->text},
                      cell_part(profile, row->cost.self), cell_part(profile, row->cost.total),
                      cell_samples(profile, row->cost.self), cell_samples(profile, row->cost.total),
                      cell_text(function->language)))
            return;
    }
}
