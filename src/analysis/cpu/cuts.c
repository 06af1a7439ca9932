// Notes on the stacks of a CPU profile that are joined or cut.
#include "analysis/cpu/profile.h"
#include "base/text.h"
#include "base/units.h"

#define NOTEWORTHY_RATIO 0.01
enum {
    MODULES_IN_A_NOTE = 3
};

// Samples, by where their stacks have [cut].
struct cuts {
    uint64_t too_deep;
    uint64_t too_many; // of Python's frames
    uint64_t without_rule;
    uint64_t in_runtime; // at a frame of Java or the like, which no compiler's flag would mend
    uint64_t inner;      // under an interpreter's frames, which go on to the root
    uint64_t hidden;     // the same, but hidden with the interpreter's native frames
    struct ranking ends; // of those without a rule, by module
};

void append_top_modules(struct buffer *text, struct ranking *modules, const struct catalog *catalog)
{
    ranking_sort(modules);
    for (size_t i = 0; i < min_u64(modules->rows.count, MODULES_IN_A_NOTE); i++) {
        const struct ranked *row = &modules->rows.items[i];
        if (row->cost.count * 20 < modules->rows.items[0].cost.count)
            break;
        const char *name = catalog_module_name(catalog, (module_id)row->key);
        buffer_format(text, "%s%s", i ? ", " : "", *name ? name : "unmapped memory");
    }
}

static bool is_cut_marker(const struct catalog *catalog, frame_id id)
{
    const struct frame *frame = catalog_frame(catalog, id);
    return frame->kind == FRAME_SYNTHETIC &&
           text_equals(catalog_string(catalog, frame->name), FRAME_NAME_CUT);
}

// The outermost marker says the most.
static void add_cut(struct cuts *cuts, const struct catalog *catalog, const struct ranked *row)
{
    const struct stack_node *marker = NULL;
    frame_id callee = 0;
    bool is_python_outermost = false; // of the frames so far that are not the interpreter's own
    bool has_python = false;
    for (const struct stack_node *node = catalog_stack(catalog, (stack_id)row->key); node->frame;
         node = catalog_stack(catalog, node->parent)) {
        const struct frame *frame = catalog_frame(catalog, node->frame);
        has_python |= frame->kind == FRAME_PYTHON;
        if (is_cut_marker(catalog, node->frame)) {
            marker = node;
            continue;
        }
        callee = node->frame;
        if (!(frame->flags & FRAME_OF_INTERPRETER))
            is_python_outermost = frame->kind == FRAME_PYTHON;
    }
    if (!marker) {
        cuts->hidden += has_python ? row->cost.count : 0;
        return;
    }
    const struct frame *last = catalog_frame(catalog, callee);
    bool is_inner =
        marker->parent || catalog_frame(catalog, marker->frame)->flags & FRAME_OF_INTERPRETER;
    bool is_deep = row->key >> 32 == STACK_CUT_DEPTH;
    uint64_t *count = is_inner                           ? &cuts->inner
                      : is_deep && is_python_outermost   ? &cuts->too_many
                      : is_deep                          ? &cuts->too_deep
                      : frame_kind_is_source(last->kind) ? &cuts->in_runtime
                                                         : &cuts->without_rule;
    *count += row->cost.count;
    if (count == &cuts->without_rule && callee)
        ranking_add(&cuts->ends, last->module, row->cost);
}

static void note_missing_rules(const struct analysis_context *context, struct ranking *ends,
                               double share)
{
    const struct catalog *catalog = context->catalog;
    SCOPED(buffer) struct buffer modules = {0};
    append_top_modules(&modules, ends, catalog);
    const struct module *worst =
        ends->rows.count ? catalog_module(catalog, (module_id)ends->rows.items[0].key) : NULL;
    bool is_gone = worst && !worst->identity && *catalog_string(catalog, worst->path) == '/';
    quality_note(
        context->quality, "%s of stacks start at [cut] in code that cannot be unwound (%s). %s",
        percent_text(share).text, modules.count ? buffer_text(&modules) : "unknown",
        is_gone ? "Its file was deleted, replaced or unreadable before sonde could open it."
                : "Build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer.");
}

void cpu_profile_assess_cuts(const struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    struct quality *quality = context->quality;
    struct cuts cuts = {0};
    VECTOR_EACH(row, &profile->cuts.rows)
        add_cut(&cuts, context->catalog, row);
    double samples = (double)max_u64(profile->sampled.count, 1);
    struct short_text copied = size_text(info_number(context->info, "cpu.stack_copy_bytes", 0));
    double share = stack_endings_ratio(&profile->endings, STACK_JOINED);
    if (share >= NOTEWORTHY_RATIO)
        quality_note(quality,
                     "%s of stacks were joined: their outer frames lay beyond the %s copied with a "
                     "sample, and were the same in the live thread before and after it.",
                     percent_text(share).text, copied.text);
    share = (double)cuts.too_deep / samples;
    if (share >= NOTEWORTHY_RATIO)
        quality_note(
            quality,
            "%s of stacks start at [cut]: they reach beyond the %s copied with a sample, or "
            "across untouched or switched stack. Their outer functions' totals are too low.",
            percent_text(share).text, copied.text);
    share = (double)cuts.too_many / samples;
    if (share >= NOTEWORTHY_RATIO)
        quality_note(quality,
                     "%s of stacks start at [cut]: they have more Python frames than sonde reads "
                     "for one sample. Their outer functions' totals are too low.",
                     percent_text(share).text);
    share = (double)cuts.without_rule / samples;
    if (share >= NOTEWORTHY_RATIO)
        note_missing_rules(context, &cuts.ends, share);
    share = (double)cuts.in_runtime / samples;
    if (share >= NOTEWORTHY_RATIO)
        quality_note(quality,
                     "%s of stacks start at [cut] in the runtime's code, whose caller sonde could "
                     "not be sure of. Their outer functions' totals are too low.",
                     percent_text(share).text);
    share = (double)cuts.inner / samples;
    if (share >= NOTEWORTHY_RATIO)
        quality_note(quality,
                     "%s of stacks lack native frames at [cut]. The interpreter's are all there.",
                     percent_text(share).text);
    share = (double)cuts.hidden / samples;
    if (share >= NOTEWORTHY_RATIO)
        quality_note(quality,
                     "%s of stacks have all their Python frames, but are not whole: their outer "
                     "native frames are missing. --all-frames shows where, as [cut].",
                     percent_text(share).text);
    ranking_cleanup(&cuts.ends);
}
