// From stacks to the sites and paths that a reader wants to see, and how far they can be trusted.
#include "analysis/heap/profile.h"
#include "base/text.h"

// Below this, unexplained memory is the stacks and static data that every program has.
#define NOTABLE_BYTES MIB(16)

bool heap_is_library_start(const char *callee_module, const struct function *caller)
{
    return text_starts_with(callee_module, "libstdc++.") && text_starts_with(caller->module, "ld-");
}

static struct heap_site site_at(const struct analysis_context *context, frame_id frame,
                                size_t depth)
{
    struct locations locations = catalog_locations(context->catalog, frame);
    struct heap_site site = {function_table_of_frame(context->functions, frame).ids[depth]};
    if (depth < locations.count) {
        site.file = locations.items[depth].file;
        site.line = locations.items[depth].line;
    }
    return site;
}

// Such as malloc(), with whatever helpers were inlined into it. A container's function is not,
// since the program's own code is inlined into those.
static bool is_allocators_frame(const struct analysis_context *context, frame_id frame)
{
    struct function_list list = function_table_of_frame(context->functions, frame);
    function_roles roles = function_table_get(context->functions, list.ids[list.count - 1])->roles;
    return (roles & FUNCTION_OF_ALLOCATOR) && !(roles & FUNCTION_IS_GENERIC);
}

frame_id heap_python_frame(const struct catalog *catalog, stack_id stack)
{
    for (; stack; stack = catalog_stack(catalog, stack)->parent) {
        frame_id frame = catalog_stack(catalog, stack)->frame;
        if (catalog_frame(catalog, frame)->kind == FRAME_PYTHON)
            return frame;
    }
    return 0;
}

// Whether it is a line of native code that the user may have written.
static bool is_own_native_line(const struct analysis_context *context, struct heap_site site,
                               frame_id frame)
{
    const struct catalog *catalog = context->catalog;
    const char *path = catalog_string(
        catalog, catalog_module(catalog, catalog_frame(catalog, frame)->module)->path);
    const struct function *function = function_table_get(context->functions, site.function);
    return site.line && !function->roles && !function->is_installed &&
           !strstr(path, "/lib-dynload/");
}

// Python's objects, and what libraries allocate for Python, belong to its innermost line.
static struct heap_site charge_to_python(const struct analysis_context *context, stack_id stack,
                                         struct heap_site site, frame_id site_frame)
{
    const struct catalog *catalog = context->catalog;
    struct heap_site called = site_at(context, catalog_stack(catalog, stack)->frame, 0);
    const char *allocator = function_table_get(context->functions, called.function)->name;
    if (!STARTS_WITH(allocator, "PyMem_", "PyObject_") &&
        is_own_native_line(context, site, site_frame))
        return site;
    frame_id frame = heap_python_frame(catalog, stack);
    return frame ? site_at(context, frame, 0) : site;
}

// The innermost function that is not the allocator's. Where all are, or with --all-frames, the
// caller of the innermost frame.
static void place(struct heap_profile *profile, struct heap_cell *cell)
{
    const struct analysis_context *context = profile->context;
    bool shows_all = context->options->all_frames;
    struct heap_site site = {0};
    call_id call = cell->call =
        call_tree_of_stack(&profile->tree, context->catalog, context->functions, cell->stack);
    struct heap_site callee = {0};
    const char *callee_module = "";
    bool is_found = false;
    frame_id frame = 0;
    for (stack_id id = cell->stack; id && !is_found;
         id = catalog_stack(context->catalog, id)->parent) {
        frame = catalog_stack(context->catalog, id)->frame;
        size_t count = function_table_of_frame(context->functions, frame).count;
        bool is_in_malloc = id == cell->stack && is_allocators_frame(context, frame);
        for (size_t depth = 0; depth < count && !is_found; depth++) {
            struct heap_site here = site_at(context, frame, depth);
            const struct function *function = function_table_get(context->functions, here.function);
            is_found = function->kind != STEP_MARKER && !is_in_malloc &&
                       (shows_all ? id != cell->stack : !(function->roles & FUNCTION_OF_ALLOCATOR));
            if (is_found || !site.function ||
                catalog_stack(context->catalog, cell->stack)->parent == id)
                site = heap_is_library_start(callee_module, function) ? callee : here;
            callee = here;
            callee_module = function->module;
            if (!is_found)
                call = call_tree_get(&profile->tree, call)->parent;
        }
    }
    if (is_found && !shows_all) {
        cell->call = call;
        site = charge_to_python(context, cell->stack, site, frame);
    }
    site.function =
        site.function ?: function_table_marker(context->functions, FRAME_NAME_UNKNOWN, "");
    site.is_file_mapping = cell->is_file_mapping;
    site.is_anonymous_mapping = cell->is_anonymous_mapping;
    cell->site = pool_intern(&profile->sites, &site);
}

// The first rule that matches the frame, from 1; or 0.
static uint32_t rule_for_frame(const struct heap_profile *profile, frame_id frame)
{
    const struct analysis_context *context = profile->context;
    const struct catalog *catalog = context->catalog;
    const char *module = catalog_string(
        catalog, catalog_module(catalog, catalog_frame(catalog, frame)->module)->path);
    for (uint32_t i = 0; i < profile->suppressions.rules.count; i++) {
        const char *pattern = profile->suppressions.rules.items[i].pattern;
        bool matches = suppression_matches(pattern, module);
        for (size_t depth = 0; depth < function_table_of_frame(context->functions, frame).count;
             depth++) {
            struct heap_site site = site_at(context, frame, depth);
            const struct function *function = function_table_get(context->functions, site.function);
            matches |= suppression_matches(pattern, function->name) ||
                       suppression_matches(pattern, function->signature) ||
                       suppression_matches(pattern, catalog_string(catalog, site.file));
        }
        if (matches)
            return i + 1;
    }
    return 0;
}

void heap_suppress(struct heap_profile *profile, struct heap_cell *cell, size_t rule)
{
    double *of = cell->holder.tally.of;
    profile->suppressions.rules.items[rule].bytes += of[HEAP_LEAKED_BYTES];
    profile->suppressions.rules.items[rule].blocks += of[HEAP_LIVE_BLOCKS];
    profile->suppressed_bytes += of[HEAP_LEAKED_BYTES];
    of[HEAP_LEAKED_BYTES] = of[HEAP_LIVE_BLOCKS] = of[HEAP_BIRTHS_NS] = 0;
    of[HEAP_GROWTH_BYTES] = of[HEAP_GROWN_BLOCKS] = of[HEAP_GROWN_AGES_NS] = 0;
}

static void suppress(struct heap_profile *profile)
{
    const struct catalog *catalog = profile->context->catalog;
    SCOPED(map) struct map verdicts = {0}; // by frame; the rule plus one
    VECTOR_EACH(cell, &profile->cells) {
        double *of = cell->holder.tally.of;
        for (stack_id id = cell->stack; id && of[HEAP_LIVE_BLOCKS] >= 0.5;
             id = catalog_stack(catalog, id)->parent) {
            frame_id frame = catalog_stack(catalog, id)->frame;
            uint64_t *verdict = &map_put(&verdicts, frame)->number;
            *verdict = *verdict ?: rule_for_frame(profile, frame) + 1;
            if (*verdict == 1)
                continue;
            heap_suppress(profile, cell, *verdict - 2);
        }
    }
}

static void judge_stacks(const struct heap_profile *profile)
{
    const struct analysis_context *context = profile->context;
    double events = 0;
    double whole = 0;
    double unread = 0;
    double frames = 0;
    double named = 0;
    VECTOR_EACH(cell, &profile->cells) {
        double count = cell->holder.tally.of[HEAP_ALLOCATIONS];
        const struct function *function = NULL;
        for (call_id id = cell->call; id; id = call_tree_get(&profile->tree, id)->parent) {
            function =
                function_table_get(context->functions, call_tree_get(&profile->tree, id)->function);
            frames += function->kind == STEP_MARKER ? 0 : count;
            named += function->kind != STEP_MARKER && function->named ? count : 0;
        }
        events += count;
        whole += function && function->kind != STEP_MARKER ? count : 0;
        unread += function && function_marks_unread(function) ? count : 0;
    }
    if (unread > 0.01 * events)
        quality_note(context->quality,
                     "%s of allocations have only native frames, because the interpreter's could "
                     "not be read, so its lines' figures are too low.",
                     percent_text(unread / events).text);
    if (events > 0 && whole + unread < 0.99 * events)
        quality_note(context->quality,
                     "%s of allocations have a stack that is cut: it is very deep, or passes "
                     "through code with no unwind information.",
                     percent_text(1 - (whole + unread) / events).text);
    // Beside CPU samples, the figures are theirs.
    if (context->quality->samples || events <= 0)
        return;
    context->quality->samples = profile->allocation_events - profile->earlier_allocation_events;
    context->quality->sample_noun =
        profile->sample_interval_bytes ? "sampled allocations" : "allocations";
    // Other tools do not say where their stacks stop short.
    if (!info_get(context->info, "import.format")) {
        context->quality->whole_stack_ratio = whole / events;
        context->quality->unread_stack_ratio = unread / events;
    }
    context->quality->named_frame_ratio = frames > 0 ? named / frames : 0;
}

static void judge(const struct heap_profile *profile)
{
    const struct analysis_context *context = profile->context;
    struct quality *quality = context->quality;
    collected_history_warn(&profile->collected, context);
    judge_stacks(profile);
    if (profile->sample_interval_bytes)
        quality_note(
            quality,
            "Allocations were sampled about every %s, so these are estimates. A figure of %s "
            "or more is within 10%% nineteen times in twenty; counts of small blocks are rougher.",
            size_text(profile->sample_interval_bytes).text,
            size_text(400 * profile->sample_interval_bytes).text);
    if (profile->has_gaps)
        quality_note(
            quality,
            "Some allocations and releases are missing (%s known), so counts are too low, and "
            "a block may look leaked when it is not.",
            count_text(profile->lost_events).text);
    if (!text_equals(info_get(context->info, "scope") ?: "command", "command"))
        quality_note(quality, "Blocks from before the recording began are not known; they count as "
                              "unexplained memory.");
    mappings_judge(profile);
    const uint64_t *memory = profile->memory.last.bytes;
    if (profile->memory.greatest.bytes[MEMORY_UNEXPLAINED] > memory[MEMORY_UNEXPLAINED])
        memory = profile->memory.greatest.bytes;
    if (memory[MEMORY_UNEXPLAINED] >= max_u64(NOTABLE_BYTES, memory[MEMORY_RESIDENT] / 2) &&
        memory[MEMORY_UNEXPLAINED] > heap_round(profile->peak_bytes))
        quality_note(
            quality,
            "%s of %s resident is not explained by the heap. It may belong to %s, to stacks or to "
            "static data.",
            size_text(memory[MEMORY_UNEXPLAINED]).text, size_text(memory[MEMORY_RESIDENT]).text,
            profile->collected.runtimes.count ? "the collected heap"
                                              : "an allocator that sonde cannot see");
}

struct error *heap_profile_attribute(struct heap_profile *profile)
{
    const struct analysis_context *context = profile->context;
    VECTOR_EACH(path, &context->options->heap.suppression_files)
        TRY_IN(suppressions_read(&profile->suppressions, *path), "--suppressions");
    // An imported profile hides the leaks that its own tool does, in place of those that sonde
    // does.
    const char *imported = info_get(context->info, "import.suppressions");
    SCOPED(memory) char *lines = string_copy(imported ?: "");
    TRY_IN(suppressions_parse(&profile->suppressions, lines), "the recording's suppressions");
    if (profile->suppressions.rules.count)
        suppress(profile);
    if (!imported)
        runtime_blocks_suppress(profile);
    enum heap_measure measure = heap_chosen_measure(profile, HEAP_ALLOCATED_BYTES);
    // One cell may shrink while another of the same call grows, so they are added before rounding.
    SCOPED(vector)
    VECTOR(struct {
        double count;
        double weight;
    }) sums = {0};
    VECTOR_EACH(cell, &profile->cells) {
        place(profile, cell);
        tally_add(&profile->total, &cell->holder.tally);
        vector_extend(&sums, (size_t)cell->call + 1);
        sums.items[cell->call].count += cell->holder.tally.of[HEAP_ALLOCATIONS];
        sums.items[cell->call].weight += cell->holder.tally.of[measure];
    }
    for (size_t call = 0; call < sums.count; call++)
        profile->tree.costs.items[call].self =
            (struct cost){heap_round(sums.items[call].count), heap_round(sums.items[call].weight)};
    call_tree_finish(&profile->tree);
    function_table_label(context->functions);
    judge(profile);
    return NULL;
}
